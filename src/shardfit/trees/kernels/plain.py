"""The kernels in plain JAX: they run on any backend, and are the reference for the native ones."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from shardfit.fields.meta import MISSING_BIN
from shardfit.trees.kernels.criteria import Criterion
from shardfit.trees.kernels.plain_search import NodeSearch, running_sums
from shardfit.trees.kernels.sampling import tickets
from shardfit.trees.records import (
    FEATURE,
    LEFT,
    MISSING_LEFT,
    SET,
    SET_SIZE,
    SET_START,
    SLOT,
    THRESHOLD,
    Layout,
    Matrix,
    Rules,
    Sparse,
    Trees,
)

# Shapes are static, so a batch's rows are worked in chunks to make the cost follow their number.
_CHUNK_CELLS = 1 << 21
_FIXED_CHUNK_CELLS = 1 << 26  # which only bounds the memory
_FEW_SEGMENTS = 64


@dataclass(frozen=True)
class PlainKernels:
    # If given, no tree is deeper, and no loop's length depends on the data: see `Plan.n_steps`.
    fixed_depth: int | None = None

    def __str__(self) -> str:
        return "plain JAX kernels"

    def histogram(
        self,
        bins: Matrix,
        offsets: Array,
        gradients: Array,
        rows: Array,
        segments: Array,
        size: int,
    ) -> Array:
        """A histogram of `size` bins for each segment of `rows`."""
        empty = jnp.zeros((len(segments), size, gradients.shape[1] + 1), jnp.int64)
        if isinstance(bins, Sparse):
            node_of_row = _node_of_row(rows, segments)
            return _sparse_histogram(bins, offsets, _as_sums(gradients), node_of_row, empty)
        row_cells = bins.shape[1] * gradients.shape[1]
        if self.fixed_depth:
            n_chunks: Array | int = -(-len(rows) * row_cells // _FIXED_CHUNK_CELLS)
            chunk = -(-len(rows) // int(n_chunks))
        else:
            chunk = max(min(_CHUNK_CELLS // row_cells, len(rows) // 8), 1)
            n_chunks = -(-segments[:, 1].sum() // chunk)

        def add_chunk(index: Array, histograms: Array) -> Array:
            node, position = _locate(segments, index * chunk + jnp.arange(chunk))
            row = rows[position]
            cell = bins[row].astype(jnp.int32) + offsets[None, :-1]
            sums = _as_sums(gradients[row])
            return histograms.at[node[:, None], cell].add(sums[:, None], mode="drop")

        return lax.fori_loop(0, n_chunks, add_chunk, empty)

    def subtract(self, pool: Array, built: Array, slots: Array, parent_slots: Array) -> Array:
        """Stores built histograms in `slots`, and leaves their siblings' in `parent_slots`."""
        has_parent = (slots >= 0) & (parent_slots >= 0)
        pool = pool.at[jnp.where(slots >= 0, slots, len(pool))].set(built, mode="drop")
        return pool.at[jnp.where(has_parent, parent_slots, len(pool))].add(-built, mode="drop")

    def cutoffs(self, keys: Array, n_drawn: Array, n_features: int) -> Array:
        """The `n_drawn`th lowest ticket under each key, or 0 for a key of -1."""
        in_order = jnp.sort(tickets(keys[:, None], jnp.arange(n_features)))
        return jnp.where(keys >= 0, in_order[:, n_drawn - 1], 0)

    def search(
        self, pool: Array, queries: Array, layout: Layout, rules: Rules, criterion: Criterion
    ) -> Array:
        """Each query's best split. In a feature, ties go to the lower bin, then missing right."""

        def best(query: Array) -> Array:
            return NodeSearch(pool[query[SLOT]], query, layout, rules, criterion).best_split()

        return jnp.where(queries[:, SLOT, None] >= 0, jax.vmap(best)(queries), 0)

    def searches_rows(self, criterion: Criterion, is_sparse: bool) -> bool:
        """Whether these kernels have `search_rows` for such a fit."""
        return False

    def feature_gains(
        self, pool: Array, queries: Array, layout: Layout, rules: Rules, criterion: Criterion
    ) -> Array:
        """(queries, features): the best gain of each feature that is drawn, or 0."""

        def gains(query: Array) -> Array:
            return NodeSearch(pool[query[SLOT]], query, layout, rules, criterion).feature_gains()

        return jnp.where(queries[:, SLOT, None] >= 0, jax.vmap(gains)(queries), 0.0)

    def partition(
        self, rows: Array, by_column: Array, offsets: Array, segments: Array, tests: Array
    ) -> tuple[Array, Array]:
        """Moves each segment's left rows to its front, in order, and counts them."""
        starts, sizes = segments.T
        node, position = _locate(segments, jnp.arange(len(rows)))
        in_batch = node < len(segments)
        row, test = rows[position], tests[node]
        left = in_batch & _goes_left(by_column[test[:, FEATURE], row], test, test[:, SET:])

        lefts_so_far = jnp.concatenate([jnp.zeros(1, jnp.int32), jnp.cumsum(left, dtype=jnp.int32)])
        ends = jnp.cumsum(sizes)
        lefts_of_earlier_nodes = lefts_so_far[ends - sizes]
        left_counts = lefts_so_far[ends] - lefts_of_earlier_nodes
        lefts_before = lefts_so_far[:-1] - lefts_of_earlier_nodes[node]
        lefts_after = left_counts[node] - lefts_before
        target = jnp.where(left, starts[node] + lefts_before, position + lefts_after)
        return rows.at[jnp.where(in_batch, target, len(rows))].set(row, mode="drop"), left_counts

    def sides_of_splits(self, rows: Array, bins: Matrix, segments: Array, tests: Array) -> Array:
        """A byte for each row: 1 if it is in a segment and goes right. Dense bins are by column."""
        node = _node_of_row(rows, segments)
        test = tests[node]
        found = _bin_of_each_row(bins if isinstance(bins, Sparse) else bins.T, test[:, FEATURE])
        return ((node < len(segments)) & ~_goes_left(found, test, test[:, SET:])).astype(jnp.uint8)

    def sides_of_nodes(
        self, reached: Array, bins: Matrix, nodes: Array, sets: Array, set_width: int
    ) -> Array:
        """A byte for each row: 1 if the node that it has reached sends it right."""
        node = nodes[reached]
        members = sets[node[:, SET_START, None] + jnp.arange(set_width)[None]]
        left = _goes_left(_bin_of_each_row(bins, node[:, FEATURE]), node, members)
        return ((node[:, LEFT] > 0) & ~left).astype(jnp.uint8)

    def add_trees(self, margins: Array, bins: Matrix, trees: Trees, set_width: int) -> Array:
        """Adds each tree's leaves to the (outputs, rows) margins, first tree first."""

        def add_tree(margins: Array, span: Array) -> tuple[Array, None]:
            root, _, first_output = span

            def descend(at: Array) -> Array:
                left = trees.nodes[at, LEFT]
                side = self.sides_of_nodes(at, bins, trees.nodes, trees.sets, set_width)
                return jnp.where(left > 0, root + left + side, at)

            at_root = jnp.full(margins.shape[1], root)
            if self.fixed_depth:
                leaves = lax.fori_loop(0, self.fixed_depth, lambda _, at: descend(at), at_root)
            else:
                leaves = lax.while_loop(lambda at: trees.nodes[at, LEFT].any(), descend, at_root)
            outputs = lax.dynamic_slice_in_dim(margins, first_output, trees.values.shape[1])
            outputs += trees.values[leaves].T
            return lax.dynamic_update_slice_in_dim(margins, outputs, first_output, 0), None

        return lax.scan(add_tree, margins, trees.spans)[0]


