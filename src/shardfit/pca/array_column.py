"""Reads a column of arrays as a matrix: any kind of Arrow list, or Spark's vector struct."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array

from shardfit.pca.matrix import Block

Reasons = dict[int, str]  # why each bad row is bad, by its index

_SPARK_FIELDS = {"type", "size", "indices", "values"}
_SPARK_SPARSE = 0
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType


def is_array_type(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)  # such as a tensor's
    if pa.types.is_struct(kind):
        names = {field.name for field in kind}
        return names == _SPARK_FIELDS and is_array_type(kind.field("values").type)
    checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null
    return isinstance(kind, _LISTS) and any(check(kind.value_type) for check in checks)


def lengths_of(column: pa.Array) -> NDArray[np.int64]:
    """How many numbers each row stands for, or -1 if it is null."""
    column = getattr(column, "storage", column)
    if pa.types.is_struct(column.type):
        sizes = _integers(pc.struct_field(column, "size"))
        return np.where(_are_sparse(column), sizes, lengths_of(pc.struct_field(column, "values")))
    return _integers(pc.list_value_length(column))


def usual_length(column: pa.Array) -> int:
    """Going by many rows, as the first may be the ragged one. It is 0 if none has a number."""
    lengths = lengths_of(column)
    counts = Counter(lengths[lengths > 0].tolist())
    return counts.most_common(1)[0][0] if counts else 0


def bad_shapes(column: pa.Array, width: int) -> Reasons:
    lengths, reasons = lengths_of(column), {}
    for index in np.flatnonzero(lengths != width).tolist():
        ragged = f"the array's length is {lengths[index]:,}, not {width:,}"
        reasons[index] = "the array is null" if lengths[index] < 0 else ragged
    if pa.types.is_struct(column.type):
        unfit = "the sparse vector needs a value for each index, and rising indices below its size"
        reasons = dict.fromkeys(_bad_sparse_rows(column, width).tolist(), unfit) | reasons
    return reasons


def as_block(column: pa.Array, width: int) -> Block:
    """Its rows must have no bad shape. Floats are not copied, and a null entry becomes NaN."""
    column = getattr(column, "storage", column)
    if not pa.types.is_struct(column.type):
        return _floats(column.flatten()).reshape(len(column), width)
    values, are_sparse = pc.struct_field(column, "values"), _are_sparse(column)
    if not are_sparse.any():
        return as_block(values, width)
    counts = lengths_of(values)
    starts = np.concatenate([[0], np.cumsum(counts)])
    indices = np.arange(starts[-1]) - np.repeat(starts[:-1], counts)  # as a dense row has them
    listed = pc.struct_field(column, "indices").filter(are_sparse).flatten()
    indices[np.repeat(are_sparse, counts)] = _integers(listed)
    return csr_array((_floats(values.flatten()), indices, starts), (len(column), width))


def _are_sparse(vectors: pa.Array) -> NDArray[np.bool_]:
    return _integers(pc.struct_field(vectors, "type")) == _SPARK_SPARSE


def _bad_sparse_rows(vectors: pa.Array, width: int) -> NDArray[np.int64]:
    rows = np.flatnonzero(_are_sparse(vectors))
    indices, values = (pc.struct_field(vectors, name).take(rows) for name in ("indices", "values"))
    counts, flat = lengths_of(indices), _integers(indices.flatten())
    is_bad = (counts < 0) | (counts != lengths_of(values))
    owners = np.repeat(np.arange(len(rows)), np.maximum(counts, 0))
    is_bad[owners[(flat < 0) | (flat >= width)]] = True
    is_bad[owners[1:][(np.diff(flat) <= 0) & (np.diff(owners) == 0)]] = True
    return rows[is_bad]


def _integers(values: pa.Array) -> NDArray[np.int64]:
    return values.cast(pa.int64()).fill_null(-1).to_numpy()


def _floats(values: pa.Array) -> NDArray[Any]:
    is_narrow = pa.types.is_float32(values.type) or pa.types.is_float16(values.type)
    floats = values.cast(pa.float32() if is_narrow else pa.float64(), safe=False)
    return floats.to_numpy(zero_copy_only=False)
