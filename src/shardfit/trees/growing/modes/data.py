"""Each worker holds some rows. It gets the sums of its own share of the features to search."""

from jax import Array

from shardfit.parallel.collectives import all_sum, reduce_scatter
from shardfit.trees.growing.modes.mode import Mode
from shardfit.trees.kernels.native import MOST_SIFTED_SPLITS, NativeKernels
from shardfit.trees.records import Trees


class DataParallel(Mode):
    def sum_rows(self, local: Array) -> Array:
        return all_sum(local)

    def keep(self, histograms: Array) -> Array:
        return reduce_scatter(histograms, axis=1)

    def partition(self, rows: Array, segments: Array, tests: Array) -> tuple[Array, Array]:
        kernels, held = self.plan.kernels, self.held
        if held.dense_columns is None:
            sides = kernels.sides_of_splits(rows, held.by_row, segments, tests)
            return self.partition_by_sides(rows, segments, sides)
        return kernels.partition(rows, held.dense_columns, held.built.offsets, segments, tests)

    def add_tree(self, margins: Array, tree: Trees) -> Array:
        kernels, columns = self.plan.kernels, self.held.dense_columns
        is_small = self.plan.max_splits <= MOST_SIFTED_SPLITS
        if isinstance(kernels, NativeKernels) and columns is not None and is_small:
            return kernels.sift_trees(margins, columns, tree)
        return kernels.add_trees(margins, self.held.by_row, tree, self.plan.criterion.set_width)
