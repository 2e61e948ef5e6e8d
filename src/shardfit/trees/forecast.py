"""Roughly how long a fit of trees takes on a CPU, from what is known before its rows are read.

It only chooses between devices that give the same trees, so a wrong guess costs time alone.
"""

import math

from shardfit.algorithms.interface import TableSize
from shardfit.fields.meta import FieldMeta
from shardfit.parallel.compute import Forecast
from shardfit.trees.params import BoostingParams, ForestParams

# Seconds on one core.
_DENSE_BYTE, _SPARSE_BYTE = 0.7e-9, 5e-9  # of the bins, in a pass
_ROW = 10e-9
_ROW_MOVED = 3e-9
_BIN_SEARCHED = 3e-9

_COMPILING = 4.0  # with the self-check
_COMPILING_PLAIN_SETS = 25.0  # where several outputs meet categories, which CUDA does not search


def forecast(
    params: BoostingParams | ForestParams, fields: FieldMeta, size: TableSize
) -> Forecast | None:
    if params.parallel == "voting":  # its trees depend on the workers, and so on the device
        return None
    n_margins = len(fields.target.classes) if fields.target.task == "multiclass" else 1
    if isinstance(params, BoostingParams):
        n_trees, is_vector = params.rounds * params.bags, params.multiclass != "per_class"
    else:
        n_trees, is_vector = params.trees, True

    by_depth = 2 ** min(params.max_depth or 62, 62)
    n_leaves = min(by_depth, params.max_leaves or by_depth, size.n_rows // params.min_rows + 1)
    levels = min(params.max_depth or math.inf, 1.3 * math.log2(n_leaves) + 1)
    summed = (1 + levels / 3) * size.bin_bytes
    searched = min(n_leaves * int(fields.inputs.n_bins.sum()), summed)  # at most the filled bins
    summing = summed * (_SPARSE_BYTE if fields.vector else _DENSE_BYTE)
    moving = size.n_rows * (_ROW + levels * _ROW_MOVED)
    tree = summing + searched * _BIN_SEARCHED + moving

    has_plain_sets = is_vector and n_margins > 1 and fields.inputs.is_categorical.any()
    compiling = _COMPILING_PLAIN_SETS if has_plain_sets else _COMPILING
    return Forecast(core_seconds=n_trees * n_margins * tree, gpu_compile_seconds=compiling)
