"""Makes a tree of one output in two native calls, on CPU workers.

The tree is the `TreeBuilder`'s, to the bit. A histogram is searched while it is cached, workers
send each other only what is filled, and there is little to compile.
"""

from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from shardfit.trees.growing.plan import Plan
from shardfit.trees.growing.sharding import WorkerData
from shardfit.trees.growing.tree_builder import GrownTree, Made, Recipe, TreeBuilder
from shardfit.trees.kernels import Kernels
from shardfit.trees.kernels.criteria import Criterion
from shardfit.trees.kernels.native import NativeKernels, search_shape

_LARGEST_POOL = 1 << 30  # bytes; a node that finds no room in it has its children summed afresh
_USUAL_DEPTH = 32


def tree_builder(
    plan: Plan, data: WorkerData, recipe: Recipe, rounds_randomly: bool = True
) -> TreeBuilder:
    kind = NativeTreeBuilder if plan.is_native else TreeBuilder
    return kind(plan, data, recipe, rounds_randomly)


def builds_natively(kernels: Kernels, criterion: Criterion) -> bool:
    return isinstance(kernels, NativeKernels) and criterion.n_outputs == 1


def pool_shape(plan: Plan, at_once: int) -> tuple[int, int, int]:
    """A histogram for each node that may wait, and a few for each that is being expanded."""
    n_bins = 0 if plan.keeps_lists else plan.kept_bins
    waiting = plan.max_leaves or at_once * min(plan.max_depth, _USUAL_DEPTH)
    return max(min(waiting + 4 * at_once, _LARGEST_POOL // max(24 * n_bins, 1)), 2), n_bins, 3


class NativeTreeBuilder(TreeBuilder):
    def empty_pool(self) -> Array:
        return jnp.zeros(0, jnp.int64)  # the kernel has scratch of its own

    def make(self, gradients: Array, hessians: Array, number: Array, pool: Array) -> Made:
        n_rows = len(self.data.row_keys)
        room = ShapeDtypeStruct((n_rows, 2), jnp.int32), ShapeDtypeStruct((2, n_rows), jnp.int32)
        tree, integers = self.grow(gradients, hessians, number, *room)
        return Made(tree, integers[:, 1], pool)

    def grow(
        self, gradients: Array, hessians: Array, number: Array, integers: Any, row_buffers: Any
    ) -> tuple[GrownTree, Array]:
        """Also gives the rounded derivatives. The last two are shapes or, to record, arrays."""
        integers, rows, sample = self._quantise(gradients, hessians, number, integers)
        return self._grow(integers, rows, sample, number, row_buffers), integers

    @property
    def _kernels(self) -> NativeKernels:
        return cast(NativeKernels, self.plan.kernels)

    def _quantise(
        self, gradients: Array, hessians: Array, number: Array, integers: Any
    ) -> list[Array]:
        """Gives the integers, the drawn rows, and `native/common/records.h`'s `Sample`."""
        train, keys, limits = self.data.train, self.data.row_keys, self.recipe.draw_limits
        results = integers, ShapeDtypeStruct(keys.shape, np.int32), ShapeDtypeStruct((6,), np.int64)
        derivatives = gradients, hessians, np.zeros(0) if train.weight is None else train.weight
        draws = train.n_rows, keys, np.zeros(0, np.uint32) if limits is None else limits, number
        has_every_row = self.plan.mode == "feature"
        links = np.int64(0) if has_every_row else self.data.held.links
        return self._kernels.call(
            "quantise", results, derivatives, draws, links, rounds_randomly=self.rounds_randomly
        )

    def _grow(
        self, integers: Array, rows: Array, sample: Array, number: Array, row_buffers: Any
    ) -> GrownTree:
        plan, recipe, held = self.plan, self.recipe, self.data.held
        limits = {
            "max_depth": plan.max_depth,
            "max_leaves": plan.max_leaves or 0,
            "by_level": plan.growth == "level",
        }
        at_once = self._kernels.threads if plan.n_workers == 1 else plan.batch
        pool = pool_shape(plan, at_once)
        sharing = {
            "n_slots": pool[0],
            "batch": at_once,
            "by_feature": plan.mode == "feature",
            "top_k": plan.top_k if plan.top_k < plan.n_features else 0,  # no vote if all would win
        }
        results = *GrownTree.shapes(plan), row_buffers, ShapeDtypeStruct(pool, jnp.int64)
        *tree, _row_buffers, _pool = self._kernels.call(
            "grow",
            results,
            (integers, rows, sample, number),
            (
                self._kernels.stack(recipe.rules),
                recipe.max_step,
                recipe.n_drawn,
                recipe.feature_key,
            ),
            (recipe.max_depth, recipe.kinds, self.data.held.links),
            (held.searched, held.by_row, held.by_column),
            shape=search_shape(plan.criterion),
            limits={name: np.int64(limit) for name, limit in limits.items()},
            sharing={name: np.int64(value) for name, value in sharing.items()},
        )
        return GrownTree(*tree)
