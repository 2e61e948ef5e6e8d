"""Growth of many leaves a step, against a heap that takes one leaf at a time."""

import heapq
from itertools import count

import numpy as np
import pytest
from helpers import thorough
from hypothesis import given
from hypothesis import strategies as st
from kernel_cases import SEEDS

from shardfit import GBTRegressor
from shardfit.trees.growing import plan
from shardfit.trees.records import LEFT, THRESHOLD
from shardfit.trees.training import session

N_VALUES = 64
X = np.arange(N_VALUES, dtype=float)[:, None]
EXACT = {"rounds": 1, "learning_rate": 1, "l2": 0, "min_rows": 1, "max_depth": None}


@pytest.fixture(scope="module", params=[1, 3, 1000], ids="batch of {}".format)
def _any_batch(request):
    with pytest.MonkeyPatch.context() as patch:
        batch = property(lambda own: min(request.param, own._widest_level))
        patch.setattr(plan.Plan, "batch", batch)
        session._compiled.cache_clear()  # whose key does not hold the batch size
        yield
    session._compiled.cache_clear()


def thresholds_one_at_a_time(whole, n_leaves, growth):
    """The splits that the rule takes from a tree that was grown with no limit."""
    gains, _, rows = whole.statistics.T
    heap, age, taken = [], count(), []

    def push(node, depth):
        if whole.nodes[node, LEFT]:
            heapq.heappush(
                heap, (depth * (growth == "level"), -gains[node], next(age), node, depth)
            )

    push(0, 0)
    while heap and len(taken) < n_leaves - 1:
        *_, node, depth = heapq.heappop(heap)
        taken.append(whole.nodes[node, THRESHOLD])
        left = whole.nodes[node, LEFT]
        for child in (left, left + 1) if rows[left] > rows[left + 1] else (left + 1, left):
            push(child, depth + 1)
    return sorted(taken)


# Small whole targets are not rounded, so many of their gains are equal.
TARGETS = st.one_of(
    SEEDS.map(lambda seed: np.random.default_rng(seed).choice([0, 1, 2, 64], N_VALUES)),
    st.lists(st.integers(0, 3), min_size=8, max_size=8).map(lambda few: few * 8),
    st.lists(st.integers(0, 1000), min_size=N_VALUES, max_size=N_VALUES),
    st.just([2.0 ** (at / 3) for at in range(N_VALUES)]),  # a lopsided tree
    st.just([5] * N_VALUES),  # no split
)


@thorough
@pytest.mark.usefixtures("_any_batch")
@pytest.mark.parametrize(("n_leaves", "growth"), [(2, "leaf"), (21, "leaf"), (12, "level")])
@given(y=TARGETS)
def test_the_splits_are_those_of_one_leaf_at_a_time(n_leaves, growth, y):
    check(y, n_leaves, growth)


@pytest.mark.usefixtures("_any_batch")
def test_of_equal_gains_at_different_depths_the_older_is_taken():
    for seed in range(60):
        check(np.random.default_rng(seed).integers(2, size=N_VALUES), 21, "leaf")


def check(y, n_leaves, growth):
    whole = GBTRegressor(**EXACT).fit(X, y)._learned
    limited = GBTRegressor(**EXACT, max_leaves=n_leaves, growth=growth, workers=2, parallel="data")
    nodes = limited.fit(X, y)._learned.nodes
    expected = thresholds_one_at_a_time(whole, n_leaves, growth)
    assert sorted(nodes[nodes[:, LEFT] > 0, THRESHOLD]) == expected
    assert limited.digest_ == limited.set_params(workers=1).fit(X, y).digest_
