"""Metrics for each round, taken on the devices. Their sums are integers, like the gradients'."""

import jax.numpy as jnp
from jax import Array

from shardfit.parallel.collectives import all_max
from shardfit.trees.growing.sharding import Labels
from shardfit.trees.kernels.numerics import SumWorkers, as_integers, global_sum
from shardfit.trees.training.objectives import Objective

HIGHER_IS_BETTER = "auc", "accuracy"

_AUC_BUCKETS = 1 << 16


def measure(
    name: str, objective: Objective, margins: Array, labels: Labels, sum_workers: SumWorkers
) -> Array:
    if name == "auc":
        return _auc(margins[0], labels, sum_workers)
    by_row = _by_row(name, objective, margins, labels.target)
    total, weight = (
        global_sum(labels.weigh(terms), labels.n_global_rows, sum_workers)
        for terms in (by_row, jnp.ones_like(by_row))
    )
    return jnp.sqrt(total / weight) if name == "rmse" else total / weight


def _by_row(name: str, objective: Objective, margins: Array, target: Array) -> Array:
    if name == objective.metric:
        return objective.losses(margins, target)
    if name == "accuracy":
        likeliest = margins[0] > 0 if len(margins) == 1 else margins.argmax(axis=0)
        return (likeliest == target).astype(jnp.float64)
    errors = objective.errors(margins, target)
    return jnp.square(errors) if name == "rmse" else jnp.abs(errors)


def _auc(margin: Array, labels: Labels, sum_workers: SumWorkers) -> Array:
    """Rows tie if they share one of the even buckets between the lowest and the highest margin."""
    signed = jnp.where(labels.is_row, jnp.stack([-margin, margin]), -jnp.inf)
    negated_lowest, highest = all_max(signed.max(axis=1))
    scale = _AUC_BUCKETS / jnp.maximum(highest + negated_lowest, 1e-300)
    bucket = jnp.clip((margin + negated_lowest) * scale, 0, _AUC_BUCKETS - 1).astype(jnp.int32)
    weights, _ = as_integers(labels.weigh(jnp.ones_like(margin)), labels.n_global_rows)
    table = jnp.zeros((2, _AUC_BUCKETS), jnp.int64)
    negative, positive = sum_workers(table.at[labels.target.astype(jnp.int32), bucket].add(weights))

    twice_beaten = 2 * jnp.cumsum(negative) - negative
    pairs = positive.astype(jnp.float64) * twice_beaten.astype(jnp.float64)
    all_pairs = positive.sum().astype(jnp.float64) * negative.sum().astype(jnp.float64)
    return global_sum(pairs, _AUC_BUCKETS, lambda whole: whole) / (2 * all_pairs)
