"""Turns bins by row into bins by column, on every core, with `native/binning/transpose.cc`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.arrays import aligned_zeros
from shardfit.fields.sparse import runs_of_rows
from shardfit.parallel.threads import call_native, in_threads, runs_of
from shardfit.trees.records import Sparse

_TASK_CELLS = 1 << 21
_MIN_TASK_ROWS = 4096  # or threads would share the columns' pages
_MOST_BUCKETS_BITS = 7


def dense_columns(by_row: NDArray[Any]) -> Any:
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
