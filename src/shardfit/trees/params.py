"""The keys of `model:` for boosted trees, their automatic blend, and random forests."""

import math
from dataclasses import dataclass
from typing import Literal

from shardfit.algorithms.bagging import BaggingParams
from shardfit.fields.params import TreeBinningParams
from shardfit.parameters import Columns, parameter, with_default

RegressionLoss = Literal["squared", "absolute", "huber", "quantile", "poisson"]
MetricName = Literal["auc", "accuracy", "logloss", "rmse", "mae", "huber", "quantile", "poisson"]
Effort = Literal["quick", "normal", "thorough"]
SubsetName = Literal["all", "half", "onethird", "twothirds", "sqrt", "log2", "auto"]


@dataclass(kw_only=True, eq=False, repr=False)
class TreeParams(TreeBinningParams):
    max_depth: int | None = parameter(
        6, "Most splits between the root and a leaf; null for no limit.", ge=1, le=1000
    )
    max_leaves: int | None = parameter(
        None, "Most leaves in a tree. `max_depth` still applies.", ge=2, le=131_072
    )
    growth: Literal["leaf", "level"] = parameter(
        "leaf",
        "With `max_leaves`, which leaf splits next: the one that gains most, "
        "of all (`leaf`) or of the shallowest level (`level`).",
    )
    min_rows: int = parameter(20, "Fewest training rows in a leaf, whatever their weight.", ge=1)
    max_category_set: int = parameter(
        32, "Most categories that one split names; all others go the other way.", ge=1, le=1024
    )
    min_category_rows: int = parameter(
        10, "Fewest rows that a category needs in a node for a split to name it.", ge=1
    )
    min_set_rows: int = parameter(
        1, "Fewest rows on either side of a split that names several categories.", ge=1
    )
    increasing: Columns = parameter(None, "Features that may only raise the score as they rise.")
    decreasing: Columns = parameter(None, "Features that may only lower the score as they rise.")
    parallel: Literal["auto", "data", "feature", "voting"] = parameter(
        "auto",
        "How workers share a tree. `auto` picks the faster of `data` and `feature`, "
        "which give the same trees. `voting` sends less, and is approximate.",
    )
    top_k: int = parameter(20, "With `voting`, the features elected for each node.", ge=1)


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingParams(BaggingParams, TreeParams):
    rounds: int = parameter(
        200, "Boosting rounds. A round adds one tree, or one for each class.", ge=1, le=1_000_000
    )
    learning_rate: float | None = parameter(
        0.1, "The factor on each tree's leaf values. With null, it follows the rows.", gt=0, le=1
    )
    loss: Literal["log", RegressionLoss] | None = parameter(
        None, "By default `log` for classes, and `squared` for regression."
    )
    quantile: float = parameter(0.5, "The quantile that the `quantile` loss predicts.", gt=0, lt=1)
    huber_delta: float | None = parameter(
        None,
        "The error at which the `huber` loss turns from squared to absolute. "
        "By default, the target's median distance from its median.",
        gt=0,
    )
    multiclass: Literal["per_class", "vector", "full_hessian"] = parameter(
        "per_class",
        "A tree for each class; or one tree with a value for each class in a leaf, "
        "from the Hessian's diagonal (`vector`) or from all of it.",
    )
    l1: float = parameter(0.0, "L1 penalty on leaf values.", ge=0)
    l2: float = parameter(1.0, "L2 penalty on leaf values.", ge=0)
    max_leaf_weight: float | None = parameter(
        None, "Largest size of a leaf's value, before the learning rate.", gt=0
    )
    min_gain: float = parameter(0.0, "The gain that a split must exceed.", ge=0)
    min_child_weight: float = parameter(0.001, "Least sum of Hessians in a leaf.", ge=0)
    category_smoothing: float = parameter(
        10.0, "Extra L2 penalty when ordering categories and scoring their splits.", ge=0
    )
    target_statistics: bool = parameter(
        False, "Whether a column of many categories enters as their mean targets and counts."
    )
    few_categories: int = parameter(
        8, "With `target_statistics`, the most categories of a column that stays as it is.", ge=0
    )
    crosses: int = parameter(
        0,
        "Most combinations of two or three columns that enter as their mean targets.",
        ge=0,
        le=32,
    )
    row_sample: float = parameter(1.0, "The share of rows drawn for each tree.", gt=0, le=1)
    feature_sample: float = parameter(1.0, "The share of features drawn.", gt=0, le=1)
    feature_sample_by: Literal["tree", "node"] = parameter(
        "tree", "Whether each tree or each node draws its own features."
    )
    random_thresholds: int = parameter(
        0,
        "Try thresholds at only this many random places of a number, in each node; 0 tries all.",
        ge=0,
        le=65_535,
    )
    metrics: list[MetricName] | None = parameter(
        None, "Taken each round, besides the loss. The first, or else the loss, judges the rounds."
    )
    early_stopping: int = parameter(
        20, "With validation rows, stop after this many rounds with no better one; 0 never.", ge=0
    )
    keep_best: bool | None = parameter(
        None, "Whether to drop the rounds after the best. By default, if `early_stopping` is on."
    )
    min_improvement: float = parameter(
        0.0, "How much better than the best a round must be to count, as a share of it.", ge=0
    )
    decay_after: int = parameter(
        0,
        "With validation rows, lower the learning rate each time that this many rounds "
        "pass with no better one; 0 never.",
        ge=0,
    )
    decay_factor: float = parameter(0.1, "What a decay multiplies the rate by.", gt=0, lt=1)

    @property
    def uses_encodings(self) -> bool:
        return self.target_statistics or self.crosses > 0


def rate_for(n_rows: int) -> float:
    """More rows bear a higher learning rate, and need it to finish in as many rounds."""
    return round(min(max(0.05 * math.sqrt(math.sqrt(n_rows / 10_000)), 0.04), 0.12), 3)


@dataclass(kw_only=True, eq=False, repr=False)
class AutoParams(TreeBinningParams):
    date_parts: bool = with_default(True, TreeParams, "date_parts")
    effort: Effort = parameter("normal", "How much work goes into accuracy.")
    increasing: Columns = with_default(None, TreeParams, "increasing")
    decreasing: Columns = with_default(None, TreeParams, "decreasing")


@dataclass(kw_only=True, eq=False, repr=False)
class ForestParams(TreeParams):
    max_depth: int | None = with_default(None, TreeParams, "max_depth")
    min_rows: int = with_default(1, TreeParams, "min_rows")
    min_category_rows: int = with_default(1, TreeParams, "min_category_rows")
    trees: int = parameter(100, "Trees in the forest.", ge=1, le=100_000)
    bootstrap: bool = parameter(True, "Whether a tree may draw a row more than once.")
    row_sample: float = parameter(
        1.0, "The draws for each tree, as a share of the rows.", gt=0, le=1
    )
    feature_subset: SubsetName | float | None = parameter(
        None,
        "The features that each node draws: a rule, or a share. "
        "By default `sqrt` for classes, and `all` for regression.",
        gt=0,
        le=1,
    )
    impurity: Literal["gini", "entropy", "variance", "friedman"] | None = parameter(
        None, "By default `gini` for classes, and `variance` for regression."
    )
    min_gain: float = parameter(
        0.0, "The fall in a node's impurity that a split must exceed.", ge=0
    )
    min_child_weight: float = parameter(0.0, "Least sum of weights in a leaf.", ge=0)
