"""The parts of the plain kernels that read a sparse matrix of rows."""

import jax.numpy as jnp
from jax import Array, lax

from shardfit.trees.kernels.plain_search import running_sums
from shardfit.trees.records import Sparse


def histogram(
    matrix: Sparse, offsets: Array, sums: Array, node_of_row: Array, empty: Array
) -> Array:
    """Adds the stored cells, then gives each feature's zero bin the rest of its node."""
    n_cells = len(matrix.bins)
    row = jnp.cumsum(jnp.zeros(n_cells, jnp.int32).at[matrix.starts[1:]].add(1, mode="drop"))
    node = node_of_row.at[row].get(mode="fill", fill_value=len(empty))
    stored = empty.at[node, offsets[matrix.indices] + matrix.bins].add(sums[row], mode="drop")

    totals = empty[:, 0].at[node_of_row].add(sums, mode="drop")
    by_feature = jnp.diff(running_sums(stored.swapaxes(0, 1))[offsets], axis=0).swapaxes(0, 1)
    return stored.at[:, offsets[:-1] + matrix.zero_bins].add(totals[:, None] - by_feature)


def bin_of_each_row(matrix: Sparse, features: Array) -> Array:
    """A binary search in every row at once."""

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) // 2
        is_before = (low < high) & (matrix.indices[middle] < features)
        return jnp.where(is_before, middle + 1, low), jnp.where(is_before, high, middle)

    ends = matrix.starts[1:]
    at, _ = lax.fori_loop(0, len(matrix.zero_bins).bit_length(), halve, (matrix.starts[:-1], ends))
    is_stored = (at < ends) & (matrix.indices[at] == features)
    return jnp.where(is_stored, matrix.bins[at], matrix.zero_bins[features])
