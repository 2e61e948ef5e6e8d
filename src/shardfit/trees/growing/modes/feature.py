"""Each worker holds some features of all rows. Only best splits and a bit for each row travel."""

import jax.numpy as jnp
from jax import Array, lax

from shardfit.parallel.collectives import all_sum, metered_loop, metered_range
from shardfit.trees.growing.modes.mode import Mode
from shardfit.trees.records import FEATURE, LEFT, Trees


class FeatureParallel(Mode):
    def sum_rows(self, local: Array) -> Array:
        return local

    def partition(self, rows: Array, segments: Array, tests: Array) -> tuple[Array, Array]:
        bins = self.held.by_row if self.held.dense_columns is None else self.held.dense_columns
        own_tests, is_own = self._localised(tests)
        sides = self.plan.kernels.sides_of_splits(rows, bins, segments * is_own[:, None], own_tests)
        return self.partition_by_sides(rows, segments, _from_owners(sides))

    def add_tree(self, margins: Array, tree: Trees) -> Array:
        """Walks all rows level by level, as sampling and the last level leave some unplaced."""
        left = tree.nodes[:, LEFT]
        nodes, is_own = self._localised(tree.nodes)
        nodes = nodes.at[:, LEFT].multiply(is_own)
        kernels, set_width = self.plan.kernels, self.plan.criterion.set_width

        def descend(at: Array) -> Array:
            sides = kernels.sides_of_nodes(at, self.held.by_row, nodes, tree.sets, set_width)
            return jnp.where(left[at] > 0, left[at] + _from_owners(sides), at)

        at_root = jnp.zeros(margins.shape[1], jnp.int32)
        if depth := self.plan.fixed_depth:
            leaves = metered_range(depth, lambda _, at: descend(at), at_root)
        else:
            leaves = metered_loop(lambda at: left[at].any(), descend, at_root)
        first_output = tree.spans[0, 2]
        outputs = lax.dynamic_slice_in_dim(margins, first_output, tree.values.shape[1])
        outputs += tree.values[leaves].T
        return lax.dynamic_update_slice_in_dim(margins, outputs, first_output, 0)

    def _localised(self, tests: Array) -> tuple[Array, Array]:
        """Splits or nodes with this worker's own numbers for features; and which ones it holds."""
        features = self.held.built.features
        place = jnp.clip(tests[:, FEATURE] - features[0], 0, len(features) - 1)
        return tests.at[:, FEATURE].set(place), features[place] == tests[:, FEATURE]


def _from_owners(sides: Array) -> Array:
    """Merges all workers' sides as a bitmap. Only a split's owner sets a bit, so a sum will do."""
    eighths = sides.reshape(8, -1)
    bitmap = all_sum(sum((eighths[bit] << bit for bit in range(1, 8)), eighths[0]))
    return (bitmap >> jnp.arange(8, dtype=jnp.uint8)[:, None]).ravel() & 1
