"""The loops over rows and bins. Each has a plain JAX version and a native twin, equal to the bit.

`shardfit.trees.records` describes the arrays. In a batch of nodes, an empty segment or a slot of
-1 marks a place that is not in use. A matrix is by row, unless its name says otherwise.
"""

import logging
from collections.abc import Sequence
from typing import Any, Protocol

from jax import Array

from shardfit.errors import InputError
from shardfit.native import library_path, use_native
from shardfit.parallel import peers
from shardfit.trees.kernels.criteria import Criterion
from shardfit.trees.kernels.cuda import CudaKernels
from shardfit.trees.kernels.cuda_check import fault_of
from shardfit.trees.kernels.native import NativeKernels
from shardfit.trees.kernels.plain import PlainKernels
from shardfit.trees.records import Layout, Matrix, Rules, Trees

log = logging.getLogger(__name__)


class Kernels(Protocol):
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

    def subtract(self, pool: Array, built: Array, slots: Array, parent_slots: Array) -> Array:
        """Stores built histograms in `slots`, and leaves their siblings' in `parent_slots`."""

    def cutoffs(self, keys: Array, n_drawn: Array, n_features: int) -> Array:
        """The `n_drawn`th lowest ticket under each key, or 0 for a key of -1."""

    def search(
        self, pool: Array, queries: Array, layout: Layout, rules: Rules, criterion: Criterion
    ) -> Array:
        """Each query's best split. In a feature, ties go to the lower bin, then missing right."""

    def searches_rows(self, criterion: Criterion, is_sparse: bool) -> bool:
        """Whether these are `RowKernels` for such a fit."""

    def feature_gains(
        self, pool: Array, queries: Array, layout: Layout, rules: Rules, criterion: Criterion
    ) -> Array:
        """(queries, features): the best gain of each feature that is drawn, or 0."""

    def partition(
        self, rows: Array, by_column: Array, offsets: Array, segments: Array, tests: Array
    ) -> tuple[Array, Array]:
        """Moves each segment's left rows to its front, in order, and counts them."""

    def sides_of_splits(self, rows: Array, bins: Matrix, segments: Array, tests: Array) -> Array:
        """A byte for each row: 1 if it is in a segment and goes right. Dense bins are by column."""

    def sides_of_nodes(
        self, reached: Array, bins: Matrix, nodes: Array, sets: Array, set_width: int
    ) -> Array:
        """A byte for each row: 1 if the node that it has reached sends it right."""

    def add_trees(self, margins: Array, bins: Matrix, trees: Trees, set_width: int) -> Array:
        """Adds each tree's leaves to the (outputs, rows) margins, first tree first."""


class RowKernels(Kernels, Protocol):
    def search_rows(
        self,
        bins: Matrix,
        gradients: Array,
        rows: Array,
        queries: Array,
        layout: Layout,
        rules: Rules,
        criterion: Criterion,
    ) -> Array:
        """`search` of `histogram`, with no histogram in between. Sparse bins are by column."""


def choose_kernels(choice: str, platform: str, threads: int) -> Kernels:
    return NativeKernels(threads) if use_native(choice, platform) else PlainKernels()


def choose_gpu_kernels(choice: str, own_devices: Sequence[Any]) -> PlainKernels:
    """On a cluster, every process calls this, and all take the same kernels."""
    if choice == "plain":
        return PlainKernels()
    faults = peers.gather(_first_fault(own_devices))
    if not any(faults):
        return CudaKernels()
    rank, fault = next((rank, fault) for rank, fault in enumerate(faults) if fault)
    fault = f"on worker {rank}, {fault}" if len(faults) > 1 else fault
    if choice == "native":
        raise InputError(f"kernels is 'native', but {fault}")
    log.warning("Taking the plain kernels, which are far slower, because %s", fault)
    return PlainKernels()


def _first_fault(devices: Sequence[Any]) -> str | None:
    if library_path(CudaKernels.library) is None:
        return (
            "shardfit was installed without its CUDA kernels. "
            "Put nvcc on the PATH and reinstall shardfit to get them."
        )
    return next(filter(None, (fault_of(CudaKernels(), device) for device in devices)), None)
