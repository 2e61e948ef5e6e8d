"""Turns gradients into integers, whose sums do not depend on the order of the rows."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from shardfit.parallel.collectives import all_max
from shardfit.trees.kernels.criteria import Criterion, Form
from shardfit.trees.kernels.numerics import exponent_above, power_of_two
from shardfit.trees.records import GRADIENT_BITS, Rules


class Units(NamedTuple):
    """What one integer step is worth. Each is a power of two, so converting is exact."""

    gradient: Array
    hessian: Array
    step: Array
    gain: Array

    def convert(self, rules: Rules) -> Array:
        """The rules in these units, as one array."""
        units = {
            "l1": self.gradient,
            "l2": self.hessian,
            "min_gain": self.gain,
            "min_gain_per_weight": self.gain / self.hessian,
            "min_child_weight": self.hessian,
            "category_smoothing": self.hessian,
        }
        return jnp.stack(rules) / jnp.array([units.get(name, 1.0) for name in Rules._fields])


def quantise(
    gradients: Array, hessians: Array, noise: Array, criterion: Criterion
) -> tuple[Array, Units]:
    """From (entries, rows) floats to (rows, entries) integers, on one scale for all workers.

    With random `noise`, gradients far below the largest still count on average.
    """
    largest = all_max(jnp.stack([jnp.max(jnp.abs(gradients)), jnp.max(hessians)]))
    exponents = exponent_above(largest) - GRADIENT_BITS
    first = _round(gradients * power_of_two(-exponents[0]), noise >> 16)
    second = _round(hessians * power_of_two(-exponents[1]), noise & 0xFFFF)
    # At least 1, so that no node with rows has a Hessian of zero to divide by.
    diagonal = jnp.maximum(second[: criterion.n_diagonal], 1)
    integers = jnp.concatenate([first.T, diagonal.T, second[criterion.n_diagonal :].T], axis=1)

    gradient, hessian = power_of_two(exponents)
    step = gradient / hessian
    gain = gradient if criterion.form == Form.ENTROPY else gradient * step
    return integers, Units(gradient, hessian, step, gain)


def _round(scaled: Array, noise: Array) -> Array:
    uniform = noise.astype(jnp.int32).astype(jnp.float64) * 2.0**-16
    return jnp.floor(scaled + uniform).astype(jnp.int32)
