"""Grows one tree on one worker's rows, with the same decisions on every worker.

Nodes whose split is known wait on a stack, each holding a slot in a pool of histograms. A step
takes a batch from the top, moves their rows, and searches their children. The tree is the one that
growing level by level gives, but the pool needs only batch x depth slots, not 2**depth.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from shardfit.parallel.workers import all_sum
from shardfit.trees.kernels import Kernels
from shardfit.trees.records import GAIN, LEFT_SUMS, RIGHT_SUMS, ROWS, SET, Layout, Rules

_BATCH_BYTES = 4 << 20  # a step pays for a whole batch of histograms, used or not
_MAX_BATCH = 32

# Columns of the stack. START and SIZE are the node's segment of this worker's rows.
_START, _SIZE, _DEPTH, _SLOT, _SPLIT = range(5)


@dataclass(frozen=True)
class TreeShape:
    """The sizes that are compiled into the grower."""

    n_bins: int
    set_width: int
    max_depth: int
    max_splits: int

    @property
    def batch(self) -> int:
        widest_searched_level = 2 ** max(self.max_depth - 2, 0)
        affordable = _BATCH_BYTES // (24 * self.n_bins)
        return max(min(affordable, widest_searched_level, self.max_splits, _MAX_BATCH), 1)

    @property
    def pool_slots(self) -> int:
        # The stack is in order of depth, which holds it to one batch a level.
        return min(self.batch * self.max_depth, 2 ** (self.max_depth - 1), self.max_splits + 1)

    def empty_pool(self) -> Array:
        return jnp.zeros((self.pool_slots, self.n_bins, 3), jnp.int64)


class Growth(NamedTuple):
    """A tree as the list of its splits. Node 0 is the root; split i makes 2i + 1 and 2i + 2."""

    root_sums: Array  # (3,)
    splits: Array  # (max_splits, split width)
    split_nodes: Array  # (max_splits,) int32: the node that each split divides
    n_splits: Array  # () int32


class _State(NamedTuple):
    growth: Growth
    rows: Array  # (capacity,) int32 row indices, each node's together and in order
    pool: Array
    stack: Array  # entries from `top` on hold the free slots
    top: Array


@dataclass(frozen=True)
class Grower:
    shape: TreeShape
    kernels: Kernels
    layout: Layout
    rules: Rules
    bins: Array  # (capacity, features)
    columns: Array  # (features, capacity)
    n_rows: Array  # the rest of the capacity is padding
    gradients: Array

    def grow(self, pool: Array) -> tuple[Growth, Array]:
        """Returns the tree, and the pool for the next tree to work in."""
        state = lax.while_loop(lambda state: state.top > 0, self._step, self._plant(pool))
        return state.growth, state.pool

    def _plant(self, pool: Array) -> _State:
        shape = self.shape
        rows = jnp.arange(len(self.bins), dtype=jnp.int32)
        slot = jnp.zeros(1, jnp.int32)
        built = self._histograms(rows, jnp.stack([jnp.int32(0), self.n_rows])[None])
        pool = self.kernels.subtract(pool, built, slot, slot - 1)
        split = self.kernels.search(pool, slot, self.layout, self.rules, shape.set_width)[0]
        in_first_feature = jnp.arange(shape.n_bins)[:, None] < self.layout.offsets[1]
        growth = Growth(
            root_sums=jnp.sum(built[0], axis=0, where=in_first_feature),
            splits=jnp.broadcast_to(split, (shape.max_splits, SET + shape.set_width)),
            split_nodes=jnp.zeros(shape.max_splits, jnp.int32),
            n_splits=(split[GAIN] > 0).astype(jnp.int32),
        )
        slots = jnp.arange(shape.pool_slots + 2 * shape.batch, dtype=jnp.int32)
        zeros = jnp.zeros_like(slots)
        stack = jnp.stack([zeros, zeros + self.n_rows, zeros, slots, zeros], axis=1)
        return _State(growth, rows, pool, stack, growth.n_splits * (shape.max_depth > 1))

    def _step(self, state: _State) -> _State:
        growth, batch = state.growth, self.shape.batch
        count = jnp.minimum(state.top, batch)
        bottom = state.top - count
        window = lax.dynamic_slice_in_dim(state.stack, bottom, 2 * batch)
        parents = window[:batch]
        splits = growth.splits[parents[:, _SPLIT]]

        # From here on the window holds the larger children, in their parents' slots, then the
        # smaller children, then entries that are only free slots.
        place = jnp.arange(2 * batch, dtype=jnp.int32)
        in_batch = place[:batch] < count
        segments = jnp.where(in_batch[:, None], parents[:, :_DEPTH], 0)
        rows, left_counts = self.kernels.partition(
            state.rows, self.columns, self.layout, segments, splits
        )
        children, nodes = _children(parents, splits, left_counts, place, count)
        slots = jnp.where(place < 2 * count, window[:, _SLOT], -1)

        smaller_segments = lax.dynamic_slice_in_dim(children[:, :_DEPTH], count, batch)
        built = self._histograms(rows, jnp.where(in_batch[:, None], smaller_segments, 0))
        smaller_slots = lax.dynamic_slice_in_dim(slots, count, batch)
        pool = self.kernels.subtract(state.pool, built, smaller_slots, slots[:batch])
        found = self.kernels.search(pool, slots, self.layout, self.rules, self.shape.set_width)

        gains = found[:, GAIN] > 0
        growth, split_numbers = _append(growth, found, nodes, gains)
        waits = gains & (children[:, _DEPTH] + 1 < self.shape.max_depth)
        window = jnp.column_stack([children, window[:, _SLOT], split_numbers])
        window = _sorted_by(window, jnp.where(waits, children[:, _DEPTH], self.shape.max_depth))
        stack = lax.dynamic_update_slice_in_dim(state.stack, window, bottom, 0)
        return _State(growth, rows, pool, stack, bottom + waits.sum(dtype=jnp.int32))

    def _histograms(self, rows: Array, segments: Array) -> Array:
        """The one place where workers talk while a tree grows."""
        local = self.kernels.histogram(
            self.bins, self.layout, self.gradients, rows, segments, self.shape.n_bins
        )
        return all_sum(local)


def _children(
    parents: Array, splits: Array, left_counts: Array, place: Array, count: Array
) -> tuple[Array, Array]:
    """The start, size and depth, and the node number, of each larger child, then each smaller."""
    is_smaller = place >= count
    parent = jnp.where(is_smaller, place - count, place)
    # Global counts decide which child is smaller, so that all workers build the same one.
    right_is_smaller = splits[:, RIGHT_SUMS][:, ROWS] < splits[:, LEFT_SUMS][:, ROWS]
    is_right = right_is_smaller[parent] == is_smaller
    start, size, depth, _, split = parents[parent].T
    n_left = left_counts[parent]
    children = [start + n_left * is_right, jnp.where(is_right, size - n_left, n_left), depth + 1]
    return jnp.stack(children, axis=1), 2 * split + 1 + is_right


def _append(growth: Growth, splits: Array, nodes: Array, keep: Array) -> tuple[Growth, Array]:
    """Adds the splits to keep, and returns the number that each was given."""
    numbers = growth.n_splits + jnp.cumsum(keep, dtype=jnp.int32) - 1
    targets = jnp.where(keep, numbers, len(growth.splits))
    grown = growth._replace(
        splits=growth.splits.at[targets].set(splits, mode="drop"),
        split_nodes=growth.split_nodes.at[targets].set(nodes, mode="drop"),
        n_splits=numbers[-1] + 1,
    )
    return grown, numbers


def _sorted_by(entries: Array, key: Array) -> Array:
    """A stable sort, which leaves slots that the pool does not have at the end."""
    return entries[jnp.argsort(key, stable=True)]
