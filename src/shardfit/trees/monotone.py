"""Keeps a tree monotone: below a split on such a feature, neither side may pass their midpoint."""

import jax.numpy as jnp
from jax import Array

from shardfit.trees.criteria import Criterion, Penalties
from shardfit.trees.records import DECREASING, FEATURE, INCREASING, Rules


def child_bounds(
    splits: Array, bounds: Array, kinds: Array, rules: Rules, criterion: Criterion
) -> Array:
    """(splits, 2, 2): each child's lowest and highest step, from its parent's (splits, 2)."""
    lowest, highest = bounds[:, :1], bounds[:, 1:]
    penalties = Penalties(rules.l1, rules.l2, lowest, highest)
    steps = criterion.steps(criterion.children(splits), penalties)[..., 0]
    middle = (steps[:, :1] + steps[:, 1:]) * 0.5
    kind = kinds[splits[:, FEATURE], None]
    is_upper = kind == jnp.array([DECREASING, INCREASING])
    is_lower = kind == jnp.array([INCREASING, DECREASING])
    return jnp.stack(
        [jnp.where(is_upper, middle, lowest), jnp.where(is_lower, middle, highest)], axis=-1
    )
