"""One pass over the rows: each worker sums its share, and then they pool the sums."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from shardfit.parallel.compute import Compute, usable_cores
from shardfit.parallel.threads import in_threads
from shardfit.parallel.workers import Workers
from shardfit.pca import on_devices, on_host
from shardfit.pca.matrix import Matrix, block_rows
from shardfit.pca.moments import Moments

Floats = NDArray[np.float64]

_EXACT_PRODUCTS = 2e10  # up to so many, float64 takes no time worth saving
_THREAD_CELLS = 1 << 22  # a larger result for each thread would take too much memory


class Passes:
    def __init__(self, matrix: Matrix, workers: Workers, compute: Compute) -> None:
        self._matrix, self._workers = matrix, workers
        self._threads = compute.threads or max(usable_cores() // len(workers.ranks), 1)
        self._in_jax = workers.on_gpu or compute.kernels == "plain"

    def gram_moments(self) -> Moments:
        """Only the scatter's lower triangle is to be read."""
        matrix, width = self._matrix, self._matrix.width
        if self._in_jax:
            start = Moments(0.0, np.zeros(width), np.zeros((width, width)))
            placed = on_devices.fold(self._workers, matrix, on_devices.add_moments, start)
            return on_devices.pooled(self._workers, on_devices.pool_moments, placed)
        is_quick = matrix.n_rows * width**2 > _EXACT_PRODUCTS

        def own(share: slice, threads: int) -> Moments:
            blocks = matrix.blocks(share, block_rows(width))
            return on_host.gram_moments(blocks, width, is_quick, threads)

        return self._on_host(own, on_devices.pool_moments, width**2)

    def column_moments(self) -> Moments:
        def own(share: slice, threads: int) -> Moments:
            return on_host.column_moments(self._matrix.blocks(share), self._matrix.width, threads)

        return self._on_host(own, on_devices.pool_moments, 0)

    def scatter_times(self, mean: Floats, vectors: Floats) -> Floats:
        matrix, workers = self._matrix, self._workers
        if self._in_jax and not matrix.is_sparse:
            start, shared = np.zeros_like(vectors), (mean, vectors)
            placed = on_devices.fold(workers, matrix, on_devices.add_product, start, shared)
            return on_devices.pooled(workers, on_devices.pool_sums, placed)

        def own(share: slice, threads: int) -> Floats:
            return on_host.scatter_times(matrix.blocks(share), mean, vectors, threads)

        return self._on_host(own, on_devices.pool_sums, vectors.size)

    def _on_host(self, own: Callable[[slice, int], Any], pool: on_devices.Step, cells: int) -> Any:
        """Threads gain more by a block each than by sharing a product, unless it is large."""
        ours, of_blas = (self._threads, 1) if cells <= _THREAD_CELLS else (1, self._threads)

        def summed(share: slice) -> Any:
            with np.errstate(all="ignore"):  # what is not finite shows in the sums
                return own(share, ours)

        shares = on_devices.own_shares(self._workers, self._matrix)
        with threadpool_limits(of_blas, "blas"):
            sums = in_threads(summed, shares, len(shares))
        if len(self._workers) == 1:
            return sums[0]
        return on_devices.pooled(self._workers, pool, self._workers.place(sums))
