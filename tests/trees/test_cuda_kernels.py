"""Each CUDA kernel, on a GPU or else run by the host, against its plain twin on the CPU."""

import shutil
from functools import cache

import jax
import numpy as np
import pytest
from scipy.sparse import csr_array
from some_gpu import IS_REAL, some_gpu, thorough

from shardfit import native
from shardfit.arrays import aligned_zeros
from shardfit.fields.sparse import SparseBins
from shardfit.trees import records
from shardfit.trees.kernels import cuda, cuda_check, matrices
from shardfit.trees.kernels.criteria import Criterion
from shardfit.trees.kernels.cuda import CudaKernels
from shardfit.trees.kernels.plain import PlainKernels
from shardfit.trees.records import Layout, Rules, Trees

CPU = jax.local_devices(backend="cpu")[0]
SET_WIDTH = 3
# The sizes of the features' bins, the rows and the nodes.
SHAPES = {
    "long": ([4, 30, 256, 9], 1_500_000 if IS_REAL else 70_000, 5),
    "two groups": ([3, 256, 17] * 11, 5000, 70),
    "16-bit": ([5, 700, 40, 300], 9000, 4),
    "16-bit, odd": ([257, 2, 1000], 300, 1),
    "wide": ([2, 5, 3] * 100, 400, 3),
    "many nodes": ([6, 3], 9000, 700),
}


@cache
def _compiled(kernels, name, static):
    return jax.jit(getattr(kernels, name), static_argnums=static)


def call(kernels, device, name, *arguments):
    static = tuple(at for at, value in enumerate(arguments) if type(value) in (int, Criterion))
    with jax.enable_x64(True), jax.default_device(device):
        return jax.tree.map(np.asarray, _compiled(kernels, name, static)(*arguments))


def on_gpu(name, *arguments):
    with some_gpu() as (gpu, *_):
        return call(CudaKernels(), gpu, name, *arguments)


def both(name, *arguments):
    """Calls a kernel's two versions, and returns the result once they agree to the bit."""
    found, plain = on_gpu(name, *arguments), call(PlainKernels(), CPU, name, *arguments)
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), found, plain)
    return found


class Table:
    """Skewed bins, and nodes of any size in any order, with gaps between them."""

    def __init__(self, shape, seed, n_entries=2, is_sparse=False):
        self.sizes, n_rows, n_nodes = SHAPES.get(shape, shape)
        self.random = random = np.random.default_rng(seed)
        shares = random.random((n_rows, len(self.sizes))) ** random.choice([1, 8], len(self.sizes))
        lowest = random.integers(2, size=len(self.sizes))  # 0 is the missing bin
        bins = lowest + shares * (self.sizes - lowest)
        self.bins = bins.astype(np.min_scalar_type(max(self.sizes) - 1))
        self.offsets = np.cumsum([0, *self.sizes], dtype=np.int32)
        self.gradients = random.integers(-(2**30), 2**30 + 1, (n_rows, n_entries), np.int32)
        self.rows = random.permutation(n_rows).astype(np.int32)
        cuts = np.sort((random.random(n_nodes + 1) ** 2 * (n_rows + 1)).astype(np.int32))
        sizes = np.diff(cuts) * (random.random(n_nodes) < 0.8)
        self.segments = random.permutation(np.column_stack([cuts[:-1], sizes]))
        self.matrix = self._thinned() if is_sparse else self.bins

    def _thinned(self):
        """Columns of any length, from empty to full."""
        zero_bins = self.random.integers(1, self.sizes).astype(np.int32)
        filled = self.random.choice([0, 0.002, 0.03, 0.5, 1], len(self.sizes))
        is_zero = self.random.random(self.bins.shape) >= filled
        self.bins = np.where(is_zero, zero_bins.astype(self.bins.dtype), self.bins)
        where = np.nonzero(self.bins != zero_bins)
        stored = SparseBins(csr_array((self.bins[where], where), self.bins.shape), zero_bins)
        return matrices.by_row(stored, *self.bins.shape, self.bins.size)

    def histogram_arguments(self):
        return self.matrix, self.offsets, self.gradients, self.rows, self.segments, sum(self.sizes)

    def search_arguments(self, kinds):
        """Queries, a layout and rules. It draws new gradients, as small ones give many ties."""
        random, n_nodes, n_features = self.random, len(self.segments), len(self.sizes)
        unit = random.choice([2, 2**30])
        self.gradients = random.integers([-unit, 1], unit + 1, (len(self.rows), 2), np.int32)
        choices = [[0, 2 * unit], [0, unit], [0, 0, 3 * unit], [0, 0, 0.01], [0, 3 * unit], [1, 9]]
        choices += [[0, 3 * unit], [1, 4], [1, 30], [0, 1], [0, 0, 1, 3]]
        rules = Rules(*(np.float64(random.choice(x)) for x in choices))
        kinds = random.choice(kinds, n_features).astype(np.int32)
        layout = Layout(self.offsets, np.arange(n_features, dtype=np.int32) + 7, kinds)
        slots = np.where(random.random(n_nodes) < 0.2, -1, random.permutation(n_nodes))
        draws = random.integers(2**32, size=n_nodes), random.choice([2**32, 2**30, 9], n_nodes)
        bounds = random.choice([[-np.inf, np.inf], [-0.3, 0.02]], n_nodes).view(np.int64)
        return np.column_stack([slots, self.segments, *draws, bounds]), layout, rules

    def tests(self, count):
        random, tests = self.random, np.zeros((count, records.SET + SET_WIDTH), np.int64)
        features = random.integers(len(self.sizes), size=count)
        bins = random.integers(np.array(self.sizes)[features, None], size=(count, SET_WIDTH + 1))
        set_sizes = random.choice([0, 0, 1, SET_WIDTH], count)
        tests[:, :4].T[:] = features, bins[:, 0], random.integers(2, size=count), set_sizes
        tests[:, records.SET :] = bins[:, 1:]
        return tests


