"""What a parallel mode does for the grower, and what all of them share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from shardfit.parallel.collectives import all_gather, n_workers
from shardfit.trees.growing.plan import Plan
from shardfit.trees.records import (
    GAIN,
    MISSING_LEFT,
    RANK,
    SET,
    TIER,
    Layout,
    Matrix,
    Rules,
    Sparse,
    Trees,
)


class Holding(NamedTuple):
    """One worker's training bins."""

    by_row: Matrix
    by_column: Matrix | None  # sparse bins need it only to search straight from rows
    built: Layout  # of the features that it holds
    searched: Layout  # of those in which it looks for splits

    @property
    def dense_columns(self) -> Array | None:
        return None if isinstance(self.by_column, Sparse) else self.by_column


@dataclass(frozen=True)
class Mode(ABC):
    plan: Plan
    held: Holding

    @abstractmethod
    def sum_rows(self, local: Array) -> Array:
        """The sum over all training rows, from the sum over this worker's."""

    def keep(self, histograms: Array) -> Array:
        """What this worker keeps of the histograms that it has built."""
        return histograms

    def search(self, pool: Array, queries: Array, rules: Rules) -> Array:
        """The best split of each node, the same on every worker."""
        kernels, criterion = self.plan.kernels, self.plan.criterion
        return best_of_all(kernels.search(pool, queries, self.held.searched, rules, criterion))

    @abstractmethod
    def partition(self, rows: Array, segments: Array, tests: Array) -> tuple[Array, Array]:
        """Moves each segment's left rows to its front, and counts them."""

    @abstractmethod
    def add_tree(self, margins: Array, tree: Trees) -> Array:
        """Adds one tree's leaves to the margins of this worker's training rows."""

    def partition_by_sides(self, rows: Array, segments: Array, sides: Array) -> tuple[Array, Array]:
        """As `partition`, on a made-up feature whose bin is 0 for left and 1 for right."""
        tests = jnp.zeros((len(segments), SET), jnp.int64).at[:, MISSING_LEFT].set(1)
        offsets = jnp.array([0, 2], jnp.int32)
        return self.plan.kernels.partition(rows, sides[None], offsets, segments, tests)


def best_of_all(own_splits: Array) -> Array:
    """Gathers each worker's best splits. The first worker's stands where none gains."""
    if n_workers() == 1:
        return own_splits
    splits = all_gather(own_splits)
    is_best = splits[..., GAIN] > 0
    for cost in (splits[..., TIER], -splits[..., GAIN], splits[..., RANK]):
        is_best &= cost == jnp.where(is_best, cost, jnp.iinfo(jnp.int64).max).min(axis=0)
    return splits[is_best.argmax(axis=0), jnp.arange(len(own_splits))]
