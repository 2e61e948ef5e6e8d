"""What each worker does with its lanes of a block: learn from them, or add up their losses."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from shardfit.nets.design import Design, Layers
from shardfit.nets.params import Optimizer
from shardfit.nets.rules import make_rule
from shardfit.parallel.collectives import all_max, all_sum
from shardfit.parallel.workers import Workers

T = TypeVar("T")


class Lanes(NamedTuple):
    """A worker's part of a block. Each array starts with the axes (depth, lanes)."""

    inputs: Any
    target: Any
    keys: Any  # a 32-bit hash of each row's number


class Route(NamedTuple):
    """The batches of one visit to a block. Batch i has the row `levels[i, j]` of each lane j."""

    levels: Any
    weight: Any  # likewise; 0 where a lane has run out
    n_batches: Any  # that have one of this worker's rows


class Recipe(NamedTuple):
    """The numbers that can change without compiling again."""

    rate: Any
    momentum: Any
    l1: Any
    l2: Any
    dropout: Any
    unit_keys: Any  # an odd 32-bit hash for each hidden unit, new in each epoch
    batch_weight: Any  # of a full batch, on average


class Progress(NamedTuple):
    weights: Any
    rule_state: Any
    mean_weights: Any  # over this epoch's steps, of which the nth counts n times
    n_steps: Any


@dataclass(frozen=True)
class Plan:
    """All that is compiled in."""

    design: Design
    optimizer: Optimizer | None  # unless the host applies it
    has_dropout: bool
    has_penalty: bool
    on_gpu: bool


def learn(
    plan: Plan, start: Progress, data: tuple[Lanes, Route], recipe: Recipe
) -> tuple[Progress, Array]:
    """Takes a step for each batch. Also returns each output's summed loss on the way."""
    assert plan.optimizer is not None
    rule = make_rule(plan.optimizer, recipe.rate, recipe.momentum, recipe.batch_weight)

    def step(batch: Array, carry: Any) -> Any:
        (flat, rule_state, mean, n_steps), total = carry
        gradient, losses = _gradient(plan, flat, data, batch, recipe)
        gradient = all_sum(gradient) / recipe.batch_weight
        if plan.has_penalty:
            gradient += plan.design.penalty(flat, recipe.l1, recipe.l2)[1]
        change, rule_state = rule.update(gradient, rule_state, flat)
        flat += change
        mean += (flat - mean) * (2 / (n_steps + 2))
        return Progress(flat, rule_state, mean, n_steps + 1), total + losses

    end, total = _over_batches(plan, data[1], step, (start, _no_losses(plan)))
    return end, all_sum(total)


def sum_gradients(
    plan: Plan, flat: Array, data: tuple[Lanes, Route], recipe: Recipe
) -> tuple[Array, Array]:
    """The gradient of the summed loss, and each output's summed loss."""

    def add(batch: Array, totals: Any) -> Any:
        return jax.tree.map(jnp.add, totals, _gradient(plan, flat, data, batch, recipe))

    zeros = jnp.zeros(flat.shape, jnp.float64), _no_losses(plan)
    return jax.tree.map(all_sum, _over_batches(plan, data[1], add, zeros))


def sum_losses(plan: Plan, flat: Array, data: tuple[Lanes, Route], _: None) -> Array:
    """Each output's summed loss, with no dropout."""

    def add(batch: Array, total: Array) -> Array:
        return total + _losses(plan, plan.design.layers(flat), data, batch, None)

    return all_sum(_over_batches(plan, data[1], add, _no_losses(plan)))


@lru_cache(maxsize=64)
def compiled(per_worker: Callable[..., T], plan: Plan, workers: Workers) -> Callable[..., T]:
    # The code that compiles quickly takes a third longer to run.
    return workers.program(partial(per_worker, plan), compiles_quickly=False)


def _over_batches(plan: Plan, route: Route, step: Callable[[Array, T], T], start: T) -> T:
    n_batches = all_max(route.n_batches)
    if not plan.on_gpu:
        return lax.fori_loop(jnp.int32(0), n_batches, step, start)

    def step_if_due(batch: Array, carry: T) -> T:
        return jax.tree.map(partial(jnp.where, batch < n_batches), step(batch, carry), carry)

    # A GPU would wait for the host at each turn, unless it knows the number of turns.
    return lax.fori_loop(0, len(route.levels), step_if_due, start)


def _gradient(
    plan: Plan, flat: Array, data: tuple[Lanes, Route], batch: Array, recipe: Recipe
) -> tuple[Array, Array]:
    def loss(layers: Layers) -> tuple[Array, Array]:
        losses = _losses(plan, layers, data, batch, recipe if plan.has_dropout else None)
        return losses.sum(), losses

    by_layer, losses = jax.grad(loss, has_aux=True)(plan.design.layers(flat))
    return jnp.concatenate([part.ravel() for part in jax.tree.leaves(by_layer)]), losses


def _losses(
    plan: Plan, layers: Layers, data: tuple[Lanes, Route], batch: Array, dropping: Recipe | None
) -> Array:
    lanes, route = data
    n_lanes = route.levels.shape[1]
    rows = route.levels[batch] * n_lanes + jnp.arange(n_lanes, dtype=jnp.int32)
    inputs, target, keys = (
        lax.collapse(part, 0, 2).at[rows].get(mode="promise_in_bounds") for part in lanes
    )
    target, n_outputs = target.T, plan.design.sizes[-1]
    if len(target) < n_outputs:  # class numbers
        target = (target == jnp.arange(n_outputs, dtype=jnp.float32)[:, None]).astype(jnp.float32)
    kept = _dropout_factors(plan.design, keys, dropping) if dropping else []
    losses = plan.design.losses(layers, inputs.T, target, kept)
    return (losses * route.weight[batch]).sum(axis=1)


def _dropout_factors(design: Design, row_keys: Array, recipe: Recipe) -> list[Array]:
    """The product of two hashes is a third, whose top bits decide."""
    limit = (recipe.dropout * 2**32).astype(jnp.uint32)
    by_layer = jnp.split(recipe.unit_keys, np.cumsum(design.sizes[1:-2], dtype=int))
    return [(keys[:, None] * row_keys >= limit) / (1 - recipe.dropout) for keys in by_layer]


def _no_losses(plan: Plan) -> Array:
    return jnp.zeros(plan.design.sizes[-1], jnp.float64)
