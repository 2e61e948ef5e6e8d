"""Losses and their derivatives. Margins are (outputs, rows), and a target is (rows,)."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_pytree_node_class

from shardfit.algorithms.problem import Problem
from shardfit.errors import InputError
from shardfit.parallel import peers
from shardfit.trees.kernels.numerics import divided, exp, log, ordered_sum, sealed
from shardfit.trees.links import Link
from shardfit.trees.params import BoostingParams
from shardfit.trees.training.totals import (
    Floats,
    Weights,
    exact_sum,
    extremes,
    weighted_mean,
    weighted_quantile,
)


class Objective(ABC):
    """A subclass is a pytree, so its numbers can change with no new compilation.

    Do not use `register_dataclass`. JAX 0.10 takes two such classes with as many fields for equal,
    and `jit` then sometimes runs the program of one loss for another.
    """

    metric: ClassVar[str]
    link: ClassVar[Link] = "identity"
    max_step: ClassVar[float] = math.inf  # unless the job says

    @abstractmethod
    def base_margins(self, target: Floats, weight: Weights, n_classes: int) -> list[float]:
        """The best constant margins."""

    @abstractmethod
    def derivatives(self, margins: Array, target: Array) -> tuple[Array, Array]:
        """Gradients and Hessians, each shaped as the margins."""

    @abstractmethod
    def losses(self, margins: Array, target: Array) -> Array: ...

    def errors(self, margins: Array, target: Array) -> Array:
        return (exp(margins[0]) if self.link == "exp" else margins[0]) - target

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The fields that are traced, and those that are static."""
        return tuple(vars(self).values()), ()

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], traced: tuple[Any, ...]) -> Self:
        return cls(*traced, *static)


@register_pytree_node_class
@dataclass(frozen=True)
class Squared(Objective):
    metric = "rmse"

    def base_margins(self, target: Floats, weight: Weights, n_classes: int) -> list[float]:
        return [weighted_mean(target, weight)]

    def derivatives(self, margins: Array, target: Array) -> tuple[Array, Array]:
        return margins - target, jnp.ones_like(margins)

    def losses(self, margins: Array, target: Array) -> Array:
        return jnp.square(margins[0] - target)


@register_pytree_node_class
@dataclass(frozen=True)
class Quantile(Objective):
    """Its gradients only choose the splits. A leaf's value is this quantile of its residuals."""

    quantile: Any
    metric = "quantile"

    def base_margins(self, target: Floats, weight: Weights, n_classes: int) -> list[float]:
        return [weighted_quantile(target, weight, self.quantile)]

    def derivatives(self, margins: Array, target: Array) -> tuple[Array, Array]:
        slopes = jnp.where(margins > target, 1 - self.quantile, -self.quantile)
        return jnp.where(margins == target, 0.0, slopes), jnp.ones_like(margins)

    def losses(self, margins: Array, target: Array) -> Array:
        return self.derivatives(margins, target)[0][0] * (margins[0] - target)


@register_pytree_node_class
@dataclass(frozen=True)
class Absolute(Quantile):
    metric = "mae"

    def derivatives(self, margins: Array, target: Array) -> tuple[Array, Array]:
        return jnp.sign(margins - target), jnp.ones_like(margins)


@register_pytree_node_class
@dataclass(frozen=True)
class Huber(Objective):
    delta: Any
    metric = "huber"

    def base_margins(self, target: Floats, weight: Weights, n_classes: int) -> list[float]:
        return [weighted_quantile(target, weight, 0.5)]

    def derivatives(self, margins: Array, target: Array) -> tuple[Array, Array]:
        return jnp.clip(margins - target, -self.delta, self.delta), jnp.ones_like(margins)

    def losses(self, margins: Array, target: Array) -> Array:
        size = jnp.abs(margins[0] - target)
        clipped = jnp.minimum(size, self.delta)
        return clipped * (size - 0.5 * clipped)


@register_pytree_node_class
@dataclass(frozen=True)
class Poisson(Objective):
    metric = "poisson"
    link = "exp"
    max_step = 3.0  # where counts far exceed the prediction, Newton's step overshoots wildly

    def base_margins(self, target: Floats, weight: Weights, n_classes: int) -> list[float]:
        return [_rounded_log(weighted_mean(target, weight))]

    def derivatives(self, margins: Array, target: Array) -> tuple[Array, Array]:
        mean = exp(margins)
        return mean - target, mean

    def losses(self, margins: Array, target: Array) -> Array:
        """The deviance."""
        log_ratio = log(jnp.maximum(target, 2.0**-100)) - margins[0]
        return 2 * (sealed(target * log_ratio) + self.errors(margins, target))


