"""The workers' sums in JAX, for GPUs, and the collectives that pool them on any device.

Blocks travel in their own precision, but every product is float64, which no GPU rounds to TF32.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from shardfit.parallel.collectives import all_sum
from shardfit.parallel.sharing import of_every_worker
from shardfit.parallel.workers import Workers, first_copy, padded_size
from shardfit.pca.matrix import Block, Matrix, block_rows, dense
from shardfit.pca.moments import Moments

Step = Callable[[Any, Any, Any], Any]


def own_shares(workers: Workers, matrix: Matrix) -> list[slice]:
    """The run of rows of each worker in this process."""
    cuts = [matrix.n_rows * rank // len(workers) for rank in range(len(workers) + 1)]
    return [slice(cuts[rank], cuts[rank + 1]) for rank in workers.ranks]


def fold(workers: Workers, matrix: Matrix, step: Step, start: Any, shared: Any = ()) -> Any:
    """Each worker's result of `step` over its blocks, still on the devices."""
    size = min(block_rows(matrix.width), padded_size(-(-matrix.n_rows // len(workers))))
    state, shared = workers.place([start] * len(workers.ranks)), jax.device_put(shared)
    streams = [matrix.blocks(share, size) for share in own_shares(workers, matrix)]
    while True:  # every process runs the same programs, even once it has no more rows
        blocks = [next(stream, None) for stream in streams]
        if not (kinds := of_every_worker([x.dtype.str for x in blocks if x is not None])):
            return state
        shape, kind = (size, matrix.width), np.result_type(np.float32, *kinds)
        placed = workers.place([_padded(block, shape, kind) for block in blocks])
        jax.block_until_ready(state)  # or blocks would pile up, if they come faster than they go
        state = _program(workers, step)(state, placed, shared)


def pooled(workers: Workers, pool: Step, placed: Any) -> Any:
    return first_copy(_program(workers, pool)(placed, (), ()))


def add_moments(total: Moments, block: tuple[Array, Array], _: Any) -> Moments:
    rows, count = block
    gaps = _centred(block, rows[0].astype(jnp.float64))  # a constant column becomes exactly 0
    mean = rows[0] + gaps.sum(axis=0) / jnp.maximum(count, 1)
    centred = _centred(block, mean)
    own = Moments(count, mean, _times(centred.T, centred))
    return jax.tree.map(lambda new, old: jnp.where(count > 0, new, old), total.merged(own), total)


def add_product(total: Array, block: tuple[Array, Array], shared: tuple[Array, Array]) -> Array:
    mean, vectors = shared
    centred = _centred(block, mean)
    return total + _times(centred.T, _times(centred, vectors))


def pool_moments(own: Moments, *_: Any) -> Moments:
    n_rows = all_sum(own.n_rows)
    mean = all_sum(own.mean * (own.n_rows / n_rows))
    return Moments(n_rows, mean, all_sum(own.about(mean)))


def pool_sums(own: Array, *_: Any) -> Array:
    return all_sum(own)


@lru_cache(maxsize=32)
def _program(workers: Workers, step: Step) -> Step:
    return workers.program(step, compiles_quickly=False)  # as on a cluster, so it rounds alike


def _padded(block: Block | None, shape: tuple[int, int], kind: Any) -> tuple[Any, np.float64]:
    if block is not None and block.shape == shape:
        return np.asarray(dense(block), kind), np.float64(shape[0])
    rows, count = np.zeros(shape, kind), 0 if block is None else block.shape[0]
    if count:
        rows[:count] = dense(block)
    return rows, np.float64(count)


def _centred(block: tuple[Array, Array], centre: Array) -> Array:
    rows, count = block
    return jnp.where(jnp.arange(len(rows))[:, None] < count, rows - centre, 0)


def _times(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision="highest")
