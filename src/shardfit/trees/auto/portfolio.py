"""Which settings `auto` fits, and on how many folds. docs/auto.md says how they were chosen."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardfit.trees.forecast import TableSize
from shardfit.trees.params import AutoParams, BoostingParams, Effort, rate_for

Keys = dict[str, Any]  # of `gbt`


class _Member(NamedTuple):
    max_depth: int
    learning_rate: float  # as a factor on the rate that suits the rows
    feature_sample: float
    min_rows: int
    l2: float
    random_thresholds: int
    target_statistics: bool
    crosses: int


# The most useful first.
_MEMBERS = [
    _Member(4, 1.4, 0.5, 2, 1.0, 2, True, 8),
    _Member(6, 1.0, 0.3, 2, 10.0, 0, False, 0),
    _Member(6, 0.8, 0.7, 5, 0.0, 4, True, 8),
    _Member(3, 2.0, 0.7, 1, 0.3, 4, False, 0),
    _Member(2, 3.0, 0.5, 10, 3.0, 1, True, 2),
    _Member(8, 1.0, 0.7, 10, 0.0, 2, True, 0),
]
_SHARED: Keys = {
    "row_sample": 0.8,
    "feature_sample_by": "node",
    "category_smoothing": 30.0,
    "min_improvement": 0.0003,
}


class _Budget(NamedTuple):
    work: float  # for a round of all its fits together: their rows x columns x margins
    members: tuple[int, int]  # the fewest and the most
    n_folds: int
    pace: float  # a factor on every learning rate


_BUDGETS: dict[Effort, _Budget] = {
    "quick": _Budget(work=6e6, members=(1, 1), n_folds=5, pace=1.5),
    "normal": _Budget(work=40e6, members=(2, 5), n_folds=5, pace=1.0),
    "thorough": _Budget(work=400e6, members=(3, 6), n_folds=8, pace=0.7),
}
_ROW_WORK = 10  # what a row costs a tree besides its cells, in cells
_TREE_WORK = 2000  # what a tree costs besides its rows, in rows
_SPARSE_WIDTH = 200  # the dense columns that a sparse row is taken to cost
_MOST_ROUNDS, _PATIENCE = 1000, 60  # at a pace of 1
_FEW_CLASSES = 8
_ROWS_A_THRESHOLD = 4000
_MANY_ROWS = 100_000, 500_000  # from each on, trees are a quarter deeper
_MANY_ROWS_OF_MANY_CLASSES = 4000, 10_000


@dataclass(frozen=True)
class Portfolio:
    members: list[Keys]
    n_folds: int  # a fit holds out one of so many
    n_held: int  # the folds that each member is fitted for
    is_large: bool  # so that a fit has use for many workers

    @classmethod
    def of(cls, params: AutoParams, size: TableSize) -> "Portfolio":
        budget, fields, n_rows = _BUDGETS[params.effort], size.fields, size.n_rows
        width = _SPARSE_WIDTH if fields.vector else len(fields.input_fields)
        n_fits = int(budget.work // ((n_rows + _TREE_WORK) * (width + _ROW_WORK) * size.n_margins))
        fewest, most = budget.members
        n_members = min(max(n_fits // budget.n_folds, fewest), most)
        members = [_keys(own, params, size) for own in _MEMBERS[:n_members]]
        n_held = min(max(n_fits // n_members, 1), budget.n_folds)
        is_large = n_rows >= _MANY_ROWS[-1]
        # With fewer fits to share the rows, each must train on more of them.
        n_folds = 20 if is_large else budget.n_folds if n_held == budget.n_folds else 10
        return cls(members, n_folds, n_held, is_large)


def _keys(member: _Member, params: AutoParams, size: TableSize) -> Keys:
    n_rows, has_many_classes = size.n_rows, size.n_margins > _FEW_CLASSES
    pace = _BUDGETS[params.effort].pace * (1.5 if has_many_classes else 1)
    deep_from = _MANY_ROWS_OF_MANY_CLASSES if has_many_classes else _MANY_ROWS
    deeper = 1 + sum(n_rows >= least for least in deep_from) / 4
    fitted = {
        "max_depth": math.ceil(member.max_depth * deeper),
        "learning_rate": round(min(member.learning_rate * pace * rate_for(n_rows), 0.25), 3),
        "rounds": round(_MOST_ROUNDS / pace / deeper),
        "early_stopping": round(_PATIENCE / pace / deeper),
        # More rows can place a sharp step, as in the tail of a column that is mostly zeros.
        "random_thresholds": member.random_thresholds * min(1 + n_rows // _ROWS_A_THRESHOLD, 16),
        "crosses": 0 if has_many_classes else member.crosses,  # each is a column for every class
    }
    constraints = {"increasing": params.increasing, "decreasing": params.decreasing}
    keys = member._asdict() | fitted | _SHARED | constraints
    return {key: value for key, value in keys.items() if value != getattr(BoostingParams, key)}
