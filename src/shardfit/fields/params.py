"""The keys that shape the field meta: a few of `model:`, and those of `fields:` and `select:`."""

from dataclasses import dataclass, field
from typing import Literal

from shardfit.parameters import parameter

Method = Literal["equal_total", "equal_positives", "equal_negatives", "equal_width", "monotone"]
Kind = Literal["zscore", "woe", "woe_zscore", "onehot", "rate", "none"]
Measure = Literal["rows", "weight"]


@dataclass(kw_only=True, eq=False, repr=False)
class BinningParams:
    max_bins: int = parameter(
        255, "Most bins for a column of numbers, besides the missing one.", ge=2, le=65_535
    )
    max_categories: int = parameter(
        10_000, "Most categories kept for a column; the rarest count as missing.", ge=1, le=65_535
    )


@dataclass(kw_only=True, eq=False, repr=False)
class TreeBinningParams(BinningParams):
    date_parts: bool = parameter(
        False, "Whether trees also take a date's weekday, day of the month, month and hour."
    )


@dataclass(kw_only=True, eq=False, repr=False)
class FieldsParams:
    binning: Method = parameter("equal_total", "How to choose the coarse bins.")
    bins: int = parameter(
        10, "Most coarse bins for numbers, besides the special and missing ones.", ge=2, le=200
    )
    min_bin_share: float = parameter(0.05, "The least share of a `monotone` bin.", ge=0, le=0.5)
    rare_share: float = parameter(0.005, "Categories below this share are pooled.", ge=0, lt=1)
    rare_rows: int = parameter(5, "Categories with fewer rows are pooled too.", ge=0)
    special: list[str] | None = parameter(None, "Values, such as -999, that get their own bins.")
    size_by: Measure = parameter("rows", "What a bin's size and share count.")
    woe_by: Measure = parameter(
        "rows", "Whose WOE, IV and KS rule `monotone` bins, transforms and selection."
    )
    smoothing: float = parameter(
        0.5, "Rows of the rarer class that pull each bin's WOE towards 0.", ge=0
    )
    transform: Kind = parameter("zscore", "How a net takes numbers.")
    category_transform: Kind | None = parameter(
        None, "How a net takes categories. By default `onehot`, or `transform` if that uses WOE."
    )
    cutoff: float = parameter(6.0, "The largest size of a z-score.", gt=0)

    def kind_for(self, is_categorical: bool) -> Kind:
        if not is_categorical:
            return self.transform
        return self.category_transform or (self.transform if "woe" in self.transform else "onehot")


@dataclass(kw_only=True, eq=False, repr=False)
class ColumnParams(FieldsParams):
    """What holds for one column: the job's keys, and what the user chose for it."""

    edges: list[float] | None = None
    groups: list[list[str]] | None = None
    woe: dict[str, float] = field(default_factory=dict)  # by a bin's label
    trend: int = 0  # 1 if the WOE of monotone bins must rise, and -1 if it must fall
    keeps_flags: bool = False  # whether two values stay apart, unless one is below `rare_share`


@dataclass(kw_only=True, eq=False, repr=False)
class SelectParams:
    keep: list[str] | None = parameter(None, "Columns that no rule may drop.")
    drop: list[str] | None = parameter(None, "Columns to describe, but not to learn from.")
    max_missing: float | None = parameter(None, "The largest share of missing values.", ge=0, le=1)
    min_iv: float | None = parameter(None, "The least information value.", ge=0)
    min_ks: float | None = parameter(None, "The least KS, from 0 to 100.", ge=0, le=100)
    max_psi: float | None = parameter(None, "The largest PSI of any set or period.", ge=0)
    max_correlation: float | None = parameter(
        None, "Of two columns that correlate more, the weaker is dropped.", gt=0, le=1
    )
    top: int | None = parameter(None, "The most columns to keep: the strongest.", ge=1)
    by: Literal["iv", "ks"] = parameter("iv", "What makes a column strong, in a binary task.")

    @property
    def reads_target(self) -> bool:
        return any((self.min_iv, self.min_ks, self.max_correlation, self.top))
