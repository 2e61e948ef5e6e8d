"""A lone worker's native tree against the one that two workers grow step by step in JAX."""

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import OPTIMISED, features_and_target

from shardfit import GBTRegressor
from shardfit.parallel.workers import engine_settings
from shardfit.trees.growing import native_builder
from shardfit.trees.kernels.native import NativeKernels
from shardfit.trees.training import planning, session
from shardfit.trees.training.objectives import Logistic, Softmax

pytestmark = pytest.mark.usefixtures("native")


@pytest.fixture(autouse=True)
def _histograms_always(monkeypatch):
    monkeypatch.setattr(planning, "seconds_per_tree", lambda plan, _: plan.method != "subtract")


def check(X, y, weight=None, threads=(1, 4), **options):
    """Gives the forest."""
    options = {"rounds": 3, "learning_rate": 0.5} | options
    expected = GBTRegressor(workers=2, parallel="data", **options).fit(X, y, weight)._learned
    for count in threads:
        found = GBTRegressor(threads=count, **options).fit(X, y, weight)._learned
        assert found.digest == expected.digest
        np.testing.assert_array_equal(found.statistics, expected.statistics)
    return expected


def test_small_trees_of_any_depth_share_one_program():
    X, y = features_and_target("regression")
    GBTRegressor(rounds=3).fit(X, y)
    compiled = session._compiled.cache_info().misses
    sizes = [GBTRegressor(rounds=3, max_depth=x).fit(X, y)._learned.spans[0, 1] for x in (1, 2)]
    assert sizes == [3, 7]
    assert session._compiled.cache_info().misses == compiled


def test_a_lone_worker_takes_the_native_way(monkeypatch):
    monkeypatch.setattr(native_builder.NativeTreeBuilder, "make", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        GBTRegressor(threads=7).fit(*features_and_target("regression"))


@pytest.mark.parametrize("drawn_by", ["tree", "node"])
def test_every_rule_gives_the_same_tree(drawn_by):
    X, y = features_and_target("regression", n_rows=30_000)
    for seed in range(12):  # none of these needs a new compilation
        random = np.random.default_rng(seed)
        rules = {
            "l1": random.choice([0, 5]),
            "l2": random.choice([0, 1, 50]),
            "max_leaf_weight": random.choice([None, 0.4]),
            "min_gain": random.choice([0, 2]),
            "min_child_weight": random.choice([0, 60]),
            "min_rows": random.choice([1, 30]),
            "min_set_rows": random.choice([1, 200]),
            "category_smoothing": random.choice([0, 10]),
            "random_thresholds": seed % 3,
            "row_sample": random.uniform(0.1, 0.9),
            "feature_sample": random.uniform(0.2, 0.9),
            random.choice(["increasing", "decreasing"]): ["age", "gappy"],
        }
        weight = random.lognormal(sigma=2, size=len(y))
        check(X, y, weight, [4], feature_sample_by=drawn_by, random_state=seed, **rules)


@pytest.mark.parametrize("growth", ["leaf", "level"])
def test_equal_gains_take_their_turns_in_the_same_order(growth):
    """Every combination of ten bits, so that all nodes of a level gain the same."""
    X = (np.arange(1 << 15)[:, None] >> np.arange(10) & 1).astype(float)
    options = {"max_depth": None, "max_leaves": 45, "growth": growth, "l2": 0}
    forest = check(X, X @ 2.0 ** np.arange(10), threads=[4], **options)
    assert (forest.spans[:, 1] == 2 * 45 - 1).all()


def test_many_tiles_and_wide_bins_in_a_pool_that_is_too_small(monkeypatch):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(9000, 135)).round(1)).rename(columns=str)
    X["shop"] = pd.Categorical(random.integers(400, size=len(X)))
    y = X["3"] * X["130"] + X["70"] + np.sin(X.shop.cat.codes) + random.normal(size=len(X))
    forest = check(X, y, threads=[3], max_leaves=40, max_depth=7)
    monkeypatch.setattr(native_builder, "_LARGEST_POOL", 1 << 20)  # four histograms
    cramped = GBTRegressor(rounds=3, learning_rate=0.5, max_leaves=40, max_depth=7, threads=2)
    assert cramped.fit(X, y).digest_ == forest.digest


def test_a_tree_that_outgrows_its_room_is_grown_again(monkeypatch):
    X, y = features_and_target("regression", n_rows=400)
    options = {"rounds": 2, "max_depth": None, "min_rows": 2}
    roomy = GBTRegressor(**options).fit(X, y)
    assert roomy._learned.spans[0, 1] > 2 * planning._MIN_SPLITS + 1
    monkeypatch.setattr(planning, "_FIRST_ROOM_BYTES", 0)
    assert GBTRegressor(**options).fit(X, y).digest_ == roomy.digest_


def test_all_rows_stand_in_for_an_empty_sample():
    X, y = np.arange(6.0)[:, None], np.arange(6.0)
    forest = check(X, y, threads=[1], row_sample=1e-9, min_rows=1)
    assert forest.statistics[0, 2] == 6


@pytest.mark.parametrize("n_outputs", [1, 3, 11])
def test_native_derivatives_have_the_objectives_bits(n_outputs):
    random = np.random.default_rng(n_outputs)
    shape = n_outputs, 64 * 301
    margins = random.normal(size=shape) * 10.0 ** random.uniform(-3, 2, shape)
    margins[:, :3] = 0.0, -1e300, 1e300
    target = random.integers(max(n_outputs, 2), size=shape[1]).astype(float)
    twins = (
        NativeKernels(3).log_loss_derivatives,
        (Softmax if n_outputs > 1 else Logistic)().derivatives,
    )
    with engine_settings():
        found, expected = (
            jax.jit(twin, compiler_options=OPTIMISED)(margins, target) for twin in twins
        )
    np.testing.assert_array_equal(np.array(found).view(np.int64), np.array(expected).view(np.int64))
