"""The loops over rows and bins. Each has a plain JAX version and a native twin, equal to the bit.

`shardfit.trees.records` describes the arrays. In a batch of nodes, an empty segment or a slot of
-1 marks a place that is not in use.
"""

from typing import Protocol

from jax import Array

from shardfit.native import use_native
from shardfit.trees.kernels.native import NativeKernels
from shardfit.trees.kernels.plain import PlainKernels
from shardfit.trees.records import Layout, Rules, Trees


class Kernels(Protocol):
    def histogram(
        self, bins: Array, layout: Layout, gradients: Array, rows: Array, segments: Array, size: int
    ) -> Array:
        """A histogram of `size` bins for each segment of `rows`. `bins` is (rows, features)."""

    def subtract(self, pool: Array, built: Array, slots: Array, parent_slots: Array) -> Array:
        """Stores built histograms in `slots`, and leaves their siblings' in `parent_slots`."""

    def search(
        self, pool: Array, slots: Array, layout: Layout, rules: Rules, set_width: int
    ) -> Array:
        """The best split for each slot. Ties go to the lower feature, bin, then missing right."""

    def partition(
        self, rows: Array, columns: Array, layout: Layout, segments: Array, splits: Array
    ) -> tuple[Array, Array]:
        """Moves each segment's left rows to its front, in order, and counts them.

        `columns` is (features, rows), because a split reads one feature of many rows.
        """

    def add_trees(self, margins: Array, bins: Array, trees: Trees, set_width: int) -> Array:
        """Adds each tree's leaves to the (outputs, rows) margins, first tree first."""


def choose_kernels(choice: str, platform: str, threads: int) -> Kernels:
    return NativeKernels(threads) if use_native(choice, platform) else PlainKernels()
