"""Calls the C++ kernels through JAX's FFI."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from shardfit.trees.kernels.criteria import Criterion
from shardfit.trees.kernels.ffi import Target
from shardfit.trees.records import Layout, Matrix, Rules, Sparse, Trees

MOST_SIFTED_SPLITS, MOST_SPLITS_BY_COLUMNS = 1023, 255


def _like(array: Array) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(array.shape, array.dtype)


def search_shape(criterion: Criterion) -> dict[str, np.int64]:
    parts = "form", "n_outputs", "width", "set_width"
    return {part: np.int64(getattr(criterion, part)) for part in parts}


@dataclass(frozen=True)
class NativeKernels:
    threads: int

    def __str__(self) -> str:
        return f"native kernels on {self.threads} thread{'s' * (self.threads > 1)}"

    def histogram(
        self,
        bins: Matrix,
        offsets: Array,
        gradients: Array,
        rows: Array,
        segments: Array,
        size: int,
    ) -> Array:
        result = ShapeDtypeStruct((len(segments), size, gradients.shape[1] + 1), jnp.int64)
        return self.call("histogram", result, offsets, gradients, rows, segments, bins)

    def subtract(self, pool: Array, built: Array, slots: Array, parent_slots: Array) -> Array:
        return self.call("subtract", _like(pool), pool, built, slots, parent_slots, in_place=True)

    def cutoffs(self, keys: Array, n_drawn: Array, n_features: int) -> Array:
        return self.call("cutoffs", _like(keys), keys, n_drawn, n_features=np.int64(n_features))

    def search(
        self, pool: Array, queries: Array, layout: Layout, rules: Rules, criterion: Criterion
    ) -> Array:
        result = ShapeDtypeStruct((len(queries), criterion.split_width), jnp.int64)
        return self._search("search", result, queries, layout, rules, criterion, pool)

    def searches_rows(self, criterion: Criterion, is_sparse: bool) -> bool:
        return True

    def search_rows(
        self,
        by_row: Matrix,
        by_column: Matrix,
        gradients: Array,
        rows: Array,
        queries: Array,
        layout: Layout,
        rules: Rules,
        criterion: Criterion,
    ) -> Array:
        """`search` of `histogram`, with no histogram in between."""
        result = ShapeDtypeStruct((len(queries), criterion.split_width), jnp.int64)
        sources = gradients, rows, by_row, by_column
        return self._search("search_rows", result, queries, layout, rules, criterion, sources)

    def feature_gains(
        self, pool: Array, queries: Array, layout: Layout, rules: Rules, criterion: Criterion
    ) -> Array:
        result = ShapeDtypeStruct((len(queries), len(layout.features)), jnp.float64)
        return self._search("feature_gains", result, queries, layout, rules, criterion, pool)

    def partition(
        self, rows: Array, by_column: Array, offsets: Array, segments: Array, tests: Array
    ) -> tuple[Array, Array]:
        results = _like(rows), ShapeDtypeStruct((len(segments),), jnp.int32), _like(rows)
        rows, left_counts, _scratch = self.call(
            "partition", results, rows, by_column, offsets, segments, tests, in_place=True
        )
        return rows, left_counts

    def sides_of_splits(self, rows: Array, bins: Matrix, segments: Array, tests: Array) -> Array:
        result = ShapeDtypeStruct(rows.shape, jnp.uint8)
        return self.call("sides_of_splits", result, rows, segments, tests, bins)

    def sides_of_nodes(
        self, reached: Array, bins: Matrix, nodes: Array, sets: Array, set_width: int
    ) -> Array:
        result = ShapeDtypeStruct(reached.shape, jnp.uint8)
        return self.call("sides_of_nodes", result, reached, nodes, sets, bins)

    def add_trees(self, margins: Array, bins: Matrix, trees: Trees, set_width: int) -> Array:
        return self.call("add_trees", _like(margins), margins, trees, bins, in_place=True)

    def sift_trees(self, margins: Array, by_column: Array, trees: Trees) -> Array:
        """As `add_trees`, and quicker for trees of at most `MOST_SIFTED_SPLITS`."""
        return self.call("sift_trees", _like(margins), margins, trees, by_column, in_place=True)

    def add_by_columns(self, margins: Array, by_column: Sparse, tree: Trees) -> Array:
        """As `add_trees`, for one tree, and quicker if it has at most `MOST_SPLITS_BY_COLUMNS`."""
        return self.call("add_by_columns", _like(margins), margins, tree, by_column, in_place=True)

    def add_by_owners(
        self, margins: Array, bins: Matrix, tree: Trees, links: Array, features: Array
    ) -> Array:
        """As `add_trees`, for one tree of one output, where `bins` has only these features."""
        given = margins, tree, links, features, bins
        results = _like(margins), ShapeDtypeStruct(margins.shape[1:], jnp.int32)
        margins, _scratch = self.call("add_by_owners", results, given, in_place=True)
        return margins

    def derivatives(self, margins: Array, target: Array, is_squared: bool) -> tuple[Array, Array]:
        """Of `Squared`, `Logistic` or, with several outputs, `Softmax` with a diagonal Hessian."""
        results = (_like(margins),) * 2
        return self.call("derivatives", results, margins, target, is_squared=is_squared)

    def stack(self, scalars: Any) -> Array:
        return jnp.stack(scalars)

    def _search(
        self,
        name: str,
        result: ShapeDtypeStruct,
        queries: Array,
        layout: Layout,
        rules: Rules,
        criterion: Criterion,
        sources: Any,
    ) -> Array:
        shape = search_shape(criterion)
        return self.call(name, result, queries, layout, jnp.stack(rules), sources, shape=shape)

    def call(
        self, name: str, results: Any, *arrays: Any, in_place: bool = False, **attributes: Any
    ) -> Any:
        target = Target(f"shardfit_{name}", "native", "cpu")
        return target.call(results, arrays, in_place, threads=np.int64(self.threads), **attributes)