@register_pytree_node_class
@dataclass(frozen=True)
class Logistic(Objective):
    metric = "logloss"
    link = "logistic"

    def base_margins(self, target: Floats, weight: Weights, n_classes: int) -> list[float]:
        negative, positive = _log_shares(target, weight, 2)
        return [positive - negative]

    def derivatives(self, margins: Array, target: Array) -> tuple[Array, Array]:
        probability = sealed(1 / (1 + exp(-margins)))
        return probability - target, probability * (1 - probability)

    def losses(self, margins: Array, target: Array) -> Array:
        wrongness = jnp.where(target > 0, -margins[0], margins[0])
        return jnp.maximum(wrongness, 0) + log(1 + exp(-jnp.abs(wrongness)))


@register_pytree_node_class
@dataclass(frozen=True)
class DownSampled(Logistic):
    """Fits the odds of the sample, and undoes the weights that make up for the lost negatives.

    With those weights, a leaf that happens to lack negatives would get far too high a score.
    The margins, and so the metrics, stay those of all the rows.
    """

    kept: Any
    offset: Any  # the sample's log odds, less those of all the rows

    def derivatives(self, margins: Array, target: Array) -> tuple[Array, Array]:
        gradients, hessians = super().derivatives(margins + self.offset, target)
        factors = jnp.where(target > 0, 1.0, self.kept)
        return sealed(gradients * factors), sealed(hessians * factors)


@register_pytree_node_class
@dataclass(frozen=True)
class Softmax(Objective):
    """With `is_full`, the Hessians are the diagonal, then the triangle below it, row by row."""

    is_full: bool = False
    metric = "logloss"
    link = "softmax"

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        return (), (self.is_full,)

    def base_margins(self, target: Floats, weight: Weights, n_classes: int) -> list[float]:
        return _log_shares(target, weight, n_classes)

    def derivatives(self, margins: Array, target: Array) -> tuple[Array, Array]:
        odds = exp(margins - margins.max(axis=0))
        probability = sealed(divided(odds, ordered_sum(odds)))
        n_classes = len(margins)
        gradients = probability - (jnp.arange(n_classes)[:, None] == target)
        diagonal = sealed(probability * (1 - probability))
        if self.is_full:
            rows, columns = np.tril_indices(n_classes, -1)
            below = -sealed(probability[rows] * probability[columns])
            return gradients, jnp.concatenate([diagonal, below])
        # Friedman's factor: every class steps at once, but only K - 1 margins are free.
        return gradients, sealed(diagonal * (n_classes / (n_classes - 1)))

    def losses(self, margins: Array, target: Array) -> Array:
        shifted = margins - margins.max(axis=0)
        of_target = jnp.take_along_axis(shifted, target.astype(jnp.int32)[None], axis=0)[0]
        return log(ordered_sum(exp(shifted))) - of_target


def _log_shares(target: Floats, weight: Weights, n_classes: int) -> list[float]:
    classes = (target == label for label in range(n_classes))
    totals = [
        peers.total(np.count_nonzero(own)) if weight is None else exact_sum(weight[own])
        for own in classes
    ]
    return [_rounded_log(total / math.fsum(totals)) for total in totals]


def _rounded_log(x: float) -> float:
    # A rare class may have all its rows in the validation set. Rounding to float32 hides the
    # last-bit differences between C libraries' logarithms.
    return float(np.float32(math.log(max(x, 1e-12))))


def choose_objective(problem: Problem, params: BoostingParams) -> Objective:
    if problem.fields.target.task == "binary":
        if params.loss == "squared":
            return Squared()
        kept = problem.fields.negative_sample
        return Logistic() if kept == 1 else DownSampled(kept, round(-math.log(kept), 12))
    if problem.fields.target.task == "multiclass":
        return Softmax(is_full=params.multiclass == "full_hessian")
    match params.loss:
        case "absolute":
            return Absolute(0.5)
        case "quantile":
            return Quantile(params.quantile)
        case "huber":
            return Huber(float(params.huber_delta or _typical_distance(problem)))
        case "poisson":
            for name, rows in problem.sets.items():
                if (worst := extremes(rows.target)[0]) < 0:
                    raise InputError(
                        f"The poisson loss needs a target of 0 or more, but "
                        f"{problem.fields.target.name!r} is {worst:g} in the {name} rows."
                    )
            return Poisson()
    return Squared()


def _typical_distance(problem: Problem) -> float:
    """From the median: the median one or, if most targets are equal, the mean."""
    target, weight = problem.sets["train"].target, problem.sets["train"].weights
    distances = np.abs(target - weighted_quantile(target, weight, 0.5))
    return weighted_quantile(distances, weight, 0.5) or weighted_mean(distances, weight) or 1.0
