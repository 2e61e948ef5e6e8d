"""Losses and their derivatives. Margins are (outputs, rows), and a target is (rows,)."""

import math
from typing import Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from shardfit.trees.numerics import exp, log, ordered_sum, sealed

Floats = NDArray[np.float64]


class Objective(Protocol):
    metric: str

    def base_margins(self, target: Floats, weight: Floats, n_outputs: int) -> list[float]:
        """The best constant margins."""

    def derivatives(self, margins: Array, target: Array) -> tuple[Array, Array]:
        """Gradients and Hessians, each shaped as the margins."""

    def losses(self, margins: Array, target: Array) -> Array: ...

    def metric_of(self, mean_loss: float) -> float: ...


class Squared:
    metric = "rmse"

    def base_margins(self, target: Floats, weight: Floats, n_outputs: int) -> list[float]:
        return [exact_sum(target * weight) / exact_sum(weight)]

    def derivatives(self, margins: Array, target: Array) -> tuple[Array, Array]:
        return margins - target, jnp.ones_like(margins)

    def losses(self, margins: Array, target: Array) -> Array:
        return jnp.square(margins[0] - target)

    def metric_of(self, mean_loss: float) -> float:
        return math.sqrt(mean_loss)


class Logistic:
    metric = "logloss"

    def base_margins(self, target: Floats, weight: Floats, n_outputs: int) -> list[float]:
        negative, positive = _log_shares(target, weight, 2)
        return [positive - negative]

    def derivatives(self, margins: Array, target: Array) -> tuple[Array, Array]:
        probability = sealed(1 / (1 + exp(-margins)))
        return probability - target, probability * (1 - probability)

    def losses(self, margins: Array, target: Array) -> Array:
        wrongness = jnp.where(target > 0, -margins[0], margins[0])
        return jnp.maximum(wrongness, 0) + log(1 + exp(-jnp.abs(wrongness)))

    def metric_of(self, mean_loss: float) -> float:
        return mean_loss


class Softmax:
    metric = "logloss"

    def base_margins(self, target: Floats, weight: Floats, n_outputs: int) -> list[float]:
        return _log_shares(target, weight, n_outputs)

    def derivatives(self, margins: Array, target: Array) -> tuple[Array, Array]:
        odds = exp(margins - margins.max(axis=0))
        probability = sealed(odds / ordered_sum(odds))
        n_classes = len(margins)
        is_class = jnp.arange(n_classes)[:, None] == target
        # Friedman's factor: every class's tree steps at once, but only K - 1 margins are free.
        factor = n_classes / (n_classes - 1)
        return probability - is_class, sealed(sealed(probability * (1 - probability)) * factor)

    def losses(self, margins: Array, target: Array) -> Array:
        shifted = margins - margins.max(axis=0)
        of_target = jnp.take_along_axis(shifted, target.astype(jnp.int32)[None], axis=0)[0]
        return log(ordered_sum(exp(shifted))) - of_target

    def metric_of(self, mean_loss: float) -> float:
        return mean_loss


OBJECTIVES: dict[str, Objective] = {
    "binary": Logistic(),
    "multiclass": Softmax(),
    "regression": Squared(),
}


def exact_sum(terms: Floats) -> float:
    """A sum through integers, so the order of the terms cannot matter."""
    largest = np.abs(terms).max(initial=0.0)
    shift = 62 - len(terms).bit_length() - math.frexp(largest)[1]
    return math.ldexp(int(np.rint(np.ldexp(terms, shift)).astype(np.int64).sum()), -shift)


def _log_shares(target: Floats, weight: Floats, n_classes: int) -> list[float]:
    totals = [exact_sum(weight[target == label]) for label in range(n_classes)]
    everything = math.fsum(totals)
    # A rare class may have all its rows in the validation set. Rounding to float32 hides the
    # last-bit differences between C libraries' logarithms.
    return [float(np.float32(math.log(max(total / everything, 1e-12)))) for total in totals]
