"""The split search against the formulas, and all its versions against each other, to the bit."""

import numpy as np
import pytest
from helpers import thorough
from hypothesis import given
from hypothesis import strategies as st
from kernel_cases import NATIVE, SEEDS, SET_WIDTH, Case, both, call
from scipy.special import xlogy

from shardfit.trees import records
from shardfit.trees.kernels.criteria import Criterion, Form
from shardfit.trees.records import Layout, Rules

pytestmark = pytest.mark.usefixtures("native")


def tickets(key, n_features):
    return mixed(np.uint32(key) + np.arange(n_features, dtype=np.uint32) * np.uint32(0x9E3779B9))


def mixed(bits):
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return bits.astype(np.int64)


@pytest.mark.parametrize("n_features", [5, 300, 5000])
def test_a_cutoff_admits_as_many_features_as_are_drawn(n_features):
    keys = np.append(np.random.default_rng(0).integers(2**32, size=70), -1)
    for n_drawn in (1, 3, n_features):
        *cutoffs, unused = both("cutoffs", keys, np.int64(n_drawn), n_features)
        assert unused == 0
        for key, cutoff in zip(keys[:-1], cutoffs, strict=True):
            assert (tickets(key, n_features) <= cutoff).sum() == n_drawn


class SearchCase(Case):
    def __init__(self, shape, seed, largest, form, n_outputs):
        super().__init__(shape, seed, largest, n_outputs)
        self.criterion, random = Criterion(form, n_outputs, SET_WIDTH), self.random
        if form == Form.FULL:
            p = random.dirichlet(np.ones(n_outputs), len(self.rows))
            hessians = (largest * p[:, :, None] * (np.eye(n_outputs) - p[:, None, :])).round()
            diagonal, below = np.diagonal(hessians, 0, 1, 2), np.tril_indices(n_outputs, -1)
            parts = self.gradients[:, :n_outputs], diagonal + n_outputs, hessians[:, *below]
            self.gradients = np.hstack(parts).astype(np.int32)
        elif form != Form.DIAGONAL:  # a forest's: classes, some nodes all of one
            weights = self.gradients[:, -1:]
            classes = random.integers(random.integers(1, n_outputs + 1), size=weights.shape)
            self.gradients = np.hstack([-weights * (classes == np.arange(n_outputs)), weights])

        is_newton, is_full = form == Form.DIAGONAL, form == Form.FULL
        choices = {
            "l1": [0, 2 * largest * is_newton],
            "l2": [largest * is_full, largest * (is_newton or is_full)],
            "min_gain": [0, 0, 3 * largest],
            "min_gain_per_weight": [0, 0, 0.05],
            "min_child_weight": [0, 3 * largest],
            "min_rows": [1, 9],
            "category_smoothing": [0, 2 * largest],
            "min_category_rows": [1, 3],
            "min_set_rows": [1, 12],
            "draws_by_node": [0, 1],
            "random_thresholds": [0, 0, 1, 3],
        }
        self.rules = Rules(**{name: np.float64(random.choice(x)) for name, x in choices.items()})
        orders = random.integers(-1, 2, len(self.sizes)) * (n_outputs == 1)
        kinds = np.where(self.is_categorical, records.CATEGORY, orders).astype(np.int32)
        self.layout = Layout(self.offsets, np.arange(len(kinds), dtype=np.int32), kinds)

        self.bounds = np.array([-np.inf, np.inf])
        if is_newton and random.random() < 0.5:
            self.bounds = np.array([-0.3, 0.2])
        keys, cutoffs = random.integers(2**32, size=4), random.choice([2**32, 2**30, 2**25], 4)
        bounds = np.tile(self.bounds.view(np.int64), (4, 1))
        self.queries = np.column_stack([[0, -1, 2, 3], self.segments, keys, cutoffs, bounds])

    def step_and_score(self, sums, l2):
        n_outputs, form, l1 = self.criterion.n_outputs, self.criterion.form, self.rules.l1
        G = sums[:n_outputs].astype(float)
        if form == Form.ENTROPY:
            return 0, xlogy(-G, G / G.sum()).sum()
        H = np.eye(n_outputs) * (self.criterion.diagonal(sums) + l2)
        if form == Form.FULL:
            below = np.tril_indices(n_outputs, -1)
            H[below] = H.T[below] = sums[2 * n_outputs : -1]
        step = np.clip(-np.linalg.solve(H, np.sign(G) * (np.abs(G) - l1).clip(0)), *self.bounds)
        return step[0], -(2 * G @ step + step @ H @ step + 2 * l1 * np.abs(step).sum())

    def drawn_thresholds(self, counts, ticket):
        """Of the filled bins, those that the node tries a threshold after."""
        bin_of_row = np.repeat(np.arange(len(counts)), counts)
        if not (wanted := int(self.rules.random_thresholds)):
            return np.arange(len(counts))
        stride = max(len(bin_of_row) // wanted, 1)
        first = mixed(np.array([ticket ^ len(bin_of_row)], np.uint32))[0] % stride
        drawn = bin_of_row[first::stride]
        return np.intersect1d([*drawn, *drawn - 1, len(counts) - 1], np.arange(len(counts)))

    def candidates(self, histogram, kind, ticket):
        """The left sums, penalty and least rows of each split that the docs describe."""
        rules = self.rules
        if kind != records.CATEGORY:
            filled = histogram[1:][histogram[1:, -1] > 0]
            for below in np.cumsum(filled, axis=0)[self.drawn_thresholds(filled[:, -1], ticket)]:
                yield from ((left, rules.l2, 0) for left in (below, below + histogram[0]))
            return
        common = histogram[histogram[:, -1] >= rules.min_category_rows]
        weights = self.criterion.diagonal(common) + rules.category_smoothing
        for means in (common[:, : self.criterion.n_outputs] / weights).T:
            ordered = common[np.argsort(means, kind="stable")]
            for size in range(1, min(SET_WIDTH, (len(common) + 1) // 2) + 1):
                for run in (ordered[:size], ordered[-size:]):
                    l2 = rules.l2 + rules.category_smoothing
                    yield run.sum(axis=0), l2, rules.min_set_rows * (size > 1)

    def best_gain(self, histogram, kind, ticket):
        rules, total, gains = self.rules, histogram.sum(axis=0), [0.0]
        parent = self.step_and_score(total, rules.l2)[1]
        for left, l2, least_rows in self.candidates(histogram, kind, ticket):
            sides = np.stack([left, total - left])
            weights = self.criterion.diagonal(sides).sum(axis=1)
            if sides[:, -1].min() < max(rules.min_rows, least_rows):
                continue
            (before, first), (after, second) = (self.step_and_score(side, l2) for side in sides)
            gain = first + second - parent
            least = max(
                rules.min_gain, rules.min_gain_per_weight * weights.sum(), 1e-9 * abs(parent)
            )
            is_in_order = kind == records.CATEGORY or kind * (after - before) >= -1e-14
            if weights.min() >= rules.min_child_weight and gain > least + 1e-12 and is_in_order:
                gains.append(gain)
        return max(gains)


def search_every_way(case):
    arguments = case.queries, case.layout, case.rules, case.criterion
    splits = both("search", case.histograms(), *arguments)
    sources = case.by_row(), case.by_column(), case.gradients, case.rows
    from_rows = call(NATIVE, "search_rows", *sources, *arguments)
    np.testing.assert_array_equal(from_rows, splits)
    assert not splits[1].any()
    return splits


@pytest.mark.parametrize(
    ("shape", "form", "n_outputs"),
    [
        ("8-bit", Form.DIAGONAL, 1),
        pytest.param("sparse 8-bit", Form.DIAGONAL, 1, marks=thorough),
        pytest.param("16-bit", Form.DIAGONAL, 1, marks=thorough),
        ("sparse wide", Form.DIAGONAL, 1),
        pytest.param("8-bit", Form.DIAGONAL, 3, marks=thorough),
        ("sparse 8-bit", Form.SHARED, 3),
        ("8-bit", Form.FULL, 3),
        ("8-bit", Form.ENTROPY, 2),
    ],
)
@given(seed=SEEDS, largest=st.sampled_from([1, 2**30]))  # small gradients give many ties
def test_search_finds_the_best_split(shape, form, n_outputs, seed, largest):
    case = SearchCase(shape, seed, largest, form, n_outputs)
    split, query = search_every_way(case)[0], case.queries[0]
    rows = case.rows_of(case.segments[0])
    left, right = case.criterion.children(split)
    np.testing.assert_array_equal(left + right, case.sums(rows))
    if not len(rows):
        return

    histograms = np.split(case.histograms()[0], case.offsets[1:-1])
    drawn = tickets(query[records.KEY], len(histograms))
    gains = np.array(list(map(case.best_gain, histograms, case.layout.kinds, drawn)))
    lateness = (drawn - query[records.CUTOFF]).clip(0)
    last_chance = lateness[gains > 0].min(initial=2**32) * case.rules.draws_by_node
    gain = split[records.GAIN].view(np.float64)
    assert gain == pytest.approx(gains[lateness <= last_chance].max(initial=0), rel=1e-6)
    if gain:
        np.testing.assert_array_equal(left, case.sums(rows[case.goes_left(split, rows)]))
    if shape == "8-bit" and n_outputs == 1:
        arguments = case.histograms(), case.queries, case.layout, case.rules, case.criterion
        np.testing.assert_allclose(both("feature_gains", *arguments)[0], gains * (lateness == 0))


@pytest.mark.parametrize(("form", "n_outputs"), [(Form.DIAGONAL, 1), (Form.SHARED, 3)])
def test_small_sparse_nodes_are_searched_beside_a_large_one(form, n_outputs):
    n_splits = 0
    for seed in range(60):
        case = SearchCase("sparse wide", seed, 2 ** (seed % 2 * 30), form, n_outputs)
        case.rules = case.rules._replace(min_rows=1.0, min_gain=0.0, min_child_weight=0.0)
        sizes = case.random.permutation([2, 4, 9, len(case.rows) - 15])
        case.segments[:] = np.stack([sizes.cumsum() - sizes, sizes], axis=1)
        case.queries[:, records.SEGMENT] = case.segments
        n_splits += np.count_nonzero(search_every_way(case)[sizes < 5, records.GAIN])
    assert n_splits > 20


@pytest.mark.parametrize("shape", ["long", "sparse long"])
def test_threads_find_the_same_splits(shape):
    splits = [search_every_way(SearchCase(shape, seed, 1, Form.DIAGONAL, 1)) for seed in range(8)]
    assert np.count_nonzero(np.array(splits)[..., records.GAIN]) > 4


def test_a_threshold_lies_midway_between_the_filled_bins():
    case = SearchCase("8-bit", 0, 1, Form.DIAGONAL, 1)
    case.bins[:] = 1
    case.bins[:, 2] = np.where(case.gradients[:, 0] > 0, 200, 100)
    case.layout.kinds[:], case.queries[:, records.CUTOFF] = records.NUMBER, 2**32
    case.segments[0] = case.queries[0, records.SEGMENT] = 0, 300
    case.segments[2:] = case.queries[2:, records.SEGMENT] = 0
    assert list(search_every_way(case)[0, :2]) == [2, 149]
