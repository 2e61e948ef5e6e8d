"""Each kernel against a few lines of NumPy, and the native twin against the plain one."""

from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardfit.trees import records
from shardfit.trees.kernels.native import NativeKernels
from shardfit.trees.kernels.plain import PlainKernels
from shardfit.trees.records import Layout, Rules, Trees

pytestmark = pytest.mark.usefixtures("native")

SET_WIDTH = 4
SEEDS = st.integers(0, 2**32 - 1)
# The sizes of the features' bins, and the rows. The long table is cut into blocks and threads.
SHAPES = {
    "8-bit": ([2, 7, 256, 12, 3], 300),
    "16-bit": ([5, 700, 40, 300, 2], 300),
    "wide": ([3, 9] * 70, 100),
    "long": ([4, 30, 256, 9], 140_000),
}
every_shape = pytest.mark.parametrize("shape", ["8-bit", "16-bit", "wide"])


@cache
def compiled(kernels, name, static):
    return jax.jit(getattr(kernels, name), static_argnums=static)


def both(name, *arguments):
    """Calls a kernel's two versions, and returns the result once they agree to the bit."""
    static = tuple(at for at, argument in enumerate(arguments) if type(argument) is int)
    with jax.enable_x64(True):
        plain, native = (
            jax.tree.map(np.asarray, compiled(kernels, name, static)(*arguments))
            for kernels in (PlainKernels(), NativeKernels(threads=3))
        )
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), plain, native)
    return native


class Case:
    def __init__(self, shape, seed, largest=2**30):
        self.sizes, n_rows = SHAPES[shape]
        self.random = random = np.random.default_rng(seed)
        columns = [random.integers(random.integers(2), size, n_rows) for size in self.sizes]
        self.bins = np.stack(columns, axis=1).astype(np.min_scalar_type(max(self.sizes) - 1))
        offsets = np.cumsum([0, *self.sizes], dtype=np.int32)
        self.layout = Layout(offsets, random.random(len(self.sizes)) < 0.5)
        self.gradient = random.integers(-largest, largest + 1, n_rows)
        self.hessian = random.integers(1, largest + 1, n_rows)
        self.rows = random.permutation(n_rows).astype(np.int32)
        bounds = np.sort(random.integers(0, n_rows + 1, 5))
        segments = np.stack([bounds[:-1], np.diff(bounds) * (random.random(4) < 0.8)], axis=1)
        self.segments = random.permutation(segments).astype(np.int32)

    def rows_of(self, segment):
        return self.rows[segment[0] : segment[0] + segment[1]]

    def sums(self, rows):
        return np.array([self.gradient[rows].sum(), self.hessian[rows].sum(), len(rows)])

    def histograms(self):
        result = np.zeros((len(self.segments), sum(self.sizes), 3), np.int64)
        for histogram, segment in zip(result, self.segments, strict=True):
            rows = self.rows_of(segment)
            sums = np.stack([self.gradient[rows], self.hessian[rows], np.ones_like(rows)], axis=1)
            np.add.at(histogram, self.bins[rows] + self.layout.offsets[:-1], sums[:, None])
        return result

    def random_split(self):
        split = np.zeros(records.SET + SET_WIDTH, np.int64)
        feature = self.random.integers(len(self.sizes))
        size = self.sizes[feature]
        if self.layout.is_categorical[feature]:
            members = self.random.permutation(size)[: self.random.integers(1, SET_WIDTH + 1)]
            split[:4] = feature, 0, 0, len(members)
            split[records.SET :][: len(members)] = members
        else:
            split[:4] = feature, self.random.integers(1, size), self.random.integers(2), 0
        return split

    def goes_left(self, split, rows):
        feature, threshold, missing_left, set_size = split[:4]
        bins = self.bins[rows, feature]
        if set_size:
            return np.isin(bins, split[records.SET :][:set_size])
        return np.where(bins == 0, bool(missing_left), bins <= threshold)


def check_histogram(case):
    packed = (case.gradient << 32) | case.hessian
    arguments = case.bins, case.layout, packed, case.rows, case.segments, sum(case.sizes)
    np.testing.assert_array_equal(both("histogram", *arguments), case.histograms())


def check_partition(case):
    splits = np.stack([case.random_split() for _ in case.segments])
    rows, counts = both("partition", case.rows, case.bins.T, case.layout, case.segments, splits)
    expected = case.rows.copy()
    for segment, split, count in zip(case.segments, splits, counts, strict=True):
        own = case.rows_of(segment)
        left = case.goes_left(split, own)
        expected[segment[0] :][: len(own)] = np.concatenate([own[left], own[~left]])
        assert count == left.sum()
    np.testing.assert_array_equal(rows, expected)


