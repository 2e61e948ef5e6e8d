"""The keys of a scorecard, and whether they suit a table."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from shardfit.data.target import Target
from shardfit.errors import InputError, suggestion
from shardfit.fields.params import BinningParams
from shardfit.parameters import Columns, nested_parameter, parameter

# In place of the usual defaults of `fields:`. The WOE must weigh rows as the fit does.
FIELD_DEFAULTS = {
    "binning": "monotone",
    "size_by": "weight",
    "woe_by": "weight",
    "transform": "woe",
}
SPARSE_ROWS = "A scorecard needs a table of columns, but these rows are sparse. Use trees."


@dataclass(kw_only=True)
class Scale:
    base: float = parameter(600.0, "The points of a row at `odds`.", ge=-100_000, le=100_000)
    odds: float = parameter(50.0, "Negatives to one positive, at `base` points.", ge=1e-6, le=1e6)
    pdo: float = parameter(20.0, "The further points that double the odds.", ge=1, le=1000)


@dataclass(kw_only=True, eq=False, repr=False)
class TrendParams(BinningParams):
    increasing: Columns = parameter(None, "Features that may only raise the score as they rise.")
    decreasing: Columns = parameter(None, "Features that may only lower the score as they rise.")


@dataclass(kw_only=True, eq=False, repr=False)
class ScorecardParams(TrendParams):
    points: Mapping[str, float] | None = nested_parameter(
        Scale,
        "The scale: `base` points at `odds` negatives to one positive, and `pdo` more for each "
        "doubling. By default `{base: 600, odds: 50, pdo: 20}`.",
    )
    wrong_sign: Literal["drop", "flag"] = parameter(
        "drop", "What becomes of a feature whose coefficient would turn its WOE round."
    )


def require_binary(target: Target | None) -> None:
    if target and target.task != "binary":
        raise InputError(
            f"A scorecard needs a binary task, but this is {target.task}. "
            "Name the positive labels in data.positive, or use another algorithm."
        )


def trends_of(
    params: TrendParams, is_categorical: Mapping[str, bool], dropped: Collection[str] = ()
) -> dict[str, int]:
    """1 or -1 for each feature that is listed, by its name."""
    trends: dict[str, int] = {}
    positions = dict(enumerate(is_categorical))
    for key, sign in (("increasing", 1), ("decreasing", -1)):
        for column in getattr(params, key) or ():
            name = str(column if str(column) in is_categorical else positions.get(column, column))
            if name in dropped:
                continue
            if name not in is_categorical:
                hint = suggestion(name, list(is_categorical))
                raise InputError(f"{key} lists {column!r}, which is not a feature.{hint}")
            if is_categorical[name]:
                raise InputError(f"{key} lists {column!r}, but categories have no order.")
            if trends.setdefault(name, sign) != sign:
                raise InputError(f"{column!r} cannot be both increasing and decreasing.")
    return trends
