"""Boosting with nothing to compile, where every step of a round has a C++ kernel.

It gives `Booster`'s trees and metrics, to the bit. A worker is then just a thread.
"""

import math
from dataclasses import replace
from typing import Any, cast

import jax
import numpy as np

from shardfit.trees.growing.native_builder import NativeTreeBuilder, pool_shape
from shardfit.trees.growing.plan import Plan
from shardfit.trees.growing.sharding import Labels, WorkerData
from shardfit.trees.growing.tree_builder import GrownTree, Recipe
from shardfit.trees.kernels.native import NativeKernels
from shardfit.trees.kernels.replay import Recorder, replay
from shardfit.trees.records import Trees
from shardfit.trees.training.boosting import NATIVE_OBJECTIVES, Booster, Margins, Request
from shardfit.trees.training.objectives import Objective, Squared
from shardfit.trees.training.session import RoundResults, Session

_LEAST_BUSY = 0.8  # of the branches' time; threads that share one tree are about as busy
_MOST_POOL_BYTES = 1 << 28  # of all branches, as each has histograms of its own


def boosts_natively(plan: Plan, objective: Objective, metrics: set[str]) -> bool:
    """Margins change in place, so a tree that outgrew its room could not be grown again."""
    is_plain = plan.is_native and not (plan.has_wide_range or plan.may_outgrow_room)
    return is_plain and objective in NATIVE_OBJECTIVES and metrics <= {objective.metric}


def trees_at_once(plan: Plan, n_outputs: int, threads: int) -> int:
    """Threads gain more by a class's tree each than by sharing one, if the classes go round."""
    if plan.n_workers > 1:
        return 1

    def suits(count: int) -> bool:
        busy = n_outputs / (count * math.ceil(n_outputs / count))
        pool_bytes = 8 * count * math.prod(pool_shape(plan, threads // count))
        return threads % count == 0 and busy >= _LEAST_BUSY and pool_bytes <= _MOST_POOL_BYTES

    return max(filter(suits, range(2, threads + 1)), default=1)


class NativeSession(Session):
    """From call to call, only a request's rounds and learning rate may change."""

    _boosters: list["_NativeBooster"] | None = None

    def _padded(self, n_rows: int) -> int:
        return max(-(-n_rows // 64), 1) * 64  # there is no program to share with other tables

    def _place(self, pieces: list[Any]) -> Any:
        return pieces

    def _run(self, request: Request) -> tuple[Any, RoundResults]:
        if not self._boosters:
            program = self._program(self._plan, self._max_rounds)
            own = zip(self.state, self._data, strict=True)
            self._boosters = [_NativeBooster(program, *parts, request) for parts in own]
        for booster in self._boosters:
            booster.start(request)
        replay([booster.kernels for booster in self._boosters], int(request.n_rounds))
        return self.state, self._boosters[0].results


class _NativeBooster:
    """Records one worker's round."""

    def __init__(
        self, program: Booster, margins: Margins, data: WorkerData, request: Request
    ) -> None:
        self.kernels = Recorder(cast(NativeKernels, program.plan.kernels).threads)
        self._plan = replace(program.plan, kernels=self.kernels)
        self._margins, self._data = margins, data
        self._is_squared = request.objective == Squared()
        self._n_outputs = len(margins["train"])

        # For each output, its next tree's number in the model, and its line among the results.
        self._numbers, self._lines = np.zeros((2, self._n_outputs), np.int32)
        self._rate = np.zeros(())
        room = GrownTree.shapes(self._plan, program.max_rounds * self._n_outputs)
        self._trees = jax.tree.map(lambda part: np.zeros(part.shape, part.dtype), room)
        self._metrics = np.zeros((len(program.watched), program.max_rounds))
        self._counts = np.zeros((len(program.watched), 1), np.int32)  # of each metric

        derivatives = self.kernels.derivatives(
            margins["train"], data.train.target, self._is_squared
        )
        at_once = trees_at_once(self._plan, self._n_outputs, self.kernels.threads)
        branches = self.kernels.branches(at_once)
        for output, (gradients, hessians) in enumerate(zip(*derivatives, strict=True)):
            self._add_tree(branches[output % at_once], request.recipe, gradients, hessians, output)
        for at, (name, _) in enumerate(program.watched):
            metric = self._measure(name, spare=derivatives[0][0])
            self.kernels.append(metric, self._counts[at], self._metrics[at])

    def start(self, request: Request) -> None:
        self._lines[...] = np.arange(self._n_outputs)
        self._numbers[...] = self._lines + request.first_round * self._n_outputs
        self._rate[...], self._counts[...] = request.learning_rate, 0

    @property
    def results(self) -> RoundResults:
        """They hold until the next replay."""
        return RoundResults(self._trees, cast(Any, self._metrics.T), cast(Any, 0))

    def _add_tree(
        self, kernels: Recorder, recipe: Recipe, gradients: Any, hessians: Any, output: int
    ) -> None:
        builder = NativeTreeBuilder(replace(self._plan, kernels=kernels), self._data, recipe)
        number, step = cast(Any, self._numbers[output, ...]), np.int64(self._n_outputs)
        # Once the derivatives are rounded, their memory is free.
        room = gradients.view(np.int32).reshape(-1, 2), hessians.view(np.int32).reshape(2, -1)
        tree, _ = builder.grow(gradients, hessians, number, *room)
        span: Any = np.zeros((1, 3), np.int32)
        kernels.call(
            "shrink", (tree.values, span, number), tree.n_nodes, self._rate, n_outputs=step
        )
        kernels.append(tree, self._lines[output, ...], self._trees, self._n_outputs)

        ready = Trees(span, tree.nodes, tree.sets, tree.values)
        # A kernel may rewrite all the margins that it is given, and other outputs' are in use.
        margins = {name: own[output : output + 1] for name, own in self._margins.items()}
        builder.mode.add_tree(margins["train"], ready)
        for name, (_, bins) in self._data.measured.items():
            kernels.add_trees(margins[name], bins, ready, self._plan.criterion.set_width)

    def _measure(self, name: str, spare: Any) -> Any:
        """`spare` has a number for each training row, and nothing reads it any more."""
        data, is_train = self._data, name == "train"
        labels: Labels = data.train if is_train else data.measured[name][0]
        weights = np.zeros(0) if labels.weight is None else labels.weight
        results = np.zeros(()), spare if is_train else np.zeros(len(labels.target))
        given = self._margins[name], labels._replace(weight=cast(Any, weights)), data.held.links
        has_every_row = is_train and self._plan.mode == "feature"
        return self.kernels.call(
            "measure", results, given, is_squared=self._is_squared, has_every_row=has_every_row
        )[0]
