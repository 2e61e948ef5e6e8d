"""An exact weighted quantile of each leaf's residuals, found digit by digit so no row travels."""

import jax.numpy as jnp
from jax import Array, lax

from shardfit.parallel.collectives import metered_loop
from shardfit.trees.kernels.numerics import SumWorkers

_SIGN = 0x8000_0000
_FEW_NODES = 4096


def leaf_quantiles(
    residuals: Array,
    weights: Array,
    leaves: Array,
    n_nodes: int,
    share: Array,
    sum_workers: SumWorkers,
) -> Array:
    """(n_nodes,) to float32's precision, and 0 for a node with no rows. Weights are integers."""
    digit_bits = 8 if n_nodes <= _FEW_NODES else 4
    keys, weights = _ordered_bits(residuals), weights.astype(jnp.int64)
    totals = sum_workers(jnp.zeros(n_nodes, jnp.int64).at[leaves].add(weights))

    def next_digit(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        bits_left, known, wanted = state
        digits = (keys >> (bits_left - digit_bits)) - (known[leaves] << digit_bits)
        is_running = (digits >= 0) & (digits < 2**digit_bits)
        table = jnp.zeros((n_nodes, 2**digit_bits), jnp.int64)
        table = sum_workers(table.at[leaves, digits * is_running].add(weights * is_running))
        is_passed = jnp.cumsum(table, axis=1) < wanted[:, None]
        known = (known << digit_bits) + is_passed.sum(axis=1)
        return bits_left - digit_bits, known, wanted - (table * is_passed).sum(axis=1)

    wanted = jnp.clip(jnp.ceil(share * totals).astype(jnp.int64), 1, totals)
    start = jnp.int64(32), jnp.zeros_like(totals), wanted
    _, found, _ = metered_loop(lambda state: state[0] > 0, next_digit, start)
    bits = jnp.where(found >= _SIGN, found - _SIGN, ~found).astype(jnp.uint32)
    quantiles = lax.bitcast_convert_type(bits, jnp.float32).astype(jnp.float64)
    return jnp.where(totals > 0, quantiles, 0.0)


def _ordered_bits(values: Array) -> Array:
    """Integers below 2**32, in the order of the values."""
    largest = float(jnp.finfo(jnp.float32).max)
    bits = lax.bitcast_convert_type(values.clip(-largest, largest).astype(jnp.float32), jnp.uint32)
    return jnp.where(bits >= jnp.uint32(_SIGN), ~bits, bits | jnp.uint32(_SIGN)).astype(jnp.int64)
