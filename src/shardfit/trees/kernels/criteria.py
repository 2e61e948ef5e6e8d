"""What a node's sums are worth, and its best step. `native/common/criteria.h` mirrors it."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from shardfit.trees.kernels.numerics import divided, log, ordered_sum, sealed
from shardfit.trees.records import SET


class Form(IntEnum):
    DIAGONAL = 0  # a Hessian for each output
    SHARED = 1  # one for all outputs, which makes the gain the fall in variance or Gini impurity
    FULL = 2  # the diagonal, then the triangle below it, row by row
    ENTROPY = 3  # as SHARED, with each class's weight as its negative gradient


class Penalties(NamedTuple):
    """Scalars, or arrays shaped as the sums without their last axis."""

    l1: Array
    l2: Array
    lowest: Array
    highest: Array


@dataclass(frozen=True)
class Criterion:
    """Also knows how sums and splits are laid out, since their width depends on it."""

    form: Form = Form.DIAGONAL
    n_outputs: int = 1
    set_width: int = 0

    @property
    def n_diagonal(self) -> int:
        return self.n_outputs if self.form in (Form.DIAGONAL, Form.FULL) else 1

    @property
    def width(self) -> int:
        n_below = self.n_outputs * (self.n_outputs - 1) // 2 if self.form == Form.FULL else 0
        return self.n_outputs + self.n_diagonal + n_below + 1

    @property
    def split_width(self) -> int:
        return SET + self.set_width + 2 * self.width

    def tests(self, splits: Array) -> Array:
        """Splits without their sums."""
        return splits[..., : SET + self.set_width]

    def children(self, splits: Array) -> Array:
        """(..., 2, width) sums."""
        return splits[..., SET + self.set_width :].reshape(*splits.shape[:-1], 2, self.width)

    def diagonal(self, sums: Array) -> Array:
        return sums[..., self.n_outputs : self.n_outputs + self.n_diagonal]

    def weight(self, sums: Array) -> Array:
        return self.diagonal(sums).sum(axis=-1).astype(jnp.float64)

    def score(self, sums: Array, penalties: Penalties) -> Array:
        """Twice the fall in loss that the best step brings, or the negative of the impurity."""
        if self.form == Form.ENTROPY:
            weights = -sums[..., : self.n_outputs]
            return _sum_outputs(_x_log_x(weights)) - _x_log_x(weights.sum(axis=-1))
        if self.form == Form.FULL:
            gradient, pivots, _ = self._eliminated(sums, penalties.l2)
            return _sum_outputs(jnp.square(gradient) / pivots)
        l1, l2, lowest, highest = (jnp.asarray(value)[..., None] for value in penalties)
        gradient, weight = self._gradient(sums), self.diagonal(sums) + l2
        step = self.steps(sums, penalties)
        linear = sealed(gradient * step) + sealed(l1 * jnp.abs(step))
        bounded = -(2 * linear + sealed(sealed(weight * step) * step))
        free = divided(jnp.square(_shrunk(gradient, l1)), weight)
        return _sum_outputs(jnp.where((step > lowest) & (step < highest), free, bounded))

    def steps(self, sums: Array, penalties: Penalties) -> Array:
        """(..., outputs) Newton steps."""
        l1, l2, lowest, highest = (jnp.asarray(value)[..., None] for value in penalties)
        if self.form == Form.FULL:
            steps = -self._solved(sums, penalties.l2)
        else:
            steps = -divided(_shrunk(self._gradient(sums), l1), self.diagonal(sums) + l2)
        return jnp.clip(steps, lowest, highest)

    def _gradient(self, sums: Array) -> Array:
        return sums[..., : self.n_outputs].astype(jnp.float64)

    def _eliminated(self, sums: Array, l2: Array) -> tuple[Array, Array, Array]:
        """L^-1 G, D and L's lower triangle, where H + l2 = L D L'."""
        size, l2 = self.n_outputs, jnp.asarray(l2)[..., None]
        places = np.diag(size + np.arange(size))
        places[np.tril_indices(size, -1)] = np.arange(2 * size, self.width - 1)
        hessian = sums[..., np.maximum(places, places.T)].astype(jnp.float64)
        hessian = jnp.where(np.eye(size, dtype=bool), hessian + l2[..., None], hessian)

        def eliminate(j: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            gradient, matrix = carry
            column, is_later = matrix[..., j], jnp.arange(size) > j
            # Rounding may leave H not quite positive, but no true pivot is below l2.
            factors = sealed(divided(column, jnp.maximum(column[..., j, None], l2)))
            reduced = matrix - sealed(factors[..., :, None] * column[..., None, :])
            return (
                jnp.where(is_later, gradient - sealed(factors * gradient[..., j, None]), gradient),
                jnp.where(is_later[:, None] & is_later, reduced, matrix),
            )

        gradient, matrix = lax.fori_loop(0, size, eliminate, (self._gradient(sums), hessian))
        pivots = jnp.maximum(jnp.diagonal(matrix, axis1=-2, axis2=-1), l2)
        return gradient, pivots, jnp.tril(sealed(divided(matrix, pivots[..., None, :])), -1)

    def _solved(self, sums: Array, l2: Array) -> Array:
        gradient, pivots, lower = self._eliminated(sums, l2)

        def substitute(done: Array, solution: Array) -> Array:
            j = self.n_outputs - 1 - done
            return solution - sealed(lower[..., j, :] * solution[..., j, None])

        return lax.fori_loop(0, self.n_outputs, substitute, sealed(gradient / pivots))


def _shrunk(gradient: Array, l1: Array) -> Array:
    return gradient - jnp.clip(gradient, -l1, l1)


def _x_log_x(integers: Array) -> Array:
    x = jnp.maximum(integers, 1).astype(jnp.float64)
    return sealed(x * log(x))


def _sum_outputs(terms: Array) -> Array:
    return terms[..., 0] if terms.shape[-1] == 1 else ordered_sum(jnp.moveaxis(terms, -1, 0))
