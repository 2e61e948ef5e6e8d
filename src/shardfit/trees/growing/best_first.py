"""Grows a tree with a limit on its leaves, many leaves a step.

The tree is the one that always splitting the most urgent leaf gives: that with the largest gain,
of all or of the shallowest level, and then the oldest. The splits found so far are ranked in the
order in which that rule would take them. Finding more never changes their order, and only pushes
them back, so one that falls past the limit is dropped for good. A step expands the first that
wait, and ranks their children's splits. Once none waits, the ranking is the tree.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from shardfit.trees.growing.grower import DEPTH, NUMBER, Grower, Growth, Searched, Workspace
from shardfit.trees.growing.plan import NO_DEPTH_LIMIT
from shardfit.trees.kernels.numerics import as_float
from shardfit.trees.records import BOUNDS, GAIN, SLOT

# A row of the ranking is a node's entry, its node, and its split. NUMBER is the row's own rank.
# SLOT is -1 unless the node waits. Rows that are not in use come last, and have no gain.
_NODE, _SPLIT = NUMBER + 1, NUMBER + 2


class _State(NamedTuple):
    ranking: Array
    work: Workspace


class _Urgency(NamedTuple):
    level: Array
    gain: Array  # a float64's bits, which rise with it
    age: Array  # lower for a node whose parent is taken earlier

    def beats(self, other: "_Urgency") -> Array:
        """For each of these, and each of the others."""
        level, gain, age = (part[:, None] for part in self)
        in_level = jnp.where(gain == other.gain, age < other.age, gain > other.gain)
        return jnp.where(level == other.level, in_level, level < other.level)


class BestFirstGrower(Grower):
    def _grow_from(self, root: Array, split: Array, work: Workspace) -> tuple[Growth, Workspace]:
        first = jnp.concatenate([root, jnp.zeros(1, jnp.int64), split])
        ranking = self._settled(first * (jnp.arange(self.plan.max_splits) == 0)[:, None])
        ranking, work = self._repeat(self._goes_on, self._step, _State(ranking, work))
        splits, nodes = ranking[:, _SPLIT:], ranking[:, _NODE].astype(jnp.int32)
        n_splits = (splits[:, GAIN] > 0).sum(dtype=jnp.int32)
        return Growth(splits, nodes, as_float(ranking[:, BOUNDS]), n_splits), work

    def _goes_on(self, state: _State) -> Array:
        return (state.ranking[:, SLOT] >= 0).any()

    def _step(self, state: _State) -> _State:
        ranking, batch = state.ranking, self.plan.batch
        slots = ranking[:, SLOT]
        is_free = jnp.ones(len(ranking), bool).at[jnp.where(slots < 0, len(slots), slots)]
        so_far = jnp.cumsum(
            jnp.stack([slots >= 0, is_free.set(False, mode="drop")]), axis=1, dtype=jnp.int32
        )
        ranks, free_slots = (so_far[:, None] <= jnp.arange(batch)[:, None]).sum(axis=2)
        parents, count = ranking[ranks], jnp.minimum(so_far[0, -1], batch)

        place = jnp.arange(2 * batch)
        child_slots = jnp.where(place < count, parents[place, SLOT], free_slots[place - count])
        entries, splits = parents[:, :_NODE], parents[:, _SPLIT:]
        children, work = self._expand(state.work, entries, splits, count, child_slots)
        ranking = _with(ranking, SLOT, jnp.where(so_far[0] <= batch, -1, slots))
        return _State(self._settled(self._merged(ranking, children, place >= count)), work)

    def _merged(self, ranking: Array, children: Searched, is_smaller: Array) -> Array:
        """A child's split comes before the first that it beats, of those after its parent's."""
        added = jnp.column_stack([children.entries, children.nodes, children.splits])
        ranks, parent_ranks = jnp.arange(len(ranking)), children.entries[:, NUMBER]
        # Of two siblings, the larger is the older. No child has a sibling in the ranking yet.
        old = self._urgency(ranking, age=ranking[:, _NODE])
        new = self._urgency(added, age=2 * parent_ranks + 1 + is_smaller)
        may_precede = new.beats(old) & (ranks > parent_ranks[:, None]) & (new.gain > 0)[:, None]
        gaps = jnp.where(may_precede, ranks, len(ranks)).min(axis=1)

        is_ahead = jnp.where(gaps[:, None] == gaps, new.beats(new), gaps[:, None] < gaps)
        moved = ranks + (gaps[:, None] <= ranks).sum(axis=0)
        targets = jnp.concatenate([moved, gaps + is_ahead.sum(axis=0)])
        rows = jnp.concatenate([ranking, added])
        parent, side = jnp.divmod(rows[:, _NODE] - 1, 2)
        rows = _with(rows, _NODE, jnp.where(parent < 0, 0, 2 * moved[parent] + 1 + side))
        return jnp.zeros_like(ranking).at[targets].set(rows, mode="drop")

    def _urgency(self, rows: Array, age: Array) -> _Urgency:
        gains = rows[:, _SPLIT + GAIN]
        levels = rows[:, DEPTH] if self.plan.growth == "level" else 0
        return _Urgency(jnp.where(gains > 0, levels, NO_DEPTH_LIMIT), gains, age)

    def _settled(self, ranking: Array) -> Array:
        """Numbers the rows, and takes the slot from a node whose children can never be split."""
        ranks = jnp.arange(len(ranking))
        has_room = (ranks + 1 < len(ranks)) & (ranking[:, DEPTH] + 1 < self.plan.max_depth)
        slots = jnp.where(has_room & (ranking[:, _SPLIT + GAIN] > 0), ranking[:, SLOT], -1)
        return _with(_with(ranking, SLOT, slots), NUMBER, ranks)


def _with(rows: Array, column: int, values: Array) -> Array:
    """XLA fuses this with its neighbours, as it does not `.at[].set`."""
    return jnp.where(jnp.arange(rows.shape[1]) == column, values[:, None], rows)
