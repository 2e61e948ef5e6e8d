"""Turns columns of values into a matrix of bins."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_int64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.data.vectors import as_float32
from shardfit.fields.meta import MISSING_BIN, Column, Field
from shardfit.fields.sparse import Bins
from shardfit.fields.vector_binning import assign_sparse_bins
from shardfit.native import library, use_native
from shardfit.parallel.compute import usable_cores

_TASK_CELLS = 1 << 20


def assign_bins(
    features: Sequence[Field], columns: Sequence[Column], kernels: str = "auto"
) -> Bins:
    """(rows, features) bins: 8-bit if every feature's fit, and 16-bit otherwise."""
    if vector := features[0].vector:
        return assign_sparse_bins(vector, columns[0], kernels)
    dtype = np.min_scalar_type(max(field.n_bins for field in features) - 1)
    bins = np.empty((len(columns[0]), len(features)), dtype)
    numbers = {}
    for index, (field, column) in enumerate(zip(features, columns, strict=True)):
        if field.is_categorical:
            bins[:, index] = field.lookup.find(column)
        else:
            numbers[index] = column, field.edge_array
    if numbers:
        (_bin_natively if use_native(kernels) else _bin_plainly)(numbers, bins)
    return bins


_Numbers = dict[int, tuple[NDArray[Any], NDArray[np.float32]]]  # values and edges, by feature


def _bin_plainly(numbers: _Numbers, bins: NDArray[Any]) -> None:
    for index, (column, edges) in numbers.items():
        values = as_float32(column)
        bins[:, index] = np.where(np.isnan(values), MISSING_BIN, np.searchsorted(edges, values) + 1)


def _bin_natively(numbers: _Numbers, bins: NDArray[Any]) -> None:
    kernel = library().shardfit_assign_bins  # type: ignore[union-attr]
    kernel.restype = None
    kernel.argtypes = [c_void_p, c_int64, c_int64, c_int64, c_void_p, c_int64, c_int64]
    # One NumberColumn of native/assign_bins.cc for each feature.
    records = np.array(
        [
            (index, x.ctypes.data, x.strides[0], x.itemsize, edges.ctypes.data, len(edges))
            for index, (x, edges) in numbers.items()
        ],
        np.int64,
    )
    n_rows, n_features = bins.shape
    step = max(_TASK_CELLS // n_features, 256)

    def bin_rows(start: int) -> None:
        stop = min(start + step, n_rows)
        matrix = bins.ctypes.data, n_features, bins.itemsize
        kernel(records.ctypes.data, len(records), start, stop, *matrix)

    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(bin_rows, range(0, n_rows, step)))
