"""Grows one tree in steps, with the same decisions on every worker.

A node whose split is known waits, and holds a slot in a pool of histograms. A step takes a batch of
those, moves their rows, and searches their children. `depth_first.py` and `best_first.py` choose
the batches. On a GPU a batch is a whole level where memory allows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

import jax.numpy as jnp
from jax import Array, lax

from shardfit.parallel.collectives import metered_loop, metered_range
from shardfit.trees.growing.modes import Mode, best_of_all
from shardfit.trees.growing.monotone import child_bounds
from shardfit.trees.growing.plan import Plan
from shardfit.trees.kernels.numerics import as_bits, as_float
from shardfit.trees.kernels.sampling import ALL_TICKETS, child_keys
from shardfit.trees.records import (
    BOUNDS,
    CUTOFF,
    KEY,
    ROWS,
    SEGMENT,
    SIZE,
    SLOT,
    START,
    Rules,
)

T = TypeVar("T")

# A node's entry is its query and two more columns. NUMBER is its split's place in `Growth`.
DEPTH, NUMBER = 7, 8


class Growth(NamedTuple):
    """A tree as the list of its splits. Node 0 is the root; split i makes 2i + 1 and 2i + 2."""

    splits: Array  # (max_splits, split width); if the root has none, the first has its sums
    split_nodes: Array  # (max_splits,) int32: the node that each divides
    split_bounds: Array  # (max_splits, 2) that node's bounds, if any feature is monotone
    n_splits: Array  # () int32; above max_splits if there was no room for all


class Workspace(NamedTuple):
    rows: Array  # (capacity,) int32 row indices, each node's together and in order
    pool: Array


class Searched(NamedTuple):
    """Nodes and their best splits. A place that is not in use has a split of no gain."""

    entries: Array  # NUMBER is still the parent's
    nodes: Array  # as `Growth` numbers them
    splits: Array


def empty_pool(plan: Plan) -> Array:
    return jnp.zeros((plan.pool_slots, plan.kept_bins, plan.criterion.width), jnp.int64)


@dataclass(frozen=True)
class Grower(ABC):
    plan: Plan
    mode: Mode
    rules: Array  # `Rules` as one array, or each step would stack them anew
    gradients: Array
    kinds: Array  # of all features
    n_drawn: Array  # features, by the tree or by each node

    def grow(
        self, rows: Array, n_rows: Array, key: Array, bounds: Array, pool: Array
    ) -> tuple[Growth, Array]:
        """Grows on the first `n_rows` of `rows`. Also returns the pool, for the next tree."""
        cutoff = ALL_TICKETS if self.plan.feature_draws == "none" else self._cutoffs(key[None])[0]
        root = jnp.array([0, 0, n_rows, key, cutoff, *as_bits(bounds), 0, 0], jnp.int64)
        work = Workspace(rows, pool)
        (split,), pool = self._search(work, root[None], root[None], jnp.full(1, -1))
        growth, work = self._grow_from(root, split, Workspace(rows, pool))
        return growth, work.pool

    @abstractmethod
    def _grow_from(self, root: Array, split: Array, work: Workspace) -> tuple[Growth, Workspace]:
        """Takes the root's entry and its split. Its histogram is in slot 0."""

    def _repeat(self, goes_on: Callable[[T], Array], step: Callable[[T], T], start: T) -> T:
        """Where the steps are fixed, a tree that is done takes steps of no nodes."""
        if self.plan.n_steps is None:
            return metered_loop(goes_on, step, start)
        return metered_range(self.plan.n_steps, lambda _, state: step(state), start)

    def _expand(
        self, work: Workspace, parents: Array, splits: Array, count: Array, slots: Array
    ) -> tuple[Searched, Workspace]:
        """Splits the first `count` parents. Their larger children come first, then the smaller.

        `slots` are for the children. Each larger one's must be its parent's.
        """
        plan, batch = self.plan, len(parents)
        segments = (parents[:, SEGMENT] * (jnp.arange(batch) < count)[:, None]).astype(jnp.int32)
        rows, left_counts = self.mode.partition(work.rows, segments, plan.criterion.tests(splits))

        columns, nodes = self._children(parents, splits, left_counts, count)
        columns[SLOT] = slots
        is_searched = jnp.arange(2 * batch) < 2 * count
        if plan.feature_draws == "node":
            columns[CUTOFF] = self._cutoffs(jnp.where(is_searched, columns[KEY], -1))
        children = jnp.stack(columns, axis=1)
        no_node = jnp.where(jnp.arange(len(columns)) == SLOT, -1, 0)
        queries = jnp.where(is_searched[:, None], children, no_node)
        smaller = lax.dynamic_slice_in_dim(queries, count, batch)
        found, pool = self._search(work._replace(rows=rows), queries, smaller, slots[:batch])
        return Searched(children, nodes, found), Workspace(rows, pool)

    def _children(
        self, parents: Array, splits: Array, left_counts: Array, count: Array
    ) -> tuple[list[Array], Array]:
        """The columns of their entries, and their nodes."""
        place = jnp.arange(2 * len(parents))
        is_smaller = place >= count
        index = jnp.where(is_smaller, place - count, place)
        # Global counts decide which child is smaller, so that all workers build the same one.
        left_rows, right_rows = self.plan.criterion.children(splits)[..., ROWS].T
        is_right = (right_rows < left_rows)[index] == is_smaller
        parent, n_left = parents[index], left_counts[index]

        columns = list(parent.T)
        columns[START] += n_left * is_right
        columns[SIZE] = jnp.where(is_right, columns[SIZE] - n_left, n_left)
        columns[DEPTH] += 1
        if self.plan.feature_draws == "node":
            columns[KEY] = child_keys(columns[KEY], is_right)
        if self.plan.is_monotone:
            inherited, rules = as_float(parents[:, BOUNDS]), Rules(*self.rules)
            bounds = child_bounds(splits, inherited, self.kinds, rules, self.plan.criterion)
            columns[BOUNDS] = as_bits(bounds[index, is_right.astype(jnp.int32)]).T
        return columns, 2 * parent[:, NUMBER] + 1 + is_right

    def _search(
        self, work: Workspace, queries: Array, smaller: Array, parent_slots: Array
    ) -> tuple[Array, Array]:
        """The queries' best splits, and the pool."""
        (rows, pool), queries, rules = work, queries[:, :DEPTH], Rules(*self.rules)
        if self.plan.method == "rows":
            return best_of_all(self._search_rows(rows, queries, rules)), pool
        if self.plan.method == "rebuild":
            slots = jnp.where(queries[:, SLOT] >= 0, jnp.arange(len(queries)), -1)
            built = self._histograms(rows, queries)
            return self.mode.search(built, queries.at[:, SLOT].set(slots), rules), pool
        both_slots = smaller[:, SLOT].astype(jnp.int32), parent_slots.astype(jnp.int32)
        pool = self.plan.kernels.subtract(pool, self._histograms(rows, smaller), *both_slots)
        return self.mode.search(pool, queries, rules), pool

    def _search_rows(self, rows: Array, queries: Array, rules: Rules) -> Array:
        held, kernels = self.mode.held, cast(Any, self.plan.kernels)  # the plain ones lack it
        sources = held.by_row, held.by_column, self.gradients, rows
        return kernels.search_rows(*sources, queries, held.searched, rules, self.plan.criterion)

    def _histograms(self, rows: Array, queries: Array) -> Array:
        held, segments = self.mode.held, queries[:, SEGMENT].astype(jnp.int32)
        local = self.plan.kernels.histogram(
            held.by_row, held.built.offsets, self.gradients, rows, segments, self.plan.built_bins
        )
        return self.mode.keep(local)

    def _cutoffs(self, keys: Array) -> Array:
        return self.plan.kernels.cutoffs(keys, self.n_drawn, self.plan.n_features)
