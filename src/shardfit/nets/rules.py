"""Update rules, as Optax transformations of one flat vector of weights.

`backprop`, `quickprop`, `rprop` and `manhattan` are Shifu's, and take the gradient of the loss's
sum over the rows, as they do there.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from shardfit.nets.params import Optimizer

Number = float | Array

USUAL_RATES: dict[Optimizer, float] = {
    "adam": 0.005,
    "adagrad": 0.1,
    "rmsprop": 0.003,
    "momentum": 0.02,
    "nesterov": 0.02,
    "quickprop": 2.0,
    "manhattan": 0.003,
}


def usual_rate(name: Optimizer, n_rows: float) -> float:
    return 0.2 / n_rows if name == "backprop" else USUAL_RATES.get(name, 0.0)


def usual_momentum(name: Optimizer) -> float:
    return 0.5 if name == "backprop" else 0.9


def make_rule(name: Optimizer, rate: Number, momentum: Number, n_rows: Number) -> Any:
    """The named rule, for the gradient of the mean loss."""

    def summed(rule: Any) -> Any:
        return optax.chain(optax.scale(n_rows), rule)

    makers: dict[Optimizer, Callable[[], Any]] = {
        "adam": lambda: optax.adam(rate),
        "adagrad": lambda: optax.adagrad(rate),
        "rmsprop": lambda: optax.rmsprop(rate),
        "momentum": lambda: optax.sgd(rate, momentum),
        "nesterov": lambda: optax.sgd(rate, momentum, nesterov=True),
        "backprop": lambda: summed(backprop(rate, momentum)),
        "quickprop": lambda: summed(quickprop(rate, n_rows)),
        "rprop": lambda: summed(rprop()),
        "manhattan": lambda: summed(manhattan(rate)),
        "scg": scaled_conjugate_gradient,
    }
    return optax.with_extra_args_support(makers[name]())


def backprop(rate: Number, momentum: Number) -> optax.GradientTransformation:
    """A step down the gradient, plus a share of the last step."""
    return optax.chain(optax.scale(-rate), optax.trace(momentum))


def manhattan(rate: Number) -> optax.GradientTransformation:
    """Each weight moves downhill by the rate, however steep its slope."""
    return optax.stateless(lambda gradient, _: -rate * _sign(gradient, 1e-17))


class QuickpropState(NamedTuple):
    gradient: Array
    step: Array


def quickprop(rate: Number, n_rows: Number) -> optax.GradientTransformation:
    """Fahlman's rule: each weight jumps to the low point of a parabola through its last two slopes.

    A jump is at most `rate` times the last step.
    """

    def init(weights: Any) -> QuickpropState:
        return QuickpropState(jnp.zeros_like(weights), jnp.zeros_like(weights))

    def update(gradient: Any, last: Any, weights: Any = None) -> tuple[Array, QuickpropState]:
        slope = gradient + 1e-4 * weights
        descent = jnp.where(slope * last.step <= 0, -0.35 / n_rows * slope, 0)
        is_far = last.step * (slope - rate / (1 + rate) * last.gradient) <= 0
        bend = last.gradient - slope
        growth = jnp.where(is_far | (bend == 0), rate, jnp.divide(slope, bend))
        step = descent + growth * last.step
        return step, QuickpropState(gradient, step)

    return optax.GradientTransformation(init, update)


class RpropState(NamedTuple):
    gradient: Array
    step: Array
    size: Array


def rprop() -> optax.GradientTransformation:
    """Resilient propagation: a weight's step grows while its slope keeps its sign.

    When the sign turns, the step is taken back and shrinks, which `optax.rprop` does not do.
    """

    def init(weights: Any) -> RpropState:
        zeros = jnp.zeros_like(weights)
        return RpropState(zeros, zeros, zeros + 0.1)

    def update(gradient: Any, last: Any, weights: Any = None) -> tuple[Array, RpropState]:
        agreement = _sign(gradient * last.gradient, 1e-13)
        has_turned = agreement < 0
        size = jnp.where(agreement > 0, jnp.minimum(1.2 * last.size, 50), last.size)
        size = jnp.where(has_turned, jnp.maximum(0.5 * size, 1e-6), size)
        step = jnp.where(has_turned, -last.step, -_sign(gradient, 1e-13) * size)
        return step, RpropState(jnp.where(has_turned, 0, gradient), step, size)

    return optax.GradientTransformation(init, update)


class ConjugateState(NamedTuple):
    n_steps: Array
    direction: Array
    damping: Array  # Møller's lambda


def scaled_conjugate_gradient() -> optax.GradientTransformationExtraArgs:
    """Møller's algorithm (Neural Networks 6, 1993), with a trust in place of a line search.

    `update` also takes the loss as `value`, and a `value_and_grad_fn` that it calls twice. After a
    refused step it measures the curvature again, where Møller corrects the last measure.
    """

    def init(weights: Any) -> ConjugateState:
        damping = jnp.asarray(1e-6, weights.dtype)
        return ConjugateState(jnp.int32(0), jnp.zeros_like(weights), damping)

    def update(
        gradient: Any, last: Any, weights: Any = None, **loss: Any
    ) -> tuple[Array, ConjugateState]:
        value, value_and_grad = loss["value"], loss["value_and_grad_fn"]
        direction = jnp.where(last.n_steps == 0, -gradient, last.direction)
        squared_length = jnp.maximum(direction @ direction, 1e-30)

        nudge = 1e-4 / jnp.sqrt(squared_length)
        _, nudged_gradient = value_and_grad(weights + nudge * direction)
        curvature = direction @ (nudged_gradient - gradient) / nudge
        is_convex = curvature + last.damping * squared_length > 0
        damping = jnp.where(is_convex, last.damping, -2 * curvature / squared_length)
        curvature += damping * squared_length

        descent = -direction @ gradient
        step = descent / curvature * direction
        new_value, new_gradient = value_and_grad(weights + step)
        # The fall in the loss, as a share of what the parabola foretold.
        fit = 2 * curvature * (value - new_value) / descent**2
        fit = jnp.where(jnp.isfinite(fit), fit, -1)

        n_steps = last.n_steps + 1
        conjugacy = new_gradient @ (new_gradient - gradient) / descent
        turned = jnp.where(n_steps % weights.size == 0, 0, conjugacy) * direction - new_gradient
        damping = jnp.where(fit >= 0.75, damping / 4, damping)
        damping += jnp.where(fit < 0.25, curvature * (1 - fit) / squared_length, 0)
        direction = jnp.where(fit >= 0, turned, direction)
        state = ConjugateState(n_steps, direction, damping.clip(1e-15, 1e15))
        return jnp.where(fit >= 0, step, 0), state

    return optax.GradientTransformationExtraArgs(init, update)


def _sign(values: Array, tolerance: float) -> Array:
    return jnp.where(jnp.abs(values) < tolerance, 0, jnp.sign(values))
