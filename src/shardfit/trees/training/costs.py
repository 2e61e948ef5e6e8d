"""Estimates the seconds that a tree takes a worker, to choose among ways to the same tree.

The constants are rough figures for one CPU core, and for a network of 10 Gbit/s. Only their
ratios matter, and a wrong choice costs time alone.
"""

import math
from dataclasses import dataclass

from shardfit.trees.growing.plan import Plan

_PAIR = 1.2e-9  # adding a dense cell's gradient and Hessian to a histogram
_SUM = 0.8e-9  # adding any other number
_ROW_VISIT = 4e-9  # fetching a row for a histogram
_BIN_CLEARED = 0.5e-9  # for each of a bin's sums, as are the next two
_BIN_SEARCHED = 3e-9
_BIN_SENT = 3e-9
_BIN_SENT_FAR = 10e-9  # over a network
_DENSE_CELL_SEARCHED = 1e-9  # straight from rows, for each sum
_SPARSE_CELL_SEARCHED = 3e-9
_GRADIENT = 10e-9  # for each row and output
_ROW_PLACED = 3e-9  # for each level: the partition, and the walk to a leaf
_ROW_PLACED_BY_BITMAP = 9e-9
_SPARSE_ROW_SEARCHED = 15e-9  # for the bin of a split's feature, at each level
_BITMAP_ROW = 0.3e-9  # for each step, whatever the size of its nodes
_COLLECTIVE = 50e-6
_COLLECTIVE_FAR = 1e-3

_LARGEST_POOL = 1 << 30  # bytes


@dataclass(frozen=True)
class Workload:
    n_rows: int
    n_cells: int  # that are stored
    is_sparse: bool
    n_leaves: int  # at most
    drawn_share: float  # of the features
    n_workers: int


def seconds_per_tree(plan: Plan, load: Workload) -> float:
    if plan.pool_bytes > _LARGEST_POOL and not plan.keeps_lists:
        return math.inf
    by_feature = plan.mode == "feature"
    rows = load.n_rows if by_feature else load.n_rows / load.n_workers
    cells, width = load.n_cells / load.n_workers, plan.criterion.width
    levels = min(plan.max_depth, 1.3 * math.log2(load.n_leaves) + 1)
    steps = max(levels, load.n_leaves / 2 / plan.batch) if plan.batch > 1 else load.n_leaves / 2
    histograms = steps * plan.batch * (2 if plan.method == "rebuild" else 1)
    listed = min(load.n_leaves / 2 * plan.kept_bins, levels * cells)  # bins, if it keeps lists

    seconds = rows * plan.criterion.n_outputs * _GRADIENT
    seconds += rows * levels * (_ROW_PLACED_BY_BITMAP if by_feature else _ROW_PLACED)
    if load.n_workers > 1:
        per_sum = _BIN_SENT_FAR if plan.over_network else _BIN_SENT
        if by_feature:
            seconds += rows * _BITMAP_ROW * (0 if plan.is_native else steps)
            seconds += rows * levels * _SPARSE_ROW_SEARCHED * plan.keeps_lists
        elif plan.keeps_lists:
            seconds += listed * per_sum
        elif plan.is_native:  # which packs a bin into about the bytes of one sum
            seconds += load.n_leaves / 2 * plan.built_bins * per_sum
        else:
            seconds += histograms * plan.built_bins * width * per_sum
        seconds += 2 * steps * (_COLLECTIVE_FAR if plan.over_network else _COLLECTIVE)

    if plan.keeps_lists:
        searched = listed if by_feature else listed / load.n_workers
        return seconds + 2 * cells * _PAIR + searched * _BIN_SEARCHED
    if plan.method == "rows" and load.is_sparse:  # at worst, each step reads every column
        return seconds + cells * width * _SPARSE_CELL_SEARCHED * max(levels, steps / 2)
    if plan.method == "rows":
        visited = levels * cells * load.drawn_share
        filled = min(visited, load.n_leaves * plan.kept_bins * load.drawn_share)
        seconds += width * (visited * _DENSE_CELL_SEARCHED + filled * _BIN_SEARCHED)
        return seconds + levels * rows * _ROW_VISIT
    passes = 1 + levels / 3 if plan.method == "subtract" else levels
    per_cell = _PAIR if width == 3 and not load.is_sparse else 2 * width * _SUM
    seconds += passes * (cells * per_cell + rows * _ROW_VISIT)
    seconds += histograms * plan.built_bins * width * _BIN_CLEARED
    return seconds + load.n_leaves / 2 * plan.kept_bins * width * _BIN_SEARCHED
