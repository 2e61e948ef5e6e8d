"""The program that each worker runs: some rounds of boosting, with no return to the host."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from shardfit.trees.dealing import Share, WorkerData
from shardfit.trees.grower import Grower, Growth, TreeShape
from shardfit.trees.kernels import Kernels
from shardfit.trees.numerics import as_float, global_sum, power_of_two, sealed
from shardfit.trees.objectives import Objective
from shardfit.trees.quantise import Units, quantise
from shardfit.trees.records import GAIN, GRADIENT, HESSIAN, ROWS, SET, Layout, Rules, Trees


class Request(NamedTuple):
    """What can change with no new compilation."""

    layout: Layout
    rules: Rules
    learning_rate: Array
    first_round: Array
    n_rounds: Array


class GrownTree(NamedTuple):
    """A tree with room for the largest, its nodes in the order in which they were made."""

    n_nodes: Array
    nodes: Array  # (max nodes, 6) int32
    sets: Array  # (any,) int32
    values: Array  # (max nodes, 1) float64
    statistics: Array  # (max nodes, 3) float64: gain, sum of Hessians, rows


class Rounds(NamedTuple):
    trees: GrownTree  # with leading axes (rounds, outputs)
    loss_sums: dict[str, Array]  # (rounds,) for each watched set


Margins = dict[str, Array]  # (outputs, capacity) for each set


class _Carry(NamedTuple):
    margins: Margins
    pool: Array
    rounds: Rounds


@dataclass(frozen=True)
class Booster:
    objective: Objective
    shape: TreeShape
    kernels: Kernels
    watched: tuple[str, ...]  # the sets whose loss is taken each round
    max_rounds: int  # in one call

    def __call__(
        self, margins: Margins, data: WorkerData, request: Request
    ) -> tuple[Margins, Rounds]:
        start = _Carry(margins, self.shape.empty_pool(), self._no_rounds(len(margins["train"])))
        run_round = partial(self._run_round, data, request)
        end = lax.fori_loop(jnp.int32(0), request.n_rounds, run_round, start)
        return end.margins, end.rounds

    def _run_round(self, data: WorkerData, request: Request, index: Array, carry: _Carry) -> _Carry:
        train = data.sets["train"]
        gradients, hessians = self.objective.derivatives(carry.margins["train"], train.target)
        n_outputs = len(gradients)

        def add_tree(output: Array, carry: _Carry) -> _Carry:
            packed, units = quantise(
                train.weigh(gradients[output]),
                train.weigh(hessians[output]),
                data.row_keys,
                tree_number=(request.first_round + index) * n_outputs + output,
            )
            tree, pool = self._grow(packed, units, data, request, carry.pool)
            margins = {
                name: self._add(tree, output, carry.margins[name], share)
                for name, share in data.sets.items()
            }
            trees = jax.tree.map(
                lambda room, part: room.at[index, output].set(part), carry.rounds.trees, tree
            )
            return _Carry(margins, pool, carry.rounds._replace(trees=trees))

        if n_outputs == 1:  # with no loop between them, XLA fuses derivatives and rounding
            carry = add_tree(jnp.int32(0), carry)
        else:
            carry = lax.fori_loop(jnp.int32(0), jnp.int32(n_outputs), add_tree, carry)
        loss_sums = {
            name: sums.at[index].set(self._loss_sum(carry.margins[name], data.sets[name]))
            for name, sums in carry.rounds.loss_sums.items()
        }
        return carry._replace(rounds=carry.rounds._replace(loss_sums=loss_sums))

    def _grow(
        self, gradients: Array, units: Units, data: WorkerData, request: Request, pool: Array
    ) -> tuple[GrownTree, Array]:
        per_unit = power_of_two(-units.hessian_exponent)
        rules = request.rules._replace(
            l2=request.rules.l2 * per_unit,
            min_child_weight=request.rules.min_child_weight * per_unit,
            category_smoothing=request.rules.category_smoothing * per_unit,
        )
        train = data.sets["train"]
        grower = Grower(
            self.shape,
            self.kernels,
            request.layout,
            rules,
            train.bins,
            data.columns,
            train.n_rows,
            gradients,
        )
        growth, pool = grower.grow(pool)
        return _finish(growth, units, rules.l2, request.learning_rate), pool

    def _add(self, tree: GrownTree, output: Array, margins: Array, share: Share) -> Array:
        span = jnp.stack([jnp.int32(0), tree.n_nodes, output])
        trees = Trees(span[None], tree.nodes, tree.sets, tree.values)
        return self.kernels.add_trees(margins, share.bins, trees, self.shape.set_width)

    def _loss_sum(self, margins: Array, share: Share) -> Array:
        losses = share.weigh(self.objective.losses(margins, share.target))
        return global_sum(losses, share.n_global_rows)

    def _no_rounds(self, n_outputs: int) -> Rounds:
        def room(*shape: int, dtype: type = jnp.float64) -> Array:
            return jnp.zeros((self.max_rounds, n_outputs, *shape), dtype)

        n_nodes = 2 * self.shape.max_splits + 1
        trees = GrownTree(
            n_nodes=room(dtype=jnp.int32),
            nodes=room(n_nodes, 6, dtype=jnp.int32),
            sets=room(max(self.shape.max_splits * self.shape.set_width, 1), dtype=jnp.int32),
            values=room(n_nodes, 1),
            statistics=room(n_nodes, 3),
        )
        return Rounds(trees, {name: jnp.zeros(self.max_rounds) for name in self.watched})


def _finish(growth: Growth, units: Units, l2: Array, learning_rate: Array) -> GrownTree:
    """Turns a list of splits into nodes, and integer sums into leaf values."""
    splits, max_splits = growth.splits, len(growth.splits)
    n_nodes = 2 * max_splits + 1
    numbers = jnp.arange(max_splits, dtype=jnp.int32)
    divided = jnp.where(numbers < growth.n_splits, growth.split_nodes, n_nodes)
    split_of = jnp.full(n_nodes, -1, jnp.int32).at[divided].set(numbers, mode="drop")
    is_split = split_of[:, None] >= 0
    tests = jnp.where(is_split, splits[split_of, : GAIN + 1], 0)
    sets = splits[:, SET:].astype(jnp.int32)
    links = jnp.where(is_split, jnp.stack([split_of * sets.shape[1], 2 * split_of + 1], axis=1), 0)

    child_sums = splits[:, GAIN + 1 : SET].reshape(-1, 3)
    sums = jnp.concatenate([growth.root_sums[None], child_sums]).astype(jnp.float64)
    step_unit = power_of_two(units.gradient_exponent - units.hessian_exponent)
    steps = sealed(-sums[:, GRADIENT] / (sums[:, HESSIAN] + l2)) * step_unit
    gains = as_float(tests[:, GAIN]) * step_unit * power_of_two(units.gradient_exponent)
    hessians = sums[:, HESSIAN] * power_of_two(units.hessian_exponent)
    return GrownTree(
        n_nodes=2 * growth.n_splits + 1,
        nodes=jnp.concatenate([tests[:, :GAIN].astype(jnp.int32), links], axis=1),
        sets=sets.ravel() if sets.size else jnp.zeros(1, jnp.int32),
        values=sealed(steps * learning_rate)[:, None],
        statistics=jnp.stack([gains, hessians, sums[:, ROWS]], axis=1),
    )
