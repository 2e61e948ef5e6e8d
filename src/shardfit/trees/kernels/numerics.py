"""Float64 arithmetic that gives the same bits for a row whatever array it sits in.

XLA's own `exp`, `log` and reductions vary with shape and backend, and it may fuse a product into
a following sum. So the functions here are fixed recipes, and sums over rows are integer sums.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from shardfit.parallel.collectives import all_max

SumWorkers = Callable[[Array], Array]  # from one worker's sum to all rows'

_MANTISSA_BITS = 52
_BIAS = 1023


def sealed(product: Array) -> Array:
    """Clears the last bit, which no compiler can fuse into the next operation."""
    return as_float(as_bits(product) & ~1)


def divided(dividends: Array, divisor: Array) -> Array:
    """XLA would multiply by the reciprocal of a divisor that several dividends share."""
    return dividends / jnp.where(jnp.isnan(dividends), dividends, divisor)


def as_bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, jnp.int64)


def as_float(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, jnp.float64)


def power_of_two(exponent: Array) -> Array:
    """Multiplying by this is exact, so such a product needs no seal."""
    return as_float((exponent.astype(jnp.int64) + _BIAS) << _MANTISSA_BITS)


def exponent_above(x: Array) -> Array:
    """The least e with x < 2**e, for x >= 0, but no less than -200."""
    return jnp.maximum((as_bits(x) >> _MANTISSA_BITS) - _BIAS + 1, -200)


def exp(x: Array) -> Array:
    """Within a relative 1e-11, for x clipped to [-60, 60]."""
    x = jnp.clip(x, -60.0, 60.0)
    doublings = jnp.floor(sealed(x * (1 / math.log(2))) + 0.5)
    rest = x - sealed(doublings * math.log(2))
    series = _polynomial(rest, [1 / math.factorial(power) for power in range(10)])
    return series * power_of_two(doublings.astype(jnp.int32))


def log(x: Array) -> Array:
    """Within 1e-12, for x >= 2**-100."""
    doublings = exponent_above(x * math.sqrt(0.5)).astype(jnp.int32)
    near_one = x * power_of_two(-doublings)
    ratio = sealed((near_one - 1) / (near_one + 1))
    series = _polynomial(sealed(ratio * ratio), [2 / (2 * term + 1) for term in range(8)])
    return sealed(ratio * series) + sealed(doublings.astype(jnp.float64) * math.log(2))


def _polynomial(x: Array, coefficients: list[float]) -> Array:
    result = jnp.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = sealed(result * x) + coefficient
    return result


def ordered_sum(terms: Array) -> Array:
    """The sum over the first axis, added first to last."""
    return lax.fori_loop(1, len(terms), lambda index, total: total + terms[index], terms[0])


def as_integers(terms: Array, n_terms: Array | int) -> tuple[Array, Array]:
    """The terms on one scale for all workers, on which `n_terms` cannot overflow; and its unit."""
    largest = all_max(jnp.max(jnp.abs(terms)))
    shift = 62 - exponent_above(jnp.asarray(n_terms, jnp.float64)) - exponent_above(largest)
    return (terms * power_of_two(shift)).astype(jnp.int64), power_of_two(-shift)


def global_sum(terms: Array, n_terms: Array | int, sum_workers: SumWorkers) -> Array:
    """The sum of all workers' terms, of which at most `n_terms` are not zero."""
    integers, unit = as_integers(terms, n_terms)
    return sum_workers(integers.sum()).astype(jnp.float64) * unit