def check_add_trees(case):
    """Two trees of three splits, whose leaves add to two of three outputs."""
    splits = np.stack([case.random_split() for _ in range(6)])
    nodes = np.zeros((14, 6), np.int32)
    inner = [0, 1, 4, 7, 8, 11]
    nodes[inner] = np.column_stack([splits[:, :4], np.arange(6) * SET_WIDTH, [1, 3, 5] * 2])
    values = case.random.normal(size=(14, 2))
    spans = np.array([[0, 7, 1], [7, 7, 0]], np.int32)
    trees = Trees(spans, nodes, splits[:, records.SET :].astype(np.int32).ravel(), values)
    margins = case.random.normal(size=(3, len(case.bins)))

    expected = margins.copy()
    for (root, _, output), own in zip(spans, splits.reshape(2, 3, -1), strict=True):
        first, second, third = (case.goes_left(split, slice(None)) for split in own)
        leaves = np.select([~first, second, third], [2, 3, 5], 6)
        expected[output : output + 2] += values[root + leaves].T
    np.testing.assert_array_equal(both("add_trees", margins, case.bins, trees, SET_WIDTH), expected)


@every_shape
@pytest.mark.parametrize("check", [check_histogram, check_partition, check_add_trees])
@given(seed=SEEDS)
def test_row_kernels_match_numpy(check, shape, seed):
    check(Case(shape, seed))


@pytest.mark.parametrize("check", [check_histogram, check_partition, check_add_trees])
def test_row_kernels_match_numpy_across_blocks_and_threads(check):
    for seed in range(4):
        check(Case("long", seed))


@pytest.mark.parametrize("sign", [-1, 1])
def test_histogram_cannot_overflow_when_all_rows_are_largest_and_in_one_bin(sign):
    case = Case("long", 0)
    case.bins[:], case.gradient[:], case.hessian[:] = 1, sign * 2**30, 2**30
    case.segments[:] = [[0, len(case.rows)], [0, 0], [0, 0], [0, 0]]
    check_histogram(case)


def test_subtract_stores_children_and_leaves_their_siblings():
    random = np.random.default_rng(0)
    pool, built = random.integers(-(2**60), 2**60, (2, 6, 20, 3))
    slots, parents = np.array([[4, 0, -1], [1, -1, 5]], np.int32)
    expected = pool.copy()
    expected[4], expected[1], expected[0] = built[0], pool[1] - built[0], built[1]
    np.testing.assert_array_equal(both("subtract", pool, built[:3], slots, parents), expected)


def gain_of(left, total, l2, rules):
    right = total - left
    if min(left[2], right[2]) < rules.min_rows or min(left[1], right[1]) < rules.min_child_weight:
        return 0.0
    children = sum(float(side[0]) ** 2 / (side[1] + l2) for side in (left, right))
    return children - float(total[0]) ** 2 / (total[1] + rules.l2)


def candidates(histogram, is_categorical, rules):
    """The left sums and the penalty of every split of one feature that the docs describe."""
    if not is_categorical:
        for below in np.cumsum(histogram[1:], axis=0)[histogram[1:, 2] > 0]:
            yield from ((below, rules.l2), (below + histogram[0], rules.l2))
        return
    common = histogram[histogram[:, 2] >= rules.min_category_rows]
    means = common[:, 0] / (common[:, 1] + rules.category_smoothing)
    common = common[np.argsort(means, kind="stable")]
    for size in range(1, min(SET_WIDTH, (len(common) + 1) // 2) + 1):
        for run in (common[:size], common[-size:]):
            yield run.sum(axis=0), rules.l2 + rules.category_smoothing


@every_shape
@given(seed=SEEDS, largest=st.sampled_from([1, 2**30]))  # small gradients give many ties
def test_search_finds_the_best_split(shape, seed, largest):
    case = Case(shape, seed, largest)
    choices = [0, largest], [0, 3 * largest], [1, 9], [0, 2 * largest], [1, 3]
    rules = Rules(*(np.float64(case.random.choice(options)) for options in choices))
    pool, slots = case.histograms(), np.array([2, -1, 0, 3], np.int32)
    splits = both("search", pool, slots, case.layout, rules, SET_WIDTH)

    assert not splits[1].any()
    for slot, split in zip(slots[slots >= 0], splits[slots >= 0], strict=True):
        rows = case.rows_of(case.segments[slot])
        features = np.split(pool[slot], case.layout.offsets[1:-1])
        total = case.sums(rows)
        gains = [
            gain_of(left, total, l2, rules)
            for histogram, is_set in zip(features, case.layout.is_categorical, strict=True)
            for left, l2 in candidates(histogram, is_set, rules)
        ]
        gain = split[records.GAIN].view(np.float64)
        assert gain == pytest.approx(max([0.0, *gains]), rel=1e-9, abs=1e-12 * largest)
        if gain:
            left = case.goes_left(split, rows)
            np.testing.assert_array_equal(split[records.LEFT_SUMS], case.sums(rows[left]))
            np.testing.assert_array_equal(split[records.RIGHT_SUMS], case.sums(rows[~left]))
