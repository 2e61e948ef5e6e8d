"""Grows a tree with no limit on its leaves, in which every split that gains is taken.

Waiting nodes lie on a stack, and a step takes a batch from its top. The tree is the one that
growing level by level gives, but the pool needs only batch x depth slots, not 2**depth.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from shardfit.trees.growing.grower import DEPTH, NUMBER, Grower, Growth, Searched, Workspace
from shardfit.trees.growing.plan import NO_DEPTH_LIMIT
from shardfit.trees.kernels.numerics import as_float
from shardfit.trees.records import BOUNDS, GAIN, SLOT


class _State(NamedTuple):
    growth: Growth
    work: Workspace
    stack: Array  # entries from `top` on hold the free slots
    top: Array


class DepthFirstGrower(Grower):
    def _grow_from(self, root: Array, split: Array, work: Workspace) -> tuple[Growth, Workspace]:
        plan = self.plan
        growth = Growth(
            splits=jnp.broadcast_to(split, (plan.max_splits, len(split))),
            split_nodes=jnp.zeros(plan.max_splits, jnp.int32),
            split_bounds=jnp.broadcast_to(as_float(root[BOUNDS]), (plan.max_splits, 2)),
            n_splits=(split[GAIN] > 0).astype(jnp.int32),
        )
        slots = jnp.arange(plan.max_waiting + 2 * plan.batch)
        stack = jnp.where(jnp.arange(len(root)) == SLOT, slots[:, None], root)
        start = _State(growth, work, stack, growth.n_splits * (plan.max_depth > 1))
        end = self._repeat(self._goes_on, self._step, start)
        return end.growth, end.work

    def _goes_on(self, state: _State) -> Array:
        return (state.top > 0) & (state.growth.n_splits <= self.plan.max_splits)

    def _step(self, state: _State) -> _State:
        batch = self.plan.batch
        count = jnp.minimum(state.top, batch) * self._goes_on(state)
        bottom = state.top - count
        window = lax.dynamic_slice_in_dim(state.stack, bottom, 2 * batch)
        parents = window[:batch]
        splits = state.growth.splits[parents[:, NUMBER]]
        children, work = self._expand(state.work, parents, splits, count, window[:, SLOT])

        gains, depths = children.splits[:, GAIN] > 0, children.entries[:, DEPTH]
        growth, numbers = self._append(state.growth, children, gains)
        waits = gains & (depths + 1 < self.plan.max_depth)  # the last level's split needs no step
        # A stable sort, which leaves slots that the pool does not have at the end.
        order = jnp.argsort(jnp.where(waits, depths, NO_DEPTH_LIMIT), stable=True)
        window = jnp.column_stack([children.entries[:, :NUMBER], numbers])[order]
        stack = lax.dynamic_update_slice_in_dim(state.stack, window, bottom, 0)
        return _State(growth, work, stack, bottom + waits.sum(dtype=jnp.int32))

    def _append(self, growth: Growth, children: Searched, keep: Array) -> tuple[Growth, Array]:
        """Adds the splits to keep, and returns the number that each was given."""
        numbers = growth.n_splits + jnp.cumsum(keep, dtype=jnp.int32) - 1
        targets = jnp.where(keep, numbers, self.plan.max_splits)

        def written(array: Array, entries: Array) -> Array:
            return array.at[targets].set(entries.astype(array.dtype), mode="drop")

        bounds = growth.split_bounds
        if self.plan.is_monotone:
            bounds = written(bounds, as_float(children.entries[:, BOUNDS]))
        splits = written(growth.splits, children.splits)
        nodes = written(growth.split_nodes, children.nodes)
        return Growth(splits, nodes, bounds, n_splits=numbers[-1] + 1), numbers
