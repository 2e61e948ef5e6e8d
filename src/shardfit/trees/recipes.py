"""Checks parameters against a table, and turns them into what trees are made from."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.bagging import draw_limits
from shardfit.errors import InputError, suggestion
from shardfit.fields.meta import Inputs
from shardfit.hashing import row_hashes
from shardfit.trees.making import Recipe
from shardfit.trees.params import TreeParams
from shardfit.trees.planning import Wish
from shardfit.trees.records import CATEGORY, DECREASING, INCREASING, NUMBER, Rules


def feature_kinds(inputs: Inputs, params: TreeParams, n_outputs: int) -> NDArray[np.int32]:
    kinds = np.where(inputs.is_categorical, CATEGORY, NUMBER).astype(np.int32)
    for key, kind in (("increasing", INCREASING), ("decreasing", DECREASING)):
        for column in getattr(params, key) or ():
            if n_outputs > 1:
                raise InputError(f"{key} needs one score, so no multiclass task and no entropy.")
            index = _position(inputs, column, key)
            if kinds[index] == CATEGORY:
                raise InputError(f"{key} lists {column!r}, but categories have no order.")
            if kinds[index] == -kind:
                raise InputError(f"{column!r} cannot be both increasing and decreasing.")
            kinds[index] = kind
    return kinds


def set_width(inputs: Inputs, params: TreeParams) -> int:
    """A split names at most half of a feature's bins."""
    most_bins = int(inputs.n_bins[inputs.is_categorical].max(initial=0))
    return min(params.max_category_set, (most_bins + 7) // 8 * 4)


def share_of(n_features: int, share: float) -> int:
    """Rounded down, but not by the float's own error, and at least 1."""
    return max(math.floor(n_features * share + 1e-9), 1)


def make_recipe(
    wish: Wish, seed: int, rules: dict[str, Any], max_step: float, rate: float, replacement: bool
) -> Recipe:
    """`rules` may hold other keys; those that it lacks are 0."""
    rules = rules | {"draws_by_node": wish.drawn_by == "node"}
    parts: Any = (
        Rules(*(np.float64(rules.get(name, 0)) for name in Rules._fields)),  # type: ignore[arg-type]
        wish.kinds,
        np.float64(max_step),
        np.int64(wish.n_drawn),
        row_hashes(seed, "features", np.arange(1)).astype(np.uint32)[0],
        draw_limits(rate, replacement) if replacement or rate < 1 else None,
    )
    return Recipe(*parts)


def _position(inputs: Inputs, column: str | int, key: str) -> int:
    names = list(inputs.names)
    if str(column) in names:
        return names.index(str(column))
    if isinstance(column, int) and 0 <= column < len(names):
        return column
    hint = suggestion(str(column), names[:10_000])
    raise InputError(f"{key} lists {column!r}, which is not a feature.{hint}")
