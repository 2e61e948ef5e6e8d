"""The keys of `model:` for boosted trees."""

from dataclasses import dataclass
from typing import Literal

from shardfit.fields.params import BinningParams
from shardfit.parameters import parameter


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingParams(BinningParams):
    rounds: int = parameter(
        200, "Boosting rounds. A round adds one tree, or one for each class.", ge=1, le=1_000_000
    )
    learning_rate: float = parameter(0.1, "The factor on each tree's leaf values.", gt=0, le=1)
    max_depth: int = parameter(6, "Most splits between the root and a leaf.", ge=1, le=64)
    min_rows: int = parameter(20, "Fewest training rows in a leaf, whatever their weight.", ge=1)
    min_child_weight: float = parameter(0.001, "Least sum of Hessians in a leaf.", ge=0)
    l2: float = parameter(1.0, "L2 penalty on leaf values.", ge=0)
    max_category_set: int = parameter(
        32, "Most categories that one split names; all others go the other way.", ge=1, le=1024
    )
    min_category_rows: int = parameter(
        10, "Fewest rows that a category needs in a node for a split to name it.", ge=1
    )
    category_smoothing: float = parameter(
        10.0, "Extra L2 penalty when ordering categories and scoring their splits.", ge=0
    )
    early_stopping: int = parameter(
        20,
        "With validation rows, stop after this many rounds with no lower loss, "
        "and keep the best round. 0 trains and keeps all rounds.",
        ge=0,
    )
    parallel: Literal["auto", "data"] = parameter(
        "auto", "How workers share the work. With `data`, which `auto` picks, each holds some rows."
    )
