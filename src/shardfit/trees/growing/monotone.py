"""Keeps a tree monotone: below a split on such a feature, neither side may pass their midpoint."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from shardfit.trees.kernels.criteria import Criterion, Penalties
from shardfit.trees.records import DECREASING, FEATURE, INCREASING, LEFT, Rules


def child_bounds(
    splits: Array, bounds: Array, kinds: Array, rules: Rules, criterion: Criterion
) -> Array:
    """(splits, 2, 2): each child's lowest and highest step, from its parent's (splits, 2)."""
    penalties = Penalties(rules.l1, rules.l2, bounds[:, :1], bounds[:, 1:])
    steps = criterion.steps(criterion.children(splits), penalties)[..., 0]
    return _parted(bounds, steps.sum(axis=1) * 0.5, kinds[splits[:, FEATURE]])


def kept_in_order(values: Array, nodes: Array, kinds: Array) -> Array:
    """Clips leaf values that were set after the tree grew, such as quantiles.

    The midpoint is that of the lower side's highest leaf and the upper side's lowest.
    """
    left, kind = nodes[:, LEFT], kinds[nodes[:, FEATURE]]
    children = jnp.where(left[:, None] > 0, left[:, None] + jnp.arange(2), len(nodes))

    def from_below(spans: Array) -> Array:
        below = spans[children]
        widest = jnp.stack([below[..., 0].min(axis=1), below[..., 1].max(axis=1)], axis=1)
        return jnp.where(left[:, None] > 0, widest, spans)

    spans = _settled(from_below, jnp.stack([values, values], axis=1))[children]
    facing = jnp.where(
        kind == INCREASING, spans[:, 0, 1] + spans[:, 1, 0], spans[:, 0, 0] + spans[:, 1, 1]
    )

    def from_above(bounds: Array) -> Array:
        parted = _parted(bounds, jnp.clip(facing * 0.5, *bounds.T), kind)
        return bounds.at[children].set(parted, mode="drop")

    unbounded = jnp.broadcast_to(jnp.array([-jnp.inf, jnp.inf]), (len(nodes), 2))
    return jnp.clip(values, *_settled(from_above, unbounded).T)


def _parted(bounds: Array, middle: Array, kind: Array) -> Array:
    is_upper = kind[:, None] == jnp.array([DECREASING, INCREASING])
    is_lower = kind[:, None] == jnp.array([INCREASING, DECREASING])
    lowest = jnp.where(is_upper, middle[:, None], bounds[:, :1])
    return jnp.stack([lowest, jnp.where(is_lower, middle[:, None], bounds[:, 1:])], axis=-1)


def _settled(step: Callable[[Array], Array], start: Array) -> Array:
    """Steps until nothing changes, which takes about one step for each level."""
    return lax.while_loop(
        lambda pair: (pair[0] != pair[1]).any(),
        lambda pair: (pair[1], step(pair[1])),
        (jnp.full_like(start, jnp.nan), start),
    )[1]
