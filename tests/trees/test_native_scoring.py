"""Native scoring, by sieve and by walk, against NumPy on random trees."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_cases import SEEDS
from scipy.sparse import csr_array

from shardfit.fields.sparse import SparseBins
from shardfit.trees.forest import Forest, starts_of

pytestmark = pytest.mark.usefixtures("native")

N_FEATURES = 5


def random_forest(random, leaf_counts, n_bins, n_outputs, leaf_width):
    """Trees of any shape, each with its nodes in the order in which they grew."""
    nodes, sets = [], []
    for n_leaves in leaf_counts:
        tree, leaves, is_deep = (
            np.zeros((2 * n_leaves - 1, 6), np.int32),
            [0],
            random.random() < 0.2,
        )
        for left in range(1, len(tree), 2):
            node = leaves.pop(-1 if is_deep and left < 60 else random.integers(len(leaves)))
            members = random.integers(n_bins, size=random.choice([0, 0, 1, 9])).tolist()
            test = random.integers([0, 1, 0], [N_FEATURES, n_bins, 2])
            tree[node] = *test, len(members), len(sets), left
            sets += members
            leaves += [left, left + 1]
        nodes.append(tree)
    sizes = np.array([len(tree) for tree in nodes])
    outputs = np.arange(len(sizes)) * leaf_width % n_outputs
    spans = np.column_stack([starts_of(sizes), sizes, outputs]).astype(np.int32)
    values, base = random.normal(size=(sizes.sum(), leaf_width)), random.normal(size=n_outputs)
    return Forest(base, spans, np.concatenate(nodes), np.int32(sets), values, np.empty((0, 3)))


def margins_by_numpy(forest, bins):
    margins = np.tile(forest.base, (len(bins), 1))
    for root, _, output in forest.spans:
        waiting = [(root, np.arange(len(bins)))]
        while waiting:
            node, rows = waiting.pop()
            feature, threshold, missing_left, set_size, set_start, left = forest.nodes[node]
            if not left:
                margins[rows, output : output + forest.values.shape[1]] += forest.values[node]
            elif len(rows):
                own, members = bins[rows, feature], forest.sets[set_start:][:set_size]
                by_order = np.where(own == 0, bool(missing_left), own <= threshold)
                goes_left = (own[:, None] == members).any(axis=1) if set_size else by_order
                waiting += [(root + left, rows[goes_left]), (root + left + 1, rows[~goes_left])]
    return margins


def check_scores(seed, leaf_counts, n_rows, n_bins=256, outputs=(1, 1), kernels="native"):
    random = np.random.default_rng(seed)
    forest = random_forest(random, leaf_counts, n_bins, *outputs)
    bins = random.integers(n_bins, size=(n_rows, N_FEATURES)).astype(np.min_scalar_type(n_bins - 1))
    zero_bins = random.integers(1, n_bins, N_FEATURES, np.int32)
    bins[random.random(bins.shape) < 0.1] = 0
    bins = np.where(random.random(bins.shape) < 0.2, zero_bins.astype(bins.dtype), bins)
    where = np.nonzero(bins != zero_bins)
    expected = margins_by_numpy(forest, bins)
    for given_bins in (bins, SparseBins(csr_array((bins[where], where), bins.shape), zero_bins)):
        np.testing.assert_array_equal(forest.margins(given_bins, kernels), expected)


@given(
    SEEDS,
    st.lists(st.integers(1, 70), min_size=1, max_size=9),
    st.sampled_from([0, 1, 23, 24, 256, 270, 700]),
    st.sampled_from([3, 12, 256, 257, 65_536]),
    st.sampled_from([(1, 1), (3, 1), (3, 3), (4, 2)]),
)
def test_margins_are_the_leaves_added_in_order(seed, leaf_counts, n_rows, n_bins, outputs):
    check_scores(seed, leaf_counts, n_rows, n_bins, outputs)


@pytest.mark.parametrize("leaf_counts", [[256, 257, 512, 513, 2048], [3, 2049]])
def test_large_trees_score_alike_on_both_sides_of_the_sieves_limits(leaf_counts):
    check_scores(0, leaf_counts, 4200)


def test_threads_share_a_scorer():
    check_scores(0, [2] * 600, 5000)


def test_the_plain_kernel_scores_alike():
    check_scores(0, [1, 9, 30], 100, 12, (3, 1), "plain")


def test_a_forest_that_has_scored_can_be_copied_and_outlived():
    forest, bins = random_forest(np.random.default_rng(0), [9], 7, 1, 1), np.eye(60, 5, dtype="u1")
    expected = forest.margins(bins)
    copies = copy.deepcopy(forest), pickle.loads(pickle.dumps(forest))
    del forest
    for other in copies:
        np.testing.assert_array_equal(other.margins(bins), expected)


def test_scoring_needs_no_jax_backend_and_no_avx2():
    rows = Path(__file__).parents[1] / "stored" / "gbt-format-1.csv"
    code = (
        "import sys, numpy as np, pandas as pd, shardfit\n"
        "rows = pd.concat([pd.read_csv(sys.argv[1], keep_default_na=False, na_values=[''])] * 20)\n"
        "scores = shardfit.load(sys.argv[1].removesuffix('.csv')).score(rows)\n"
        "np.testing.assert_allclose(scores.score, rows.score, rtol=1e-12)"
    )
    env = os.environ | {"JAX_PLATFORMS": "absent", "SHARDFIT_NO_AVX2": "1"}
    subprocess.run([sys.executable, "-c", code, rows], env=env, check=True, timeout=120)
