"""Turns a vector column into sparse bins."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from shardfit.arrays import roomy_zeros
from shardfit.data.vectors import as_float32, kept_entries, select_columns
from shardfit.fields.meta import MISSING_BIN
from shardfit.fields.sparse import SparseBins, runs_of_rows
from shardfit.fields.vector import VectorEdges, sort_keys
from shardfit.native import use_native
from shardfit.parallel.threads import call_native, in_threads, runs_of

_TASK_ENTRIES = 1 << 18


def assign_sparse_bins(
    vector: VectorEdges, matrix: csr_array, kernels: str, threads: int | None = None
) -> SparseBins:
    """Column i of `matrix` is index i. An index that is no feature is ignored."""
    known = select_columns(matrix, vector.indices)
    bin_entries = _bin_natively if use_native(kernels) else _bin_plainly
    return SparseBins(bin_entries(vector, known, threads), vector.zero_bins)


def _bin_plainly(vector: VectorEdges, known: csr_array, threads: int | None) -> csr_array:
    bins, is_stored = np.empty(known.nnz, vector.bin_type), np.empty(known.nnz, bool)
    owners = np.repeat(np.arange(len(vector.indices)), vector.edge_counts)
    edge_keys = sort_keys(owners, vector.edges)

    def bin_entries(part: slice) -> None:
        features, values = known.indices[part], as_float32(known.data[part])
        below = np.searchsorted(edge_keys, sort_keys(features, values))
        below -= vector.edge_starts[features]
        bins[part] = np.where(np.isnan(values), MISSING_BIN, below + 1)
        is_stored[part] = bins[part] != vector.zero_bins[features]

    in_threads(bin_entries, runs_of(known.nnz, _TASK_ENTRIES), threads)
    return kept_entries(is_stored, bins, known.indices, known.indptr, known.shape[1])


def _bin_natively(vector: VectorEdges, known: csr_array, threads: int | None) -> csr_array:
    edges, zero_bins = (vector.edges, vector.edge_starts, len(vector.indices)), vector.zero_bins

    def bin_rows(rows: slice) -> tuple[NDArray[Any], ...]:
        """The stored cells' bins and features, and each row's end among them."""
        part = slice(known.indptr[rows.start], known.indptr[rows.stop])
        features = np.ascontiguousarray(known.indices[part], np.int32)
        bins = np.empty(len(features), np.uint16)
        values = as_float32(known.data[part])
        call_native("assign_entry_bins", len(bins), features, values, *edges, bins)
        ends = known.indptr[1:][rows].astype(np.int64) - part.start
        kept = np.empty_like(features), np.empty_like(bins)
        count = call_native("drop_zero_bins", len(ends), ends, features, bins, zero_bins, *kept)
        return kept[1][:count].astype(vector.bin_type), kept[0][:count], ends

    runs = runs_of_rows(known.indptr, _TASK_ENTRIES)
    parts = in_threads(bin_rows, runs, threads)
    firsts = np.cumsum([0, *(len(part[0]) for part in parts)])
    bins, features = (roomy_zeros((firsts[-1],), kind) for kind in (vector.bin_type, np.int32))
    starts = np.zeros(known.shape[0] + 1, np.int32 if len(bins) < 2**31 else np.int64)

    def join(at: int) -> None:
        cells = slice(firsts[at], firsts[at + 1])
        bins[cells], features[cells], ends = parts[at]
        starts[1:][runs[at]] = ends + cells.start

    in_threads(join, range(len(parts)), threads)
    return csr_array((bins, features, starts), known.shape)
