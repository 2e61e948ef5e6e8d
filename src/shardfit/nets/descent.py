"""An epoch of one bag, in either of two ways: a step for each batch, or one for all the rows."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from shardfit.nets.net import Floats
from shardfit.nets.programs import Progress, Recipe, Route, learn, sum_gradients
from shardfit.nets.rules import make_rule
from shardfit.nets.session import DealtBlock, Session
from shardfit.parallel.workers import first_copy

Visits = Callable[[], Iterator[tuple[DealtBlock, Route]]]


class Descent(Protocol):
    weights: NDArray[Any]

    def advance(self, visits: Visits, recipe: Recipe) -> Floats:
        """Trains for an epoch, and returns each output's mean loss."""

    def state(self) -> list[Any]:
        """For a checkpoint: the arrays that the next epoch depends on."""

    def restore(self, state: list[Any]) -> None: ...


class ByBatches:
    """An epoch's weights are a mean over its steps, which takes out most of the batches' noise.

    Its loss is that of each batch just before its step.
    """

    def __init__(self, session: Session, weights: NDArray[np.float32], total_weight: float) -> None:
        self._session, self._total_weight, self.weights = session, total_weight, weights
        rule = make_rule(session.optimizer, 0.0, 0.0, 1.0)
        self._progress = session.on_workers(
            Progress(weights, rule.init(weights), weights, np.float32(0))
        )
        self._no_steps = self._progress.n_steps

    def advance(self, visits: Visits, recipe: Recipe) -> Floats:
        def learn_block(block: DealtBlock, route: Route) -> Any:
            self._progress, losses = self._session.run(learn, self._progress, block, route, recipe)
            return losses

        self._progress = self._progress._replace(n_steps=self._no_steps)
        losses = added_up(learn_block(*visit) for visit in visits())
        self.weights = first_copy(self._progress.mean_weights)
        return losses / self._total_weight

    def state(self) -> list[Any]:
        return _arrays(first_copy(self._progress))

    def restore(self, state: list[Any]) -> None:
        progress = _like(self._progress, state)
        self._progress, self.weights = self._session.on_workers(progress), progress.mean_weights


class ByAllRows:
    """The workers add up the gradient, and the host applies the rule to it, in float64."""

    def __init__(self, session: Session, weights: NDArray[np.float32], total_weight: float) -> None:
        self._session, self._total_weight = session, total_weight
        self.weights = weights.astype(np.float64)
        self._state = make_rule(session.optimizer, 0.0, 0.0, 1.0).init(self.weights)
        self._last_pass: Any = None

    def advance(self, visits: Visits, recipe: Recipe) -> Floats:
        def value_and_grad(weights: Any) -> tuple[Any, Any]:
            gradient, losses = self._measure(np.asarray(weights), visits, recipe)
            if not self._session.plan.has_penalty:
                return losses.sum(), gradient
            penalty, slope = self._session.plan.design.penalty(weights, recipe.l1, recipe.l2)
            return losses.sum() + penalty, gradient + slope

        rate, momentum = float(recipe.rate), float(recipe.momentum)
        rule = make_rule(self._session.optimizer, rate, momentum, self._total_weight)
        weights = jnp.asarray(self.weights)
        value, gradient = value_and_grad(weights)
        step, self._state = rule.update(
            jnp.asarray(gradient),
            self._state,
            weights,
            value=value,
            value_and_grad_fn=value_and_grad,
        )
        self.weights = np.asarray(weights + step)
        return self._measure(self.weights, visits, recipe)[1]

    def state(self) -> list[Any]:
        """The last pass is part of it, since its dropout was that of the epoch before."""
        return [self.weights, _arrays(self._state), self._last_pass]

    def restore(self, state: list[Any]) -> None:
        self.weights, rule_state, self._last_pass = state
        self._state = _like(self._state, list(map(jnp.asarray, rule_state)))

    def _measure(self, weights: Floats, visits: Visits, recipe: Recipe) -> tuple[Floats, Floats]:
        """The mean gradient and losses. The pass that ends an epoch also starts the next."""
        if self._last_pass is None or not np.array_equal(weights, self._last_pass[0]):
            with np.errstate(over="ignore"):  # the bag reports a divergence
                placed = self._session.on_workers(weights.astype(np.float32))
            sums = added_up(
                self._session.run(sum_gradients, placed, *visit, recipe) for visit in visits()
            )
            self._last_pass = weights, tuple(part / self._total_weight for part in sums)
        return self._last_pass[1]


def added_up(results: Iterable[Any]) -> Any:
    """Stays one block ahead of the workers: they never wait, and blocks do not pile up."""
    total = None
    for earlier, _ in pairwise(chain(results, [None])):
        own = first_copy(earlier)
        total = own if total is None else jax.tree.map(np.add, total, own)
    return total


def _arrays(tree: Any) -> list[NDArray[Any]]:
    """Scalars too become arrays, which keep their type in a checkpoint."""
    return list(map(np.asarray, jax.tree.leaves(tree)))


def _like(tree: Any, arrays: list[Any]) -> Any:
    return jax.tree.unflatten(jax.tree.structure(tree), arrays)
