"""Which settings `auto` fits, and on how many folds. docs/auto.md says how they were chosen."""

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
_SHARED: Keys = {"row_sample": 0.8, "feature_sample_by": "node", "category_smoothing": 30.0}


class _Budget(NamedTuple):
    work: float  # for a round of all its fits together: their rows x columns x margins
    most_members: int
    n_folds: int
    pace: float  # a factor on every learning rate


_BUDGETS: dict[Effort, _Budget] = {
    "quick": _Budget(work=5e6, most_members=1, n_folds=5, pace=1.5),
    "normal": _Budget(work=30e6, most_members=5, n_folds=5, pace=1.0),
    "thorough": _Budget(work=300e6, most_members=6, n_folds=10, pace=0.5),
}
_ROW_WORK = 10  # what a row costs a tree besides its cells, in cells
_SPARSE_WIDTH = 200  # the dense columns that a sparse row is taken to cost
_MOST_ROUNDS, _PATIENCE = 1500, 80  # at a pace of 1
_DEEPER_FROM = 25_000, 50_000, 100_000, 400_000  # rows; a level for each
_FOLDS_IF_LARGE = 10


@dataclass(frozen=True)
class Portfolio:
    members: list[Keys]
    n_folds: int  # a fit holds out one of so many
    n_held: int  # the folds that each member is fitted for

    @classmethod
    def of(cls, params: AutoParams, size: TableSize) -> "Portfolio":
        budget, fields = _BUDGETS[params.effort], size.fields
        width = _SPARSE_WIDTH if fields.vector else len(fields.input_fields)
        n_fits = int(budget.work // (size.n_rows * (width + _ROW_WORK) * size.n_margins))
        n_members = min(max(n_fits // budget.n_folds, 1), budget.most_members)
        members = [_keys(own, params, size.n_rows) for own in _MEMBERS[:n_members]]
        if 2 * n_fits < budget.n_folds:
            return cls(members, _FOLDS_IF_LARGE, 1)
        return cls(members, budget.n_folds, budget.n_folds)


def _keys(member: _Member, params: AutoParams, n_rows: int) -> Keys:
    pace = _BUDGETS[params.effort].pace
    fitted = {
        "max_depth": member.max_depth + sum(n_rows >= least for least in _DEEPER_FROM),
        "learning_rate": round(min(member.learning_rate * pace * rate_for(n_rows), 0.3), 3),
        "rounds": round(_MOST_ROUNDS / pace),
        "early_stopping": round(_PATIENCE / pace),
    }
    constraints = {"increasing": params.increasing, "decreasing": params.decreasing}
    keys = member._asdict() | fitted | _SHARED | constraints
    return {key: value for key, value in keys.items() if value != getattr(BoostingParams, key)}
