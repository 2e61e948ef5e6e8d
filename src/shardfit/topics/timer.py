"""Harp's timer: one limit on every worker's visits, so that none waits for a slower one."""

import jax.numpy as jnp
from jax import Array


def retuned(limit: Array, share: Array, mean_cost: Array, bounds: Array) -> Array:
    """The limit for the next sweep, after one that sampled `share` of the tokens.

    It stays while the share is within the bounds, and else aims at their middle. The first is
    infinite, so bounds that reach 1 leave the timer off.
    """
    least, most = bounds
    aimed = mean_cost / share * (least + most) / 2
    return jnp.where((least <= share) & (share <= most), limit, aimed)
