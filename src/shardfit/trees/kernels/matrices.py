"""Lays binned rows out as the kernels read them, padded to a given size."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from shardfit.arrays import aligned_zeros, padded
from shardfit.fields.sparse import Bins, SparseBins, runs_of_rows
from shardfit.native import use_native
from shardfit.parallel.threads import call_native, in_threads, runs_of
from shardfit.trees.records import Matrix, Sparse

_TASK_CELLS = 1 << 21
_MIN_TASK_ROWS = 4096  # or threads would share the columns' pages
_MOST_BUCKETS_BITS = 7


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


def dense_columns(by_row: NDArray[Any]) -> Any:
    """On every core, with `native/binning/transpose.cc`."""
    by_row = np.ascontiguousarray(by_row)
    columns = aligned_zeros(by_row.shape[::-1], by_row.dtype)

    def transpose(rows: slice) -> None:
        matrix = by_row, *by_row.shape, by_row.itemsize
        call_native("transpose", *matrix, rows.start, rows.stop, columns)

    task_rows = max(_TASK_CELLS >> by_row.shape[1].bit_length(), _MIN_TASK_ROWS)
    in_threads(transpose, runs_of(len(by_row), task_rows))
    return columns


def sparse_columns(by_row: Any, offsets: NDArray[Any]) -> Sparse:
    """Sorts the cells by feature, bin and row."""
    bins, features, row_starts, zero_bins = by_row
    offsets = offsets.astype(np.int32)
    shift = max(int(offsets[-1]).bit_length() - _MOST_BUCKETS_BITS, 0)
    runs = runs_of_rows(row_starts, _TASK_CELLS // 2)
    keys = np.empty(row_starts[-1], np.uint32)
    counts = np.zeros((len(runs), (offsets[-1] >> shift) + 1), np.int64)

    def count(at: int) -> None:
        cells = row_starts[runs[at].start], row_starts[runs[at].stop]
        matrix = bins, bins.itemsize, features, offsets
        call_native("count_buckets", *matrix, shift, *cells, keys, counts[at])

    in_threads(count, range(len(runs)))
    bucket_starts = np.append(0, np.cumsum(counts.sum(axis=0)))
    places = bucket_starts[:-1] + np.cumsum(counts, axis=0) - counts
    bucket_keys, rows = np.empty_like(keys), aligned_zeros(bins.shape, np.int32)

    def fill(at: int) -> None:
        given = keys, row_starts, shift, runs[at].start, runs[at].stop
        call_native("fill_buckets", *given, places[at].copy(), bucket_keys, rows)

    in_threads(fill, range(len(runs)))
    sorted_bins, starts = aligned_zeros(bins.shape, bins.dtype), np.empty(len(offsets), np.int64)

    def sort(bucket: int) -> None:
        cells = *bucket_starts[bucket : bucket + 2], bucket_keys, offsets, len(offsets) - 1
        call_native("sort_bucket", bucket, shift, *cells, rows, sorted_bins, bins.itemsize, starts)

    in_threads(sort, range(counts.shape[1]), threads=None if len(runs) > 1 else 1)
    columns: Any = sorted_bins, rows, starts, zero_bins
    return Sparse(*columns)
