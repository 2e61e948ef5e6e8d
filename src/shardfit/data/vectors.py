"""A vector column: rows of (index, value) entries, in which an absent entry is the number 0.

In tables and shards it is an Arrow array of the type VECTOR. For arithmetic it is a CSR matrix
whose column i is index i. In both, a row's indices rise and none repeats.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array

_ENTRY = pa.struct([pa.field("index", pa.int64(), False), pa.field("value", pa.float32(), False)])
VECTOR = pa.large_list(pa.field("element", _ENTRY, False))


def vector_array(values: NDArray[Any], indices: NDArray[Any], row_starts: NDArray[Any]) -> pa.Array:
    parts = [pa.array(indices, pa.int64()), pa.array(as_float32(values))]
    entries = pa.StructArray.from_arrays(parts, fields=list(_ENTRY))
    return pa.LargeListArray.from_arrays(pa.array(row_starts, pa.int64()), entries, VECTOR)


def as_matrix(vectors: pa.Array) -> csr_array:
    indices, values = (part.to_numpy() for part in vectors.flatten().flatten())
    offsets = vectors.offsets.to_numpy()
    shape = len(vectors), int(indices.max(initial=0)) + 1
    return csr_array((values, indices, offsets - offsets[0]), shape)


def canonical(matrix: Any) -> csr_array:
    """Any SciPy matrix as CSR with rising indices. The given one stays as it is."""
    result = csr_array(matrix)  # which may share its arrays
    result.check_format()
    if not result.has_canonical_format:
        result = result.copy()
        result.sum_duplicates()
    if result.nnz == matrix.nnz:
        return result
    # Rounding depends on the order of a sum, so add a cell's entries up as toarray() does.
    entries = matrix.tocoo()
    places = np.ravel_multi_index(entries.coords, entries.shape)
    cells, cell_of = np.unique(places, return_inverse=True)
    sums = np.zeros(len(cells), entries.dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        np.add.at(sums, cell_of, entries.data)
    return csr_array((sums, np.unravel_index(cells, entries.shape)), entries.shape)


def select_columns(matrix: csr_array, indices: NDArray[np.int64]) -> csr_array:
    """matrix[:, indices] for rising indices, at no cost for the width, which they may exceed."""
    if matrix.shape[1] == len(indices) == indices[-1] + 1:
        return matrix
    found = pc.index_in(pa.array(matrix.indices, pa.int64()), pa.array(indices))
    columns = found.fill_null(-1).to_numpy()
    return kept_entries(columns >= 0, matrix.data, columns, matrix.indptr, len(indices))


def kept_entries(
    keep: NDArray[np.bool_],
    values: NDArray[Any],
    columns: NDArray[Any],
    row_starts: NDArray[Any],
    width: int,
) -> csr_array:
    """A CSR matrix of some of the entries, with 32-bit indices if they fit."""
    index_type = np.int32 if max(width, len(values)) < 2**31 else np.int64
    starts = row_starts - np.searchsorted(np.flatnonzero(~keep), row_starts)
    parts = values[keep], columns[keep].astype(index_type, copy=False), starts.astype(index_type)
    return csr_array(parts, (len(row_starts) - 1, width))


def as_float32(numbers: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):  # what float32 cannot hold becomes infinite
        return numbers.astype(np.float32)
