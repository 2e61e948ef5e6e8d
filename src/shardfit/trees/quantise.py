"""Turns gradients into integers, whose sums do not depend on the order of the rows."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from shardfit.parallel.workers import all_max
from shardfit.trees.numerics import exponent_above, power_of_two
from shardfit.trees.records import GRADIENT_BITS


class Units(NamedTuple):
    """What one integer step is worth, as a power of two."""

    gradient_exponent: Array
    hessian_exponent: Array


def quantise(
    gradient: Array, hessian: Array, row_keys: Array, tree_number: Array
) -> tuple[Array, Units]:
    """Packs each row's gradient and Hessian, on one scale for all workers.

    Rounding is stochastic, so that gradients far below the largest still count on average.
    """
    largest = all_max(jnp.stack([jnp.max(jnp.abs(gradient)), jnp.max(hessian)]))
    exponents = exponent_above(largest) - GRADIENT_BITS
    noise = _mix(row_keys ^ _mix(tree_number.astype(jnp.uint32) + 1))
    high = _round(gradient * power_of_two(-exponents[0]), noise >> 16)
    # At least 1, so that no node with rows has a Hessian of zero to divide by.
    low = jnp.maximum(_round(hessian * power_of_two(-exponents[1]), noise & 0xFFFF), 1)
    return (high.astype(jnp.int64) << 32) | low.astype(jnp.int64), Units(*exponents)


def _round(scaled: Array, noise: Array) -> Array:
    uniform = noise.astype(jnp.int32).astype(jnp.float64) * 2.0**-16
    return jnp.floor(scaled + uniform).astype(jnp.int32)


def _mix(bits: Array) -> Array:
    """MurmurHash3's 32-bit finaliser."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
