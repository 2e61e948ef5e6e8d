"""Roughly what a fit of trees takes, in time and memory, from what is known before it starts."""

import math
from typing import NamedTuple

from shardfit.algorithms.problem import Problem
from shardfit.fields import meta
from shardfit.fields.binned import list_shards
from shardfit.fields.sparse import n_bytes
from shardfit.parallel.compute import Compute, Forecast
from shardfit.parallel.memory import require_memory
from shardfit.storage.store import Folder
from shardfit.trees.params import BoostingParams, ForestParams

# Seconds on one core.
_DENSE_BYTE, _SPARSE_BYTE = 0.7e-9, 5e-9  # of the bins, in a pass
_ROW = 10e-9
_ROW_MOVED = 3e-9
_BIN_SEARCHED = 3e-9

_COMPILING = 4.0  # with the self-check
_COMPILING_PLAIN_SETS = 25.0  # where several outputs meet categories, which CUDA does not search


class TableSize(NamedTuple):
    """Of the binned training rows."""

    fields: meta.FieldMeta
    n_rows: int
    bin_bytes: int

    @classmethod
    def of_folder(cls, binned: Folder) -> "TableSize":
        fields = meta.FieldMeta.from_json(binned.read(meta.FILE_NAME))
        shards = list_shards(binned)["train"]
        return cls(fields, sum(x.n_rows for x in shards), sum(x.bin_bytes for x in shards))

    @classmethod
    def of_problem(cls, problem: Problem) -> "TableSize":
        rows = problem.sets["train"]
        return cls(problem.fields, len(rows), n_bytes(rows.bins))

    @property
    def n_margins(self) -> int:
        return len(self.fields.target.classes) if self.fields.target.task == "multiclass" else 1


def require_room(params: BoostingParams | ForestParams, size: TableSize, compute: Compute) -> None:
    """`docs/scaling.md` compares this with what fits were seen to take."""
    bins = 2 * size.bin_bytes  # by row and by column
    by_row = size.n_rows * (24 + 16 * size.n_margins)
    if params.parallel == "feature":
        require_memory(compute, bins, by_row, "In the feature mode, each holds every row's label.")
    else:
        require_memory(compute, bins + by_row)


def forecast(params: BoostingParams | ForestParams, size: TableSize) -> Forecast | None:
    """It only chooses between devices that give the same trees, so a wrong guess costs time."""
    if params.parallel == "voting":  # its trees depend on the workers, and so on the device
        return None
    fields, n_margins = size.fields, size.n_margins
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