every_shape = pytest.mark.parametrize("shape", SHAPES)
either_storage = pytest.mark.parametrize("is_sparse", [False, True], ids=["dense", "sparse"])
NUMBERS = [records.DECREASING, records.NUMBER, records.INCREASING]


@every_shape
@either_storage
def test_histogram(shape, is_sparse):
    for seed in range(4):
        both("histogram", *Table(shape, seed, 2, is_sparse).histogram_arguments())


@either_storage
@pytest.mark.parametrize(("shape", "n_entries"), [("two groups", 6), ("16-bit", 5)])
def test_histogram_of_several_outputs(shape, n_entries, is_sparse):
    assert both("histogram", *Table(shape, 0, n_entries, is_sparse).histogram_arguments()).any()


@pytest.mark.skipif(IS_REAL, reason="only the host can pass for another card")
def test_every_kernel_fits_the_shared_memory_of_a_t4(monkeypatch):
    monkeypatch.setenv("SHARDFIT_HOST_SHARED_KB", "64")
    for shape in SHAPES:
        both("histogram", *Table(shape, 0).histogram_arguments())
    with some_gpu() as (gpu,):
        assert cuda_check.digests(CudaKernels(), gpu) == cuda_check.PLAIN_DIGESTS
        monkeypatch.setenv("SHARDFIT_HOST_SHARED_KB", "32")
        with pytest.raises(jax.errors.JaxRuntimeError, match="too much shared memory"):
            cuda_check.digests(CudaKernels(), gpu)


def test_subtract():
    random = np.random.default_rng(0)
    pool, built = (random.integers(2**50, size=(count, 1500, 3)) for count in (9, 4))
    slots, parent_slots = np.array([[7, -1, 0, 4], [2, 3, -1, 8]], np.int32)
    assert (both("subtract", pool, built, slots, parent_slots) != pool).any(axis=(1, 2)).sum() == 5


@pytest.mark.parametrize("entries", [(-(2**30), 2**30), (2**30, 1), (-1, 0), (2**31 - 1,) * 2])
def test_histogram_carries_when_all_rows_are_in_one_bin(entries):
    table = Table("long", 0)
    n_rows = len(table.rows)
    table.bins[:], table.gradients[:], table.segments[:] = 1, entries, 0
    table.segments[2] = 0, n_rows
    sums = both("histogram", *table.histogram_arguments())[2, 1]
    assert sums.tolist() == [entries[0] * n_rows, entries[1] * n_rows, n_rows]


@every_shape
def test_partition(shape):
    for seed in range(6):
        table = Table(shape, seed)
        tests = table.tests(len(table.segments))
        both("partition", table.rows, table.bins.T, table.offsets, table.segments, tests)


@every_shape
@either_storage
def test_sides_of_splits(shape, is_sparse):
    for seed in range(3):
        table = Table(shape, seed, 2, is_sparse)
        bins, tests = table.matrix if is_sparse else table.bins.T, table.tests(len(table.segments))
        both("sides_of_splits", table.rows, bins, table.segments, tests)


@either_storage
@pytest.mark.parametrize("shape", ["two groups", "16-bit"])
def test_add_trees_and_sides_of_nodes(shape, is_sparse):
    """Two lopsided trees, whose leaves add to two of three outputs."""
    table = Table(shape, 0, 2, is_sparse)
    tests, lefts = table.tests(18), [1, 3, 0, 0, 5, 7, 0, 0, 0] * 2
    nodes = np.column_stack([tests[:, :4], np.arange(18) * SET_WIDTH, lefts]).astype(np.int32)
    sets, values = tests[:, records.SET :].astype(np.int32), table.random.normal(size=(18, 2))
    trees = Trees(np.array([[0, 9, 1], [9, 9, 0]], np.int32), nodes, sets.ravel(), values)
    margins = table.random.normal(size=(3, len(table.bins)))
    both("add_trees", margins, table.matrix, trees, SET_WIDTH)
    assert both("sides_of_nodes", table.rows % 18, table.matrix, nodes, trees.sets, SET_WIDTH).any()


