"""The keys of `model:` that shape the bins."""

from dataclasses import dataclass

from shardfit.parameters import parameter


@dataclass(kw_only=True, eq=False, repr=False)
class BinningParams:
    max_bins: int = parameter(
        255, "Most bins for a column of numbers, besides the missing one.", ge=2, le=65_535
    )
    max_categories: int = parameter(
        10_000, "Most categories kept for a column; the rarest count as missing.", ge=1, le=65_535
    )
