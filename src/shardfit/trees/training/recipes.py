"""Turns parameters into what trees are made from."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.algorithms.bagging import draw_limits
from shardfit.fields.meta import Inputs
from shardfit.hashing import row_hashes
from shardfit.trees.checks import monotone_signs
from shardfit.trees.growing.tree_builder import Recipe
from shardfit.trees.params import TreeParams
from shardfit.trees.records import CATEGORY, DECREASING, INCREASING, NUMBER, Rules
from shardfit.trees.training.planning import TreeSpec


def feature_kinds(inputs: Inputs, params: TreeParams) -> NDArray[np.int32]:
    kinds = np.where(inputs.is_categorical, CATEGORY, NUMBER).astype(np.int32)
    for index, sign in monotone_signs(params, inputs).items():
        kinds[index] = INCREASING if sign > 0 else DECREASING
    return kinds


def set_width(inputs: Inputs, params: TreeParams) -> int:
    """A split names at most half of a feature's bins."""
    most_bins = int(inputs.n_bins[inputs.is_categorical].max(initial=0))
    return min(params.max_category_set, (most_bins + 7) // 8 * 4)


def share_of(n_features: int, share: float) -> int:
    """Rounded down, but not by the float's own error, and at least 1."""
    return max(math.floor(n_features * share + 1e-9), 1)


def make_recipe(
    spec: TreeSpec,
    seed: int,
    rules: dict[str, Any],
    max_step: float,
    rate: float,
    replacement: bool,
) -> Recipe:
    """`rules` may hold other keys; those that it lacks are 0."""
    rules = rules | {"draws_by_node": spec.drawn_by == "node"}
    parts: Any = (
        Rules(*(np.float64(rules.get(name, 0)) for name in Rules._fields)),  # type: ignore[arg-type]
        spec.kinds,
        np.float64(max_step),
        np.int64(spec.n_drawn),
        row_hashes(seed, "features", np.arange(1)).astype(np.uint32)[0],
        draw_limits(rate, replacement) if replacement or rate < 1 else None,
    )
    return Recipe(*parts)
