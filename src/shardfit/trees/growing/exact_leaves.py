"""Sums a tree's leaves anew, for a target or weights of a very wide range.

The search rounds every gradient on one scale, that of the largest. Here each leaf has its own.
"""

import jax.numpy as jnp
from jax import Array

from shardfit.parallel.collectives import all_max
from shardfit.trees.growing.monotone import kept_in_order
from shardfit.trees.growing.tree_builder import GrownTree, Made, TreeBuilder
from shardfit.trees.kernels.criteria import Form
from shardfit.trees.kernels.numerics import exponent_above, power_of_two
from shardfit.trees.kernels.sampling import row_draws, row_noise
from shardfit.trees.records import GRADIENT_BITS


def leaf_of_rows(builder: TreeBuilder, tree: GrownTree) -> Array:
    """(capacity,) the node at which each training row ends."""
    numbers = jnp.arange(len(tree.nodes), dtype=jnp.float64)[:, None]
    numbered = tree._replace(values=jnp.broadcast_to(numbers, tree.values.shape))
    zeros = jnp.zeros((tree.values.shape[1], len(builder.data.train.target)))
    return builder.mode.add_tree(zeros, numbered.ready())[0].astype(jnp.int32)


def with_exact_leaves(
    builder: TreeBuilder, made: Made, gradients: Array, hessians: Array, number: Array
) -> Made:
    """Takes what `builder.make` took. It changes nothing unless the plan asks for it."""
    plan, recipe, train = builder.plan, builder.recipe, builder.data.train
    if not plan.has_wide_range or plan.criterion.form == Form.FULL:
        return made
    counts = (made.weights > 0).astype(jnp.int32)
    if recipe.draw_limits is not None:
        counts *= jnp.maximum(
            row_draws(row_noise(builder.data.row_keys, number), recipe.draw_limits), 1
        )
    leaves = leaf_of_rows(builder, made.tree)
    gradient, hessian = (
        _sums(builder, (train.weigh(part) * counts).T, leaves, len(made.tree.nodes))
        for part in (gradients, hessians)
    )
    shrunk = jnp.sign(gradient) * jnp.maximum(jnp.abs(gradient) - recipe.rules.l1, 0)
    steps = jnp.where(hessian > 0, -shrunk / (hessian + recipe.rules.l2), made.tree.values)
    if plan.is_monotone:
        steps = kept_in_order(steps[:, 0], made.tree.nodes, recipe.kinds)[:, None]
    values = jnp.clip(steps, -recipe.max_step, recipe.max_step)
    return made._replace(tree=made.tree._replace(values=values))


def _sums(builder: TreeBuilder, terms: Array, leaves: Array, n_nodes: int) -> Array:
    """(nodes, entries), through two integers for each term, so that their order cannot matter."""
    shape = n_nodes, terms.shape[1]
    exponents = exponent_above(all_max(jnp.zeros(shape).at[leaves].max(jnp.abs(terms))))
    scaled = terms * power_of_two(GRADIENT_BITS - exponents)[leaves]
    high = jnp.round(scaled)
    parts = jnp.stack([high, jnp.round((scaled - high) * 2.0**GRADIENT_BITS)], axis=-1)
    sums = jnp.zeros((*shape, 2), jnp.int64).at[leaves].add(parts.astype(jnp.int64))
    sums = builder.mode.sum_rows(sums).astype(jnp.float64)
    return (sums[..., 0] + sums[..., 1] * 2.0**-GRADIENT_BITS) * power_of_two(
        exponents - GRADIENT_BITS
    )
