"""A worker's sums on a CPU. Each thread takes a block, and the results are added in order."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dsyr
from scipy.sparse import issparse

from shardfit.parallel.overlap import map_in_threads
from shardfit.parallel.threads import runs_of
from shardfit.pca.blas import add_gram
from shardfit.pca.matrix import Block, dense
from shardfit.pca.moments import Moments

R = TypeVar("R")
Floats = NDArray[np.float64]

_CACHED_CELLS = 1 << 18  # so many are still in the cache when the BLAS reads them
_LEAST_RUN = 256
_SAMPLE_ROWS = 64
_UNDERFLOWS = 1e-25  # a smaller sum of float32 squares may have lost some


def gram_moments(blocks: Iterable[Block], width: int, is_quick: bool, threads: int) -> Moments:
    """Only the scatter's lower triangle is filled. With `is_quick`, float32 stays float32."""

    def sums_of(block: Block) -> tuple[int, Floats, Floats, NDArray[Any]]:
        rows = dense(block)
        shift = _near_the_mean(rows)
        if is_quick and rows.dtype == np.float32:
            sums, gram = _shifted_sums(rows, shift)
            squares = gram.diagonal()
            if np.isfinite(squares).all() and not sums[squares < _UNDERFLOWS].any():
                return len(rows), shift, sums, gram
        return len(rows), shift, *_shifted_sums(rows, shift.astype(np.float64))

    # `Moments.merged`, in place: a wide matrix is slow to copy.
    n_rows, mean, scatter = 0, np.zeros(width), np.zeros((width, width))
    for count, shift, sums, gram in _in_order(sums_of, blocks, threads):
        gap = shift - mean + sums / count
        scatter += gram
        dsyr(-1 / count, sums, a=scatter.T, overwrite_a=True)
        dsyr(n_rows * count / (n_rows + count), gap, a=scatter.T, overwrite_a=True)
        n_rows += count
        mean += gap * (count / n_rows)
    return Moments(float(n_rows), mean, scatter)


def column_moments(blocks: Iterable[Block], width: int, threads: int) -> Moments:
    def moments_of(block: Block) -> Moments:
        n_rows = block.shape[0]
        if not issparse(block):
            mean = block.mean(axis=0, dtype=np.float64)
            gaps = block - mean
            return Moments(n_rows, mean, np.einsum("ij,ij->j", gaps, gaps))
        columns = block.indices
        mean = np.bincount(columns, block.data, width) / n_rows
        n_zeros = n_rows - np.bincount(columns, minlength=width)
        stored = np.bincount(columns, (block.data - mean[columns]) ** 2, width)
        return Moments(n_rows, mean, stored + n_zeros * mean**2)

    total = Moments(0.0, np.zeros(width), np.zeros(width))
    for moments in _in_order(moments_of, blocks, threads):
        total = total.merged(moments)
    return total


def scatter_times(blocks: Iterable[Block], mean: Floats, vectors: Floats, threads: int) -> Floats:
    """The scatter about `mean` times some columns, with no need to form it."""
    offset = mean @ vectors

    def product_of(block: Block) -> Floats:
        if not issparse(block):
            centred = block - mean
            return centred.T @ (centred @ vectors)
        projected = block @ vectors - offset
        return block.T @ projected - np.outer(mean, projected.sum(axis=0))

    total = np.zeros_like(vectors)
    for product in _in_order(product_of, blocks, threads):
        total += product
    return total


def _near_the_mean(rows: NDArray[Any]) -> NDArray[Any]:
    """Near enough that little cancels about it; and for a constant column, that very value."""
    sample = rows[:: max(len(rows) // _SAMPLE_ROWS, 1)].astype(np.float64)
    shift = sample[0] + (sample - sample[0]).mean(axis=0)
    return shift.astype(np.float32) if rows.dtype == np.float32 else shift


def _shifted_sums(rows: NDArray[Any], shift: NDArray[Any]) -> tuple[Floats, NDArray[Any]]:
    """The sums of rows - shift, and of their products, in the precision of `shift`."""
    width = len(shift)
    size = min(max(_CACHED_CELLS // width, _LEAST_RUN), len(rows))
    room, ones = np.empty((size, width), shift.dtype), np.ones(size, shift.dtype)
    sums, gram = np.zeros(width), np.zeros((width, width), shift.dtype)
    for run in runs_of(len(rows), size):
        shifted = np.subtract(rows[run], shift, out=room[: run.stop - run.start])
        sums += ones[: len(shifted)] @ shifted
        add_gram(gram, shifted)
    return sums, gram


def _in_order(task: Callable[[Block], R], blocks: Iterable[Block], threads: int) -> Iterator[R]:
    def quietly(block: Block) -> R:
        with np.errstate(all="ignore"):  # what is not finite shows in the sums
            return task(block)

    return map_in_threads(quietly, blocks, threads)