def _as_sums(gradients: Array) -> Array:
    return jnp.pad(gradients.astype(jnp.int64), ((0, 0), (0, 1)), constant_values=1)


def _locate(segments: Array, ranks: Array) -> tuple[Array, Array]:
    """The node and position of the batch's nth rows. Past the last, the node is out of range."""
    starts, sizes = segments.T
    ends = jnp.cumsum(sizes)
    method = "compare_all" if len(segments) <= _FEW_SEGMENTS else "scan_unrolled"
    node = jnp.searchsorted(ends, ranks, side="right", method=method)
    return node, ranks + (starts - (ends - sizes))[node]


def _node_of_row(rows: Array, segments: Array) -> Array:
    """Out of range for a row in no segment."""
    node, position = _locate(segments, jnp.arange(len(rows)))
    row = jnp.where(node < len(segments), rows[position], len(rows))
    return jnp.full_like(node, len(segments)).at[row].set(node, mode="drop")


def _bin_of_each_row(bins: Matrix, features: Array) -> Array:
    if isinstance(bins, Sparse):
        return _sparse_bin_of_each_row(bins, features)
    return bins[jnp.arange(len(bins)), features]


def _goes_left(bins: Array, tests: Array, sets: Array) -> Array:
    """Takes one bin, one split or node, and one padded set for each row."""
    is_member = jnp.arange(sets.shape[1])[None] < tests[:, SET_SIZE, None]
    in_set = (is_member & (sets == bins[:, None])).any(axis=1)
    is_below = jnp.where(
        bins == MISSING_BIN, tests[:, MISSING_LEFT] > 0, bins <= tests[:, THRESHOLD]
    )
    return jnp.where(tests[:, SET_SIZE] > 0, in_set, is_below)


def _sparse_histogram(
    matrix: Sparse, offsets: Array, sums: Array, node_of_row: Array, empty: Array
) -> Array:
    """Adds the stored cells, then gives each feature's zero bin the rest of its node."""
    n_cells = len(matrix.bins)
    row = jnp.cumsum(jnp.zeros(n_cells, jnp.int32).at[matrix.starts[1:]].add(1, mode="drop"))
    node = node_of_row.at[row].get(mode="fill", fill_value=len(empty))
    stored = empty.at[node, offsets[matrix.indices] + matrix.bins].add(sums[row], mode="drop")

    totals = empty[:, 0].at[node_of_row].add(sums, mode="drop")
    by_feature = jnp.diff(running_sums(stored.swapaxes(0, 1))[offsets], axis=0).swapaxes(0, 1)
    return stored.at[:, offsets[:-1] + matrix.zero_bins].add(totals[:, None] - by_feature)


def _sparse_bin_of_each_row(matrix: Sparse, features: Array) -> Array:
    """A binary search in every row at once."""

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) // 2
        is_before = (low < high) & (matrix.indices[middle] < features)
        return jnp.where(is_before, middle + 1, low), jnp.where(is_before, high, middle)

    ends = matrix.starts[1:]
    at, _ = lax.fori_loop(0, len(matrix.zero_bins).bit_length(), halve, (matrix.starts[:-1], ends))
    is_stored = (at < ends) & (matrix.indices[at] == features)
    return jnp.where(is_stored, matrix.bins[at], matrix.zero_bins[features])