@pytest.mark.parametrize("shape", ["16-bit", "wide", "two groups"])
def test_search(shape):
    n_splits = 0
    for seed in range(40):
        table = Table(shape, seed)
        arguments = table.search_arguments(NUMBERS)
        pool = on_gpu("histogram", *table.histogram_arguments())
        n_splits += np.count_nonzero(both("search", pool, *arguments, Criterion())[:, records.GAIN])
    assert n_splits > 30


@thorough
@pytest.mark.parametrize(
    ("shape", "set_width"),
    [
        ("16-bit", 32),
        ("wide", 1),
        (((5000, 3), 60_000, 2), 1024),  # more categories than one sort takes, and the largest set
        (((2049, 2048), 30_000, 6), 5),
    ],
)
def test_search_with_categories(shape, set_width):
    sizes, criterion = [], Criterion(set_width=set_width)
    for seed in range(25):
        table = Table(shape, seed)
        arguments = table.search_arguments([*NUMBERS, *[records.CATEGORY] * 6])
        pool = on_gpu("histogram", *table.histogram_arguments())
        sizes += both("search", pool, *arguments, criterion)[:, records.SET_SIZE].tolist()
        both("feature_gains", pool, *arguments, criterion)
    assert np.count_nonzero(sizes) > 10
    assert max(sizes) == set_width


@thorough
@pytest.mark.parametrize("shape", ["long", "two groups", "16-bit", "wide", "many nodes"])
def test_search_rows_of_sparse_columns(shape, monkeypatch):
    monkeypatch.setattr(cuda, "_MOST_SEARCHERS", 700)  # so that some threads take several features
    n_splits = 0
    for seed in range(12 if shape == "long" else 30):
        table = Table(shape, seed, is_sparse=True)
        queries, *rest = table.search_arguments(NUMBERS)
        places = np.arange(len(queries))
        queries[:, records.SLOT] = np.where(queries[:, records.SLOT] >= 0, places, -1)
        pool = on_gpu("histogram", *table.histogram_arguments())
        by_column = matrices.by_column(table.matrix, table.offsets)
        sources = table.matrix, by_column, table.gradients, table.rows
        found = on_gpu("search_rows", *sources, queries, *rest, Criterion())
        expected = call(PlainKernels(), CPU, "search", pool, queries, *rest, Criterion())
        np.testing.assert_array_equal(found, expected, strict=True)
        n_splits += np.count_nonzero(found[:, records.GAIN])
    assert n_splits > 10


def test_cells_past_the_range_of_32_bits_are_reached():
    side = 46_400  # its square is just over 2**31; pages that are never written take no memory
    bins, last = aligned_zeros((side, side), np.uint8), side - 1
    bins[last, last] = 2
    rows, segments = np.arange(side, dtype=np.int32), np.array([[last - 1, 2]], np.int32)
    offsets, gradients = np.arange(side + 1, dtype=np.int32) * 3, np.ones((side, 2), np.int32)

    sums = on_gpu("histogram", bins, offsets, gradients, rows, segments, 3 * side)
    assert sums[0, -3:, records.ROWS].tolist() == [1, 0, 1]
    test = np.array([[last, 2, 0, 0, 0, 0, 0]])
    moved, n_left = on_gpu("partition", rows, bins, offsets, segments, test)
    assert (moved[-2:].tolist(), n_left.tolist()) == ([last, last - 1], [1])
    nodes = np.array([[last, 2, 0, 0, 0, 1], [0] * 6, [0] * 6], np.int32)
    stump = Trees(np.array([[0, 3, 0]], np.int32), nodes, rows[:1], np.array([[0.0], [1], [0]]))
    margins = on_gpu("add_trees", np.zeros((1, side)), bins, stump, 0)
    assert np.flatnonzero(margins).tolist() == [last]
    sides = on_gpu("sides_of_splits", rows, bins, segments, test)
    assert sides[-2:].tolist() == [1, 0]


def test_the_self_check_holds_the_plain_kernels_results():
    assert cuda_check.digests(PlainKernels(), CPU) == cuda_check.PLAIN_DIGESTS


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_nvcc_built_the_kernels():
    assert native.library_path("cuda"), (
        "the install hides nvcc's errors; scripts/gpu-check does not"
    )
    for name in cuda_check.PLAIN_DIGESTS:  # it loads even where there is no driver
        assert hasattr(native.loaded("cuda"), f"shardfit_cuda_{name}")
