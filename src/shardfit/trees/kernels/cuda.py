"""Calls the CUDA kernels through JAX's FFI. What they do not cover falls to the plain kernels."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from shardfit.trees.kernels.criteria import Criterion
from shardfit.trees.kernels.ffi import Target
from shardfit.trees.kernels.numerics import as_float
from shardfit.trees.kernels.plain import PlainKernels
from shardfit.trees.records import (
    GAIN,
    SEGMENT,
    SLOT,
    TIER,
    Layout,
    Matrix,
    Rules,
    Sparse,
    Trees,
)

SCRATCH_BYTES_PER_CELL = 12  # of `search_rows`

_MOST_SLICES = 4096  # that a partition cuts a batch's rows into, each with a count of its own
_MOST_SEARCHERS = 1 << 17  # threads of `search_rows`, each with a split of its own
_FOUND_WIDTH = Criterion().split_width  # a split without its set


@dataclass(frozen=True)
class CudaKernels(PlainKernels):
    """A call's results after the first are scratch, unless they are used here."""

    library: ClassVar[str] = "cuda"
    platform: ClassVar[str] = "CUDA"

    def __str__(self) -> str:
        return "CUDA kernels"

    def histogram(
        self,
        bins: Matrix,
        offsets: Array,
        gradients: Array,
        rows: Array,
        segments: Array,
        size: int,
    ) -> Array:
        n_nodes, width = len(segments), gradients.shape[1] + 1
        name, results = "histogram", [_int64(n_nodes, size, width), _int32(n_nodes)]
        if isinstance(bins, Sparse):
            name, results = "sparse_histogram", [*results, _int64(n_nodes, width)]
        return self._call(name, results, bins, offsets, gradients, rows, segments)[0]

    def subtract(self, pool: Array, built: Array, slots: Array, parent_slots: Array) -> Array:
        result = _int64(*pool.shape)
        return self._call("subtract", result, pool, built, slots, parent_slots, in_place=True)

    def search(
        self, pool: Array, queries: Array, layout: Layout, rules: Rules, criterion: Criterion
    ) -> Array:
        if criterion.n_outputs > 1:
            return super().search(pool, queries, layout, rules, criterion)
        return self._search(pool, queries, layout, rules, criterion)[0]

    def feature_gains(
        self, pool: Array, queries: Array, layout: Layout, rules: Rules, criterion: Criterion
    ) -> Array:
        if criterion.n_outputs > 1:
            return super().feature_gains(pool, queries, layout, rules, criterion)
        found = self._search(pool, queries, layout, rules, criterion)[1]
        is_drawn = (queries[:, SLOT, None] >= 0) & (found[..., TIER] == 0)
        return jnp.where(is_drawn, as_float(found[..., GAIN]), 0.0)

    def searches_rows(self, criterion: Criterion, is_sparse: bool) -> bool:
        return is_sparse and criterion.n_outputs == 1 and not criterion.set_width

    def search_rows(
        self,
        by_row: Sparse,
        by_column: Sparse,
        gradients: Array,
        rows: Array,
        queries: Array,
        layout: Layout,
        rules: Rules,
        criterion: Criterion,
    ) -> Array:
        n_nodes = len(queries)
        n_parts = min(len(layout.features), _MOST_SEARCHERS // n_nodes)
        results = [
            _int64(n_nodes, criterion.split_width),
            _int64(n_nodes, n_parts, _FOUND_WIDTH),
            _int32(n_nodes),
            _int64(n_nodes, criterion.width),
            ShapeDtypeStruct(rows.shape, jnp.uint16),
            _int32(len(by_column.bins), SCRATCH_BYTES_PER_CELL // 4),
        ]
        sources = by_column, gradients, rows, queries[:, SEGMENT].astype(jnp.int32)
        return self._call("search_rows", results, sources, queries, layout, jnp.stack(rules))[0]

    def partition(
        self, rows: Array, by_column: Array, offsets: Array, segments: Array, tests: Array
    ) -> tuple[Array, Array]:
        n_nodes = len(segments)
        results = list(
            map(_int32, (len(rows), n_nodes, n_nodes, len(rows), _MOST_SLICES + n_nodes))
        )
        rows, left_counts, *_ = self._call(
            "partition", results, rows, by_column, segments, tests, in_place=True
        )
        return rows, left_counts

    def sides_of_splits(self, rows: Array, bins: Matrix, segments: Array, tests: Array) -> Array:
        results = ShapeDtypeStruct(rows.shape, jnp.uint8), _int32(len(segments))
        return self._call("sides_of_splits", results, rows, bins, segments, tests)[0]

    def sides_of_nodes(
        self, reached: Array, bins: Matrix, nodes: Array, sets: Array, set_width: int
    ) -> Array:
        result = ShapeDtypeStruct(reached.shape, jnp.uint8)
        return self._call("sides_of_nodes", result, reached, bins, nodes, sets)

    def add_trees(self, margins: Array, bins: Matrix, trees: Trees, set_width: int) -> Array:
        result = ShapeDtypeStruct(margins.shape, margins.dtype)
        return self._call("add_trees", result, margins, bins, trees, in_place=True)

    def _search(
        self, pool: Array, queries: Array, layout: Layout, rules: Rules, criterion: Criterion
    ) -> list[Array]:
        """Each node's best split, and its best on each feature."""
        by_feature = _int64(len(queries), len(layout.features), _FOUND_WIDTH)
        results = _int64(len(queries), criterion.split_width), by_feature
        return self._call("search", results, pool, queries, layout, jnp.stack(rules))

    def _call(self, name: str, results: Any, *records: Any, in_place: bool = False) -> Any:
        target = Target(f"shardfit_cuda_{name}", self.library, self.platform)
        return target.call(results, records, in_place)


def _int32(*shape: int) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(shape, jnp.int32)


def _int64(*shape: int) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(shape, jnp.int64)
