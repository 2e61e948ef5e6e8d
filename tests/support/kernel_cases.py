"""Random inputs for the kernels, and a way to call both versions of one."""

from functools import cache

import jax
import numpy as np
from helpers import OPTIMISED
from hypothesis import strategies as st
from scipy.sparse import csr_array

from shardfit.fields.sparse import SparseBins
from shardfit.parallel.workers import compiler_options
from shardfit.trees import records
from shardfit.trees.kernels import matrices
from shardfit.trees.kernels.criteria import Criterion
from shardfit.trees.kernels.native import NativeKernels
from shardfit.trees.kernels.plain import PlainKernels

SET_WIDTH = 4
SEEDS = st.integers(0, 2**32 - 1)
# The sizes of the features' bins, and the rows. The long table is cut into blocks and threads.
SHAPES = {
    "8-bit": ([2, 7, 256, 12, 3], 300),
    "16-bit": ([5, 700, 40, 300, 2], 300),
    "wide": ([3, 9] * 70, 100),
    "long": ([4, 30, 256, 9], 140_000),
}
NATIVE = NativeKernels(threads=3)


@cache
def _compiled(kernels, name, static):
    options = compiler_options("cpu") | (OPTIMISED if name in ("search", "feature_gains") else {})
    return jax.jit(getattr(kernels, name), static_argnums=static, compiler_options=options)


def call(kernels, name, *arguments):
    static = tuple(at for at, value in enumerate(arguments) if type(value) in (int, Criterion))
    with jax.enable_x64(True):
        return jax.tree.map(np.asarray, _compiled(kernels, name, static)(*arguments))


def both(name, *arguments):
    """Calls a kernel's two versions, and returns the result once they agree to the bit."""
    plain, native = (call(kernels, name, *arguments) for kernels in (PlainKernels(), NATIVE))
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), plain, native)
    return native


class Case:
    """A table, its gradients and four segments of its rows. `shape` may start with "sparse "."""

    def __init__(self, shape, seed, largest=2**30, n_outputs=1):
        self.is_sparse = shape.startswith("sparse ")
        self.sizes, n_rows = SHAPES[shape.removeprefix("sparse ")]
        self.random = random = np.random.default_rng(seed)
        columns = [random.integers(random.integers(2), size, n_rows) for size in self.sizes]
        self.bins = np.stack(columns, axis=1).astype(np.min_scalar_type(max(self.sizes) - 1))
        self.zero_bins = random.integers(1, self.sizes).astype(np.int32)
        if self.is_sparse:
            is_zero = random.random(self.bins.shape) < random.random(len(self.sizes)) * 1.2
            self.bins = np.where(is_zero, self.zero_bins.astype(self.bins.dtype), self.bins)
        self.offsets = np.cumsum([0, *self.sizes], dtype=np.int32)
        self.is_categorical = random.random(len(self.sizes)) < 0.5
        lowest = [-largest] * n_outputs + [1] * n_outputs
        self.gradients = random.integers(lowest, largest + 1, (n_rows, len(lowest)), np.int32)
        self.rows = random.permutation(n_rows).astype(np.int32)
        bounds = np.sort(random.integers(0, n_rows + 1, 5))
        segments = np.stack([bounds[:-1], np.diff(bounds) * (random.random(4) < 0.8)], axis=1)
        self.segments = random.permutation(segments).astype(np.int32)

    def by_row(self):
        if not self.is_sparse:
            return self.bins
        where = np.nonzero(self.bins != self.zero_bins)
        stored = SparseBins(csr_array((self.bins[where], where), self.bins.shape), self.zero_bins)
        return matrices.by_row(stored, *self.bins.shape, self.bins.size)

    def by_column(self):
        return matrices.by_column(self.by_row(), self.offsets)

    def rows_of(self, segment):
        return self.rows[segment[0] : segment[0] + segment[1]]

    def sums(self, rows):
        return np.append(self.gradients[rows].sum(axis=0, dtype=np.int64), len(rows))

    def histograms(self):
        width = self.gradients.shape[1] + 1
        result = np.zeros((len(self.segments), sum(self.sizes), width), np.int64)
        for histogram, segment in zip(result, self.segments, strict=True):
            rows = self.rows_of(segment)
            sums = np.column_stack([self.gradients[rows], np.ones(len(rows), np.int64)])
            np.add.at(histogram, self.bins[rows] + self.offsets[:-1], sums[:, None])
        return result

    def random_test(self):
        test = np.zeros(records.SET + SET_WIDTH, np.int64)
        feature = self.random.integers(len(self.sizes))
        size = self.sizes[feature]
        if self.is_categorical[feature]:
            members = self.random.permutation(size)[: self.random.integers(1, SET_WIDTH + 1)]
            test[:4] = feature, 0, 0, len(members)
            test[records.SET :][: len(members)] = members
        else:
            test[:4] = feature, self.random.integers(1, size), self.random.integers(2), 0
        return test

    def goes_left(self, test, rows):
        feature, threshold, missing_left, set_size = test[:4]
        bins = self.bins[rows, feature]
        if set_size:
            return np.isin(bins, test[records.SET :][:set_size])
        return np.where(bins == 0, bool(missing_left), bins <= threshold)
