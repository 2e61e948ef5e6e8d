"""Makes a tree in two native calls, for a CPU worker that has no other to talk to.

The tree is the `TreeBuilder`'s, to the bit. With no collective between the steps, threads need not
wait for each other, a histogram is searched while it is cached, and there is little to compile.
"""

from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from shardfit.parallel.collectives import n_workers
from shardfit.trees.growing.plan import Plan
from shardfit.trees.growing.sharding import WorkerData
from shardfit.trees.growing.tree_builder import GrownTree, Made, Recipe, TreeBuilder
from shardfit.trees.kernels.native import NativeKernels, search_shape

_LARGEST_POOL = 1 << 30  # bytes; a node that finds no room in it has its children summed afresh
_USUAL_DEPTH = 32


def tree_builder(
    plan: Plan, data: WorkerData, recipe: Recipe, rounds_randomly: bool = True
) -> TreeBuilder:
    is_native = builds_natively(plan, n_workers(), data.held.dense_columns is not None)
    return (NativeTreeBuilder if is_native else TreeBuilder)(plan, data, recipe, rounds_randomly)


def builds_natively(plan: Plan, workers: int, is_dense: bool) -> bool:
    is_alone = workers == 1 and isinstance(plan.kernels, NativeKernels)
    return is_alone and is_dense and plan.criterion.n_outputs == 1 and plan.method != "rows"


class NativeTreeBuilder(TreeBuilder):
    """For dense bins and one output."""

    def empty_pool(self) -> Array:
        return jnp.zeros(0, jnp.int64)  # the kernel has scratch of its own

    def make(self, gradients: Array, hessians: Array, number: Array, pool: Array) -> Made:
        integers, rows, sample = self._quantise(gradients, hessians, number)
        return Made(self._grow(integers, rows, sample, number), integers[:, 1], pool)

    @property
    def _kernels(self) -> NativeKernels:
        return cast(NativeKernels, self.plan.kernels)

    def _quantise(self, gradients: Array, hessians: Array, number: Array) -> list[Array]:
        """Gives the integers, the drawn rows, and `native/common/records.h`'s `Sample`."""
        train, keys, limits = self.data.train, self.data.row_keys, self.recipe.draw_limits
        results = (
            ShapeDtypeStruct((len(keys), 2), jnp.int32),
            ShapeDtypeStruct(keys.shape, jnp.int32),
            ShapeDtypeStruct((3,), jnp.int64),
        )
        derivatives = gradients, hessians, np.zeros(0) if train.weight is None else train.weight
        draws = train.n_rows, keys, np.zeros(0, np.uint32) if limits is None else limits, number
        return self._kernels.call(
            "quantise", results, derivatives, draws, rounds_randomly=self.rounds_randomly
        )

    def _grow(self, integers: Array, rows: Array, sample: Array, number: Array) -> GrownTree:
        plan, recipe, held = self.plan, self.recipe, self.data.held
        limits = {
            "max_depth": plan.max_depth,
            "max_leaves": plan.max_leaves or 0,
            "by_level": plan.growth == "level",
        }
        results = (
            *jax.eval_shape(partial(GrownTree.room, plan)),
            ShapeDtypeStruct((2, len(rows)), jnp.int32),
            ShapeDtypeStruct((self._n_slots(), plan.kept_bins, 3), jnp.int64),
        )
        *tree, _row_buffers, _pool = self._kernels.call(
            "grow",
            results,
            (integers, rows, sample, number),
            (jnp.stack(recipe.rules), recipe.max_step, recipe.n_drawn, recipe.feature_key),
            recipe.max_depth,
            (held.searched, held.by_row, held.by_column),
            shape=search_shape(plan.criterion),
            limits={name: np.int64(limit) for name, limit in limits.items()},
        )
        return GrownTree(*tree)

    def _n_slots(self) -> int:
        """A histogram for each node that may wait, and a few for each thread to work in."""
        plan, threads = self.plan, self._kernels.threads
        waiting = plan.max_leaves or threads * min(plan.max_depth, _USUAL_DEPTH)
        return max(min(waiting + 4 * threads, _LARGEST_POOL // (24 * plan.kept_bins)), 2)
