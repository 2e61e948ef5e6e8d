"""Lays binned rows out as the kernels read them, padded to a given size."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from shardfit.arrays import aligned_zeros, padded
from shardfit.fields.sparse import Bins, SparseBins
from shardfit.native import use_native
from shardfit.trees.kernels.transposing import dense_columns, sparse_columns
from shardfit.trees.records import Matrix, Sparse


def n_stored(bins: Bins) -> int:
    return bins.stored.nnz if isinstance(bins, SparseBins) else bins.size


def stored_by_feature(bins: Bins) -> Any:
    if isinstance(bins, SparseBins):
        return np.bincount(bins.stored.indices, minlength=bins.shape[1])
    return np.full(bins.shape[1], len(bins))


def some_features(bins: Bins, run: slice) -> Bins:
    if isinstance(bins, SparseBins):
        return SparseBins(bins.stored[:, run], bins.zero_bins[run])
    return bins[:, run]


def by_row(bins: Bins, n_rows: int, n_features: int, n_cells: int) -> Matrix:
    """`n_cells` matters only to sparse bins."""
    if not isinstance(bins, SparseBins):
        if n_spare := n_features - bins.shape[1]:
            bins = np.pad(bins, ((0, 0), (0, n_spare)))
        matrix: Any = padded(bins, n_rows)
        return matrix
    stored = bins.stored
    starts = np.pad(stored.indptr, (0, n_rows - len(bins)), "edge")
    zero_bins = padded(bins.zero_bins.astype(np.int32, copy=False), n_features)
    return _sparse(stored.data, stored.indices, starts, zero_bins, n_cells)


def by_column(matrix: Any, offsets: Any, kernels: str = "auto") -> Matrix:
    """From `by_row`'s result, and where its features lie in a histogram."""
    if not use_native(kernels):
        return _plain_columns(matrix, offsets)
    return sparse_columns(matrix, offsets) if isinstance(matrix, Sparse) else dense_columns(matrix)


def _plain_columns(matrix: Any, offsets: Any) -> Matrix:
    if not isinstance(matrix, Sparse):
        columns: Any = aligned_zeros(matrix.shape[::-1], matrix.dtype)
        for start in range(0, len(matrix), 1024):  # in pieces that fit the cache
            columns[:, start : start + 1024] = matrix[start : start + 1024].T
        return columns
    # With a column for every bin, SciPy's transposition is a counting sort by feature and bin.
    bins, features = matrix.bins[: matrix.starts[-1]], matrix.indices[: matrix.starts[-1]]
    starts = matrix.starts.astype(np.int32 if len(bins) < 2**31 else np.int64)
    shape = len(starts) - 1, offsets[-1]
    by_bin = csr_array((bins, offsets[features] + bins, starts), shape).tocsc()
    starts = by_bin.indptr[offsets]
    return _sparse(by_bin.data, by_bin.indices, starts, matrix.zero_bins, len(matrix.bins))


def _sparse(bins: Any, indices: Any, starts: Any, zero_bins: Any, n_cells: int) -> Sparse:
    cells: Any = padded(bins, n_cells), padded(indices.astype(np.int32, copy=False), n_cells)
    return Sparse(cells[0], cells[1], starts.astype(np.int64), zero_bins)
