"""Bins of a table whose cells are mostly zero."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack


@dataclass(frozen=True)
class SparseBins:
    """Stores only the cells outside their feature's zero bin, the bin that holds the number 0.

    Within a row, features rise and none repeats. A stored 0 is the missing bin, so nothing may
    drop the matrix's explicit zeros.
    """

    stored: csr_array  # (rows, features), 8- or 16-bit
    zero_bins: NDArray[np.int32]  # (features,)

    @property
    def shape(self) -> tuple[int, int]:
        return self.stored.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> "SparseBins":
        return SparseBins(self.stored[rows], self.zero_bins)


Bins = NDArray[Any] | SparseBins  # (rows, features)


def runs_of_rows(row_starts: NDArray[Any], n_cells: int) -> list[slice]:
    """Cuts a sparse matrix's rows into runs of about `n_cells` cells."""
    inner = np.searchsorted(row_starts, np.arange(n_cells, row_starts[-1], n_cells))
    cuts = sorted({0, *inner.tolist(), len(row_starts) - 1})
    return [slice(start, stop) for start, stop in pairwise(cuts)]


def stack_bins(parts: Sequence[Any]) -> Bins:
    """Joins runs of rows that are all dense or all sparse."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], SparseBins):
        return SparseBins(vstack([part.stored for part in parts], format="csr"), parts[0].zero_bins)
    return np.concatenate(parts)


def as_arrays(bins: Bins) -> dict[str, NDArray[Any]]:
    if not isinstance(bins, SparseBins):
        return {"bins": bins}
    return {"bins": bins.stored.data, "features": bins.stored.indices, "starts": bins.stored.indptr}


def from_arrays(arrays: Mapping[str, Any], zero_bins: NDArray[np.int32] | None) -> Bins:
    """The inverse of `as_arrays`. Dense bins have no `zero_bins`."""
    if zero_bins is None:
        return arrays["bins"]
    parts = arrays["bins"], arrays["features"], arrays["starts"]
    return SparseBins(csr_array(parts, (len(parts[2]) - 1, len(zero_bins))), zero_bins)


def n_bytes(bins: Bins) -> int:
    return sum(part.nbytes for part in as_arrays(bins).values())
