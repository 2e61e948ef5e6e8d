"""Times each tree kernel at each level of a balanced tree, the CUDA one beside the plain one.

A time includes its launch and the wait for it, which `empty_call_ms` shows.
"""

import statistics
import time
from argparse import Namespace
from collections import defaultdict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gpu_trees import Figures

from shardfit.parallel.workers import engine_settings
from shardfit.trees.kernels.criteria import Criterion
from shardfit.trees.kernels.cuda import CudaKernels
from shardfit.trees.kernels.plain import PlainKernels
from shardfit.trees.records import SET, Layout, Rules, Trees

N_FEATURES, N_BINS, DEPTH = 28, 256, 8
BATCH = 2 ** (DEPTH - 2)  # as in a fit, every level's batch has room for the widest


def milliseconds(function: Any, *arguments: Any) -> float:
    def once() -> float:
        started = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        return 1000 * (time.perf_counter() - started)

    once()  # compiles
    return round(statistics.median(once() for _ in range(5)), 3)


def balanced_tree() -> Trees:
    """Level d halves its nodes by feature d."""
    numbers = np.arange(2 ** (DEPTH + 1) - 1)
    levels = np.log2(numbers + 1).astype(int)
    nodes = np.zeros((len(numbers), 6), np.int32)
    nodes[:, 0], nodes[:, 1], nodes[:, -1] = (
        levels,
        N_BINS // 2,
        (2 * numbers + 1) * (levels < DEPTH),
    )
    spans, sets = np.array([[0, len(numbers), 0]], np.int32), np.zeros(1, np.int32)
    return jax.device_put(Trees(spans, nodes, sets, numbers[:, None] / 7))


def as_batch(segments: np.ndarray) -> jax.Array:
    return jnp.asarray(np.pad(segments, [(0, BATCH - len(segments)), (0, 0)]), jnp.int32)


def time_a_tree(kernels: PlainKernels, bins: jax.Array, gradients: jax.Array) -> dict[str, Any]:
    histogram = jax.jit(kernels.histogram, static_argnums=5)
    search, partition = jax.jit(kernels.search, static_argnums=4), jax.jit(kernels.partition)
    features = jnp.arange(N_FEATURES + 1, dtype=jnp.int32)
    layout = Layout(features * N_BINS, features[1:], jnp.zeros_like(features[1:]))
    rules, unbounded = (
        Rules(*jnp.ones(10), jnp.zeros(())),
        np.array([-np.inf, np.inf]).view(np.int64),
    )
    rows, columns = jnp.arange(len(bins), dtype=jnp.int32), bins.T
    times: dict[str, Any] = defaultdict(list)

    def timed(name: str, function: Any, *arguments: Any) -> Any:
        times[name].append(milliseconds(function, *arguments))
        return function(*arguments)

    nodes = smaller = np.array([[0, len(bins)]])
    for level in range(DEPTH):
        sources = bins, layout.offsets, gradients, rows, as_batch(smaller)
        pool = timed("histogram", histogram, *sources, N_FEATURES * N_BINS)
        slots = [at % len(smaller) if at < len(nodes) else -1 for at in range(2 * BATCH)]
        queries = jnp.array([[slot, 0, 0, 0, 2**32, *unbounded] for slot in slots])
        timed("search", search, pool, queries, layout, rules, Criterion())
        if level == DEPTH - 1:  # the last level's rows are never moved
            break
        tests = jnp.zeros((BATCH, SET), jnp.int64).at[:, :2].set(np.array([level, N_BINS // 2]))
        batch = as_batch(nodes)
        rows, n_left = timed("partition", partition, rows, columns, layout.offsets, batch, tests)
        starts, sizes, n_left = *nodes.T, np.asarray(n_left)[: len(nodes)]
        smaller = np.column_stack([starts + n_left, sizes - n_left])
        nodes = np.concatenate([np.column_stack([starts, n_left]), smaller])

    add_trees = jax.jit(kernels.add_trees, static_argnums=3)
    timed("add_trees", add_trees, jnp.zeros((1, len(bins))), bins, balanced_tree(), 0)
    return {"tree_ms": round(sum(map(sum, times.values())), 3), **times}


def by_level(options: Namespace) -> Figures:
    random = np.random.default_rng(0)
    with engine_settings():
        bins = jnp.asarray(random.integers(1, N_BINS, (options.rows, N_FEATURES), np.uint8))
        gradients = jnp.asarray(random.integers([-(2**30), 1], 2**30, (options.rows, 2), np.int32))
        yield "empty_call_ms", milliseconds(jax.jit(jnp.negative), jnp.zeros(1))
        yield "cuda_ms", time_a_tree(CudaKernels(), bins, gradients)
        yield "plain_ms", time_a_tree(PlainKernels(DEPTH), bins, gradients)
