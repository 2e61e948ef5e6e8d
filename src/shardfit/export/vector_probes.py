"""The parity check's rows for a vector column, which stay sparse until a runtime needs them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from shardfit.data.vectors import kept_entries, select_columns
from shardfit.export.probes import MIN_PROBE_ROWS, REAL_ROWS, hard_numbers
from shardfit.fields.vector import VectorEdges

_CELLS = 1 << 27  # an export's time follows rows times features, so wide models get fewer rows
_FEWEST_ROWS = 256
_CHUNK_CELLS = 1 << 22


def probe_matrix(
    vector: VectorEdges, used: NDArray[np.int64], real: csr_array, codes: NDArray[np.float32]
) -> csr_array:
    """Real rows; then real rows over which the hard cases of the `used` features are spread."""
    random = np.random.default_rng(0)
    real = select_columns(real, vector.indices)
    cases = [np.append(hard_numbers(vector.edges_of(at)), codes) for at in used.tolist()]
    affordable = max(_CELLS // real.shape[1], _FEWEST_ROWS)
    n_probes = max([min(MIN_PROBE_ROWS, affordable), *map(len, cases)])
    probes = real[random.integers(real.shape[0], size=n_probes)]
    if cases:
        rows = np.concatenate([random.choice(n_probes, len(own), replace=False) for own in cases])
        features = np.repeat(used, [len(own) for own in cases])
        probes = _replaced(probes, rows, features, np.concatenate(cases))
    both = vstack([real[: min(REAL_ROWS, affordable)], probes], format="csr")
    shape = both.shape[0], vector.indices[-1] + 1
    return csr_array((both.data, vector.indices[both.indices], both.indptr), shape)


def dense_chunks(matrix: csr_array) -> Iterator[NDArray[np.float32]]:
    """A few rows at a time in one buffer, so each chunk holds only until the next is asked for."""
    n_rows, width = matrix.shape
    buffer = np.zeros((min(max(_CHUNK_CELLS // width, 1), n_rows), width), np.float32)
    for start in range(0, n_rows, len(buffer)):
        entries = matrix[start : start + len(buffer)].tocoo()
        buffer[entries.coords] = entries.data
        yield buffer[: entries.shape[0]]
        buffer[entries.coords] = 0


def blame_entries(row: csr_array, differs: Callable[[csr_array], bool]) -> str:
    """Drops the row's entries in turn, and names those that the difference needs."""
    keep = np.ones(row.nnz, bool)
    for entry in range(row.nnz):
        keep[entry] = False
        without = kept_entries(keep, row.data, row.indices, row.indptr, row.shape[1])
        keep[entry] = not differs(without)
    needed = zip(row.indices[keep].tolist(), row.data[keep].tolist(), strict=True)
    causes = " and ".join(f"index {index} is {value!r}" for index, value in needed)
    return "when " + (causes or "every entry is absent")


def _replaced(
    matrix: csr_array, rows: NDArray[Any], columns: NDArray[Any], values: NDArray[np.float32]
) -> csr_array:
    old = matrix.tocoo()
    coords = np.append(rows, old.row), np.append(columns, old.col)
    _, first = np.unique(np.ravel_multi_index(coords, old.shape), return_index=True)
    values = np.append(values, old.data)
    return csr_array((values[first], (coords[0][first], coords[1][first])), old.shape)
