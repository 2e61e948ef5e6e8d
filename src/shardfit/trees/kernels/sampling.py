"""Random choices as 32-bit hashes, so that none depends on the workers or the order of growth."""

import jax.numpy as jnp
from jax import Array

ALL_TICKETS = 2**32 - 1


def mix(bits: Array) -> Array:
    """MurmurHash3's finaliser."""
    bits = bits.astype(jnp.uint32)
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def row_noise(row_keys: Array, tree_number: Array) -> Array:
    return mix(row_keys ^ mix(tree_number + 1))


def row_draws(noise: Array, limits: Array) -> Array:
    """How often each row is drawn. `shardfit.algorithms.bagging.draw_limits` makes the limits."""
    hashes = mix(noise + jnp.uint32(0x7F4A7C15))
    return sum(((hashes <= limit).astype(jnp.int32) for limit in limits), jnp.int32(0))


def child_keys(parent_keys: Array, is_right: Array) -> Array:
    return mix(mix(parent_keys ^ 0x5BD1E995) + is_right).astype(jnp.int64)


def tickets(keys: Array, features: Array) -> Array:
    """Distinct features get distinct tickets. A node draws those with the lowest."""
    spread = features.astype(jnp.uint32) * jnp.uint32(0x9E3779B9)
    return mix(keys.astype(jnp.uint32) + spread).astype(jnp.int64)


def drawn_rows_before(places: Array, ticket: Array, n_rows: Array, count: Array) -> Array:
    """A node draws about `count` of its rows, evenly spaced in a feature's order; with 0, all.

    It tries the thresholds on both sides of each bin that holds one.
    """
    stride = jnp.where((count > 0) & (n_rows > count), n_rows // jnp.maximum(count, 1), 1)
    first = mix(ticket ^ n_rows).astype(jnp.int64) % stride
    return (places - first + stride - 1) // stride
