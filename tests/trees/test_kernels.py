"""Each kernel over rows against a few lines of NumPy, and the native twin against the plain one."""

import numpy as np
import pytest
from hypothesis import given
from kernel_cases import SEEDS, SET_WIDTH, SHAPES, Case, both

from shardfit.parallel.workers import engine_settings
from shardfit.trees import records
from shardfit.trees.kernels.native import NativeKernels
from shardfit.trees.records import Trees

pytestmark = pytest.mark.usefixtures("native")


def check_histogram(case):
    arguments = case.by_row(), case.offsets, case.gradients, case.rows, case.segments
    np.testing.assert_array_equal(both("histogram", *arguments, sum(case.sizes)), case.histograms())


def check_partition(case):
    tests = np.stack([case.random_test() for _ in case.segments])
    ordered, counts, sides = case.rows.copy(), [], np.zeros(len(case.rows))
    for segment, test in zip(case.segments, tests, strict=True):
        own = case.rows_of(segment)
        left = case.goes_left(test, own)
        ordered[segment[0] :][: len(own)] = np.concatenate([own[left], own[~left]])
        counts.append(left.sum())
        sides[own] = ~left
    bins = case.by_row() if case.is_sparse else case.by_column()
    found = both("sides_of_splits", case.rows, bins, case.segments, tests)
    np.testing.assert_array_equal(found, sides)
    if not case.is_sparse:
        found = both("partition", case.rows, bins, case.offsets, case.segments, tests)
        np.testing.assert_equal(found, (ordered, np.array(counts)))


def check_walks(case):
    """Two trees of three splits, whose leaves add to two of three outputs."""
    tests = np.stack([case.random_test() for _ in range(6)])
    nodes = np.zeros((14, 6), np.int32)
    inner = [0, 1, 4, 7, 8, 11]
    nodes[inner] = np.column_stack([tests[:, :4], np.arange(6) * SET_WIDTH, [1, 3, 5] * 2])
    values = case.random.normal(size=(14, 2))
    spans = np.array([[0, 7, 1], [7, 7, 0]], np.int32)
    trees = Trees(spans, nodes, tests[:, records.SET :].astype(np.int32).ravel(), values)
    margins = case.random.normal(size=(3, len(case.bins)))
    goes_left = np.ones((14, len(case.bins)), bool)
    goes_left[inner] = [case.goes_left(test, slice(None)) for test in tests]

    expected = margins.copy()
    for root, _, output in spans:
        first, second, third = goes_left[root + np.array([0, 1, 4])]
        leaves = np.select([~first, second, third], [2, 3, 5], 6)
        expected[output : output + 2] += values[root + leaves].T
    found = both("add_trees", margins, case.by_row(), trees, SET_WIDTH)
    np.testing.assert_array_equal(found, expected)
    if not case.is_sparse:
        with engine_settings():
            found = NativeKernels(3).sift_trees(margins, case.by_column(), trees)
        np.testing.assert_array_equal(found, expected)

    reached = case.random.integers(14, size=len(case.bins), dtype=np.int32)
    sides = both("sides_of_nodes", reached, case.by_row(), nodes, trees.sets, SET_WIDTH)
    np.testing.assert_array_equal(sides, ~goes_left[reached, np.arange(len(reached))])


every_check = pytest.mark.parametrize("check", [check_histogram, check_partition, check_walks])


@every_check
@pytest.mark.parametrize("shape", ["8-bit", "16-bit", "wide", "sparse 16-bit", "sparse wide"])
@given(seed=SEEDS)
def test_row_kernels_match_numpy(check, shape, seed):
    check(Case(shape, seed))


@every_check
@pytest.mark.parametrize("shape", ["long", "sparse long"])
def test_row_kernels_match_numpy_across_blocks_and_threads(check, shape):
    for seed in range(4):
        check(Case(shape, seed))


@pytest.mark.parametrize("n_features", [*range(15, 21), 64, 65])
def test_staged_histograms_match_numpy_whatever_the_last_group_has(n_features, monkeypatch):
    monkeypatch.setitem(SHAPES, "staged", ([256] * n_features, 5001))
    case = Case("staged", n_features)
    case.segments[:] = [[0, 2049], [2049, 1024], [3073, 1925], [4998, 3]]
    check_histogram(case)


@pytest.mark.parametrize("shape", ["long", "sparse wide"])
def test_histograms_of_several_outputs_match_numpy(shape):
    for seed in range(3):
        check_histogram(Case(shape, seed, n_outputs=3))


@pytest.mark.parametrize("sign", [-1, 1])
def test_histogram_cannot_overflow_when_all_rows_are_largest_and_in_one_bin(sign):
    case = Case("long", 0)
    case.bins[:], case.gradients[:] = 1, [sign * 2**30, 2**30]
    case.segments[:] = [[0, len(case.rows)], [0, 0], [0, 0], [0, 0]]
    check_histogram(case)


def test_subtract_stores_children_and_leaves_their_siblings():
    random = np.random.default_rng(0)
    pool, built = random.integers(-(2**60), 2**60, (2, 6, 20, 3))
    slots, parents = np.array([[4, 0, -1], [1, -1, 5]], np.int32)
    expected = pool.copy()
    expected[4], expected[1], expected[0] = built[0], pool[1] - built[0], built[1]
    np.testing.assert_array_equal(both("subtract", pool, built[:3], slots, parents), expected)
