"""The program that each worker runs for a random forest: some trees, each on its own sample."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from shardfit.parallel.collectives import metered, metered_range
from shardfit.trees.growing.exact_leaves import with_exact_leaves
from shardfit.trees.growing.native_builder import tree_builder
from shardfit.trees.growing.plan import Plan
from shardfit.trees.growing.sharding import WorkerData
from shardfit.trees.growing.tree_builder import GrownTree, Recipe
from shardfit.trees.training.session import RoundResults


class Request(NamedTuple):
    recipe: Recipe
    centre: Array  # taken off a regression's target, so that rounding spends no bits on it
    first_round: Array | int = 0  # the session sets these two; a round is one tree
    n_rounds: Array | int = 0


class OutOfBag(NamedTuple):
    """For each row, the trees that did not draw it."""

    sums: Array  # (outputs, capacity) of their leaves
    counts: Array  # (capacity,) int32


@dataclass(frozen=True)
class Averager:
    plan: Plan
    max_rounds: int  # in one call

    def __call__(
        self, out_of_bag: OutOfBag, data: WorkerData, request: Request
    ) -> tuple[OutOfBag, RoundResults]:
        # Without noise, equal targets round alike, so a pure node has no gain.
        builder = tree_builder(self.plan, data, request.recipe, rounds_randomly=False)
        target, n_outputs = data.train.target[None], self.plan.criterion.n_outputs
        if n_outputs > 1:
            target = (target == jnp.arange(n_outputs)[:, None]).astype(jnp.float64)
        # The squared loss at the centre: Newton's step from there is the mean.
        gradients, hessians = request.centre - target, jnp.ones_like(target[:1])

        Carry = tuple[OutOfBag, Array, GrownTree]

        def add_tree(index: Array, carry: Carry) -> Carry:
            (sums, counts), pool, trees = carry
            number = request.first_round + index
            made = builder.make(gradients, hessians, number, pool)
            made = with_exact_leaves(builder, made, gradients, hessians, number)
            if request.recipe.draw_limits is not None:
                is_out = made.weights == 0
                sums = jnp.where(is_out, builder.mode.add_tree(sums, made.tree.ready()), sums)
                counts += is_out
            return OutOfBag(sums, counts), made.pool, trees.holding(made.tree, index)

        start = out_of_bag, builder.empty_pool(), GrownTree.room(self.plan, self.max_rounds)
        with metered() as meter:
            out_of_bag, _, trees = metered_range(request.n_rounds, add_tree, start)
        return out_of_bag, RoundResults(
            trees, jnp.zeros((self.max_rounds, 0)), jnp.int64(meter.sent)
        )
