"""Turns a vector column into sparse bins."""

from concurrent.futures import ThreadPoolExecutor
from ctypes import c_int64, c_void_p
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from shardfit.data.vectors import as_float32, kept_entries, select_columns
from shardfit.fields.meta import MISSING_BIN
from shardfit.fields.sparse import SparseBins
from shardfit.fields.vector import VectorEdges, sort_keys
from shardfit.native import library, use_native
from shardfit.parallel.compute import usable_cores

_TASK_ENTRIES = 1 << 18


def assign_sparse_bins(vector: VectorEdges, matrix: csr_array, kernels: str) -> SparseBins:
    """Column i of `matrix` is index i. An index that is no feature is ignored."""
    known = select_columns(matrix, vector.indices)
    bins = np.empty(known.nnz, np.min_scalar_type(vector.n_bins.max() - 1))
    is_stored = np.empty(known.nnz, bool)
    if use_native(kernels):
        search = partial(_search_natively, vector)
    else:
        owners = np.repeat(np.arange(len(vector.indices)), vector.edge_counts)
        search = partial(_search_plainly, vector, sort_keys(owners, vector.edges))

    def bin_entries(start: int) -> None:
        part = slice(start, start + _TASK_ENTRIES)
        features = known.indices[part].astype(np.int64)
        bins[part] = search(features, as_float32(known.data[part]))
        is_stored[part] = bins[part] != vector.zero_bins[features]

    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(bin_entries, range(0, known.nnz, _TASK_ENTRIES)))
    stored = kept_entries(is_stored, bins, known.indices, known.indptr, known.shape[1])
    return SparseBins(stored, vector.zero_bins)


def _search_plainly(
    vector: VectorEdges,
    edge_keys: NDArray[np.uint64],
    features: NDArray[np.int64],
    values: NDArray[np.float32],
) -> NDArray[Any]:
    below = np.searchsorted(edge_keys, sort_keys(features, values)) - vector.edge_starts[features]
    return np.where(np.isnan(values), MISSING_BIN, below + 1)


def _search_natively(
    vector: VectorEdges, features: NDArray[np.int64], values: NDArray[np.float32]
) -> NDArray[Any]:
    kernel = library().shardfit_assign_entry_bins  # type: ignore[union-attr]
    bins = np.empty(len(values), np.uint16)
    arrays = features, values, vector.edges, vector.edge_starts, bins
    kernel(c_int64(len(bins)), *(c_void_p(array.ctypes.data) for array in arrays))
    return bins
