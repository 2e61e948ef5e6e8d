"""The kernels in plain JAX: they run on any backend, and are the reference for the native ones."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from shardfit.fields.meta import MISSING_BIN
from shardfit.trees.kernels.plain_search import best_split
from shardfit.trees.records import (
    FEATURE,
    LEFT,
    MISSING_LEFT,
    SET,
    SET_SIZE,
    SET_START,
    THRESHOLD,
    Layout,
    Rules,
    Trees,
)

# Shapes are static, so a batch's rows are worked in chunks to make the cost follow their number.
_CHUNK_CELLS = 1 << 20


@dataclass(frozen=True)
class PlainKernels:
    def __str__(self) -> str:
        return "plain JAX kernels"

    def histogram(
        self, bins: Array, layout: Layout, gradients: Array, rows: Array, segments: Array, size: int
    ) -> Array:
        chunk = max(min(_CHUNK_CELLS // bins.shape[1], len(rows) // 8), 1)

        def add_chunk(index: Array, histograms: Array) -> Array:
            node, position = _locate(segments, index * chunk + jnp.arange(chunk))
            row = rows[position]
            packed = gradients[row]
            sums = jnp.stack([packed >> 32, packed & 0xFFFFFFFF, jnp.ones_like(packed)], axis=-1)
            cell = bins[row].astype(jnp.int32) + layout.offsets[None, :-1]
            return histograms.at[node[:, None], cell].add(sums[:, None], mode="drop")

        n_chunks = -(-segments[:, 1].sum() // chunk)
        return lax.fori_loop(0, n_chunks, add_chunk, jnp.zeros((len(segments), size, 3), jnp.int64))

    def subtract(self, pool: Array, built: Array, slots: Array, parent_slots: Array) -> Array:
        has_parent = (slots >= 0) & (parent_slots >= 0)
        pool = pool.at[jnp.where(slots >= 0, slots, len(pool))].set(built, mode="drop")
        return pool.at[jnp.where(has_parent, parent_slots, len(pool))].add(-built, mode="drop")

    def search(
        self, pool: Array, slots: Array, layout: Layout, rules: Rules, set_width: int
    ) -> Array:
        splits = jax.vmap(lambda slot: best_split(pool[slot], layout, rules, set_width))(slots)
        return jnp.where(slots[:, None] >= 0, splits, 0)

    def partition(
        self, rows: Array, columns: Array, layout: Layout, segments: Array, splits: Array
    ) -> tuple[Array, Array]:
        starts, sizes = segments.T
        node, position = _locate(segments, jnp.arange(len(rows)))
        in_batch = node < len(segments)
        row, split = rows[position], splits[node]
        left = in_batch & _goes_left(columns[split[:, FEATURE], row], split, split[:, SET:])

        lefts_so_far = jnp.concatenate([jnp.zeros(1, jnp.int32), jnp.cumsum(left, dtype=jnp.int32)])
        ends = jnp.cumsum(sizes)
        lefts_of_earlier_nodes = lefts_so_far[ends - sizes]
        left_counts = lefts_so_far[ends] - lefts_of_earlier_nodes
        lefts_before = lefts_so_far[:-1] - lefts_of_earlier_nodes[node]
        lefts_after = left_counts[node] - lefts_before
        target = jnp.where(left, starts[node] + lefts_before, position + lefts_after)
        return rows.at[jnp.where(in_batch, target, len(rows))].set(row, mode="drop"), left_counts

    def add_trees(self, margins: Array, bins: Array, trees: Trees, set_width: int) -> Array:
        every_row = jnp.arange(len(bins))

        def add_tree(margins: Array, span: Array) -> tuple[Array, None]:
            root, _, first_output = span

            def descend(at: Array) -> Array:
                node = trees.nodes[at]
                sets = trees.sets[node[:, SET_START, None] + jnp.arange(set_width)[None]]
                left = _goes_left(bins[every_row, node[:, FEATURE]], node, sets)
                return jnp.where(node[:, LEFT] > 0, root + node[:, LEFT] + ~left, at)

            leaves = lax.while_loop(
                lambda at: trees.nodes[at, LEFT].any(), descend, jnp.full(len(bins), root)
            )
            outputs = lax.dynamic_slice_in_dim(margins, first_output, trees.values.shape[1])
            outputs += trees.values[leaves].T
            return lax.dynamic_update_slice_in_dim(margins, outputs, first_output, 0), None

        return lax.scan(add_tree, margins, trees.spans)[0]


def _locate(segments: Array, ranks: Array) -> tuple[Array, Array]:
    """The node and position of the batch's nth rows. Past the last, the node is out of range."""
    starts, sizes = segments.T
    ends = jnp.cumsum(sizes)
    node = jnp.searchsorted(ends, ranks, side="right", method="compare_all")
    return node, ranks + (starts - (ends - sizes))[node]


def _goes_left(bins: Array, tests: Array, sets: Array) -> Array:
    """Takes one bin, one split or node, and one padded set for each row."""
    is_member = jnp.arange(sets.shape[1])[None] < tests[:, SET_SIZE, None]
    in_set = (is_member & (sets == bins[:, None])).any(axis=1)
    is_below = jnp.where(
        bins == MISSING_BIN, tests[:, MISSING_LEFT] > 0, bins <= tests[:, THRESHOLD]
    )
    return jnp.where(tests[:, SET_SIZE] > 0, in_set, is_below)
