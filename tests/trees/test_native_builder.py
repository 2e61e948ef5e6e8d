"""The native grower's trees against those that are grown step by step in JAX."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import patch

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import OPTIMISED, features_and_target
from scipy.sparse import csr_array, random_array

from shardfit import GBTRegressor
from shardfit.parallel.workers import engine_settings
from shardfit.trees.growing import native_builder
from shardfit.trees.kernels.native import NativeKernels
from shardfit.trees.training import planning, session, trainer
from shardfit.trees.training.objectives import Logistic, Softmax, Squared

pytestmark = pytest.mark.usefixtures("native")


@pytest.fixture(autouse=True)
def _histograms_always(monkeypatch):
    monkeypatch.setattr(planning, "seconds_per_tree", lambda plan, _: plan.method != "subtract")


def in_jax(X, y, weight=None, **options):
    with patch.object(planning, "builds_natively", return_value=False):
        return GBTRegressor(**options).fit(X, y, weight)._learned


def assert_same(found, expected):
    assert found.digest == expected.digest
    np.testing.assert_array_equal(found.statistics, expected.statistics)


def check(X, y, weight=None, threads=(1, 4), modes=("data", "feature"), **options):
    """Gives the forest."""
    options = {"rounds": 3, "learning_rate": 0.5} | options
    expected = in_jax(X, y, weight, **options)
    teams = [{"threads": count} for count in threads]
    for team in teams + [{"workers": 3, "threads": 2, "parallel": mode} for mode in modes]:
        assert_same(GBTRegressor(**team, **options).fit(X, y, weight)._learned, expected)
    with patch.object(trainer, "boosts_natively", return_value=False):  # as for other losses
        assert_same(GBTRegressor(**team, **options).fit(X, y, weight)._learned, expected)
    return expected


def random_rules(seed, ordered):
    """None of these needs a new compilation."""
    random = np.random.default_rng(seed)
    return {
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
        "random_state": seed,
        random.choice(["increasing", "decreasing"]): ordered,
    }


def skewed_counts(n_rows, n_features=60):
    """From columns with no zero to some with one cell; with negative and missing values."""
    random = np.random.default_rng(0)
    shares = np.geomspace(1.5, 1 / n_rows, n_features)[random.permutation(n_features)]
    X = random.geometric(0.4, (n_rows, n_features)) * (random.random((n_rows, n_features)) < shares)
    X = X * np.where(np.arange(n_features) % 3, 1, random.normal(size=X.shape).round(1))
    X[:, ::7] = np.where((X[:, ::7] != 0) & (random.random((n_rows, 1)) < 0.3), np.nan, X[:, ::7])
    y = np.tanh(np.nan_to_num(X, nan=-2)) @ random.normal(size=n_features)
    return csr_array(X), y + random.normal(size=n_rows) / 4


def test_small_trees_of_any_depth_share_one_program():
    X, y = features_and_target("regression")
    model = GBTRegressor(rounds=3, loss="huber").fit(X, y)
    compiled = session._compiled.cache_info().misses
    sizes = [model.set_params(max_depth=x).fit(X, y)._learned.spans[0, 1] for x in (1, 2)]
    assert sizes == [3, 7]
    assert session._compiled.cache_info().misses == compiled


@pytest.mark.parametrize(
    ("is_sparse", "mode", "workers"),
    [
        (False, "auto", 1),
        (True, "auto", 1),
        (True, "auto", 2),
        (True, "data", 2),
        (True, "voting", 2),
        (False, "auto", 2),
        (False, "voting", 2),
    ],
)
def test_usual_fits_take_the_native_way(monkeypatch, is_sparse, mode, workers):
    monkeypatch.undo()
    monkeypatch.setattr(native_builder.NativeTreeBuilder, "grow", lambda *_: 1 / 0)
    table = skewed_counts(3000, 2000) if is_sparse else features_and_target("regression")
    with pytest.raises(ZeroDivisionError):
        GBTRegressor(threads=7, parallel=mode, workers=workers).fit(*table)


@pytest.mark.parametrize("drawn_by", ["tree", "node"])
def test_every_rule_gives_the_same_tree(drawn_by):
    X, y = features_and_target("regression", n_rows=30_000)
    for seed in range(12):
        weight = np.random.default_rng(seed).lognormal(sigma=2, size=len(y))
        check(X, y, weight, [4], feature_sample_by=drawn_by, **random_rules(seed, ["age", "gappy"]))


@pytest.mark.parametrize("drawn_by", ["tree", "node"])
def test_every_rule_gives_the_same_tree_on_sparse_rows(drawn_by):
    X, y = skewed_counts(9000)
    for seed in range(12):
        rules = random_rules(seed, [*range(0, 60, 5)]) | {"feature_sample_by": drawn_by}
        check(X, y, None, [1, 3], max_depth=9, **rules)


def test_a_sparse_child_of_more_rows_than_a_cell_can_count():
    X, y = skewed_counts(140_000, 8)
    X = csr_array(np.column_stack([X.toarray(), is_odd := np.arange(len(y)) % 2]))
    forest = check(X, y + 9 * is_odd, None, [2], ["data"], rounds=1, max_depth=3)
    assert forest.statistics[1, 2] == 70_000


def test_threads_share_the_rows_of_a_tall_sparse_table():
    X, y = skewed_counts(110_000, 30)
    X.data = X.data.round()
    keys = {"max_depth": 5, "row_sample": 0.9, "feature_sample": 0.7}
    forest = check(X, y, None, [1, 3], **keys)
    keys |= {"rounds": 3, "learning_rate": 0.5}
    assert GBTRegressor(**keys).fit(X.toarray(), y)._learned.digest == forest.digest
    keys |= {"workers": 2, "parallel": "voting", "top_k": 3}
    assert_same(GBTRegressor(**keys).fit(X, y)._learned, in_jax(X, y, **keys))


def test_sparse_features_of_several_parts_for_each_worker():
    random = np.random.default_rng(0)
    X = random_array((900, 20_000), density=0.12, format="csr", rng=random)
    y = X @ random.normal(size=X.shape[1])
    keys = {"rounds": 2, "max_depth": 4, "min_rows": 5}
    alone = GBTRegressor(**keys).fit(X, y)
    assert alone._fields.inputs.n_bins.sum() > 4 << 18  # native/grower/sparse_table.h's kPartBins
    keys |= {"workers": 2, "threads": 3}
    assert GBTRegressor(**keys, parallel="data").fit(X, y).digest_ == alone.digest_
    keys |= {"parallel": "voting", "top_k": 9}
    assert_same(GBTRegressor(**keys).fit(X, y)._learned, in_jax(X, y, **keys))


def test_there_is_no_vote_if_every_feature_would_win():
    X, y = skewed_counts(3000, 2000)
    data, voting = (
        GBTRegressor(rounds=2, workers=2, parallel=mode, top_k=2000).fit(X, y)
        for mode in ("data", "voting")
    )
    assert (voting.digest_, voting.parallel_) == (data.digest_, data.parallel_ | {"mode": "voting"})


def test_sparse_workers_with_no_features_or_no_rows():
    X, y = skewed_counts(3, 2)
    keys = {"rounds": 3, "min_rows": 1, "workers": 4, "top_k": 1}
    for mode in ("data", "voting"):
        found = GBTRegressor(**keys, parallel=mode).fit(X, y)._learned
        assert_same(found, in_jax(X, y, **keys, parallel=mode))
        assert found.spans[0, 1] > 1


def test_sparse_workers_send_only_filled_bins():
    X, y = skewed_counts(3000, 2000)
    model = GBTRegressor(rounds=2, max_depth=1, workers=2, parallel="data").fit(X, y)
    halves = X[:1500].tocoo(), X[1500:].tocoo()
    n_distinct = sum(np.unique([x.col, np.nan_to_num(x.data)], axis=1).shape[1] for x in halves)
    # Of its own, a worker keeps about half. A bin takes a byte for its place, and 8 to 11 more.
    assert 9 * 0.8 < model.parallel_["bytes_per_tree"] / (n_distinct / 4) < 12


@pytest.mark.parametrize("drawn_by", ["tree", "node"])
def test_a_vote_elects_the_same_features(drawn_by):
    X, y = features_and_target("regression", n_rows=6000)
    random, digests = np.random.default_rng(0), set()
    X = X.join(pd.DataFrame(random.normal(size=(len(X), 70)).round(1)).add_prefix("x"))
    order = np.argsort(X.age + 10 * random.normal(size=len(X)))  # so that workers disagree
    X, y = X.iloc[order], y.iloc[order]
    for seed in range(8):
        keys = {"workers": 3, "parallel": "voting", "top_k": 4, "feature_sample_by": drawn_by}
        keys |= random_rules(seed, ["age"]) | {"rounds": 3}
        found = GBTRegressor(threads=2, **keys).fit(X, y)
        assert_same(found._learned, in_jax(X, y, **keys))
        digests |= {found.digest_, found.set_params(parallel="data").fit(X, y).digest_}
    assert len(digests) > 8  # so the vote mattered


@pytest.mark.parametrize("drawn_by", ["tree", "node"])
def test_a_vote_elects_the_same_sparse_features(drawn_by):
    X, y = skewed_counts(6000)
    order, digests = np.argsort(y + 3 * np.random.default_rng(0).normal(size=len(y))), set()
    X, y = X[order], y[order]
    for seed in range(8):
        keys = {"workers": 3, "parallel": "voting", "top_k": 4, "feature_sample_by": drawn_by}
        keys |= random_rules(seed, [*range(0, 60, 5)]) | {"rounds": 3, "max_depth": 8}
        found = GBTRegressor(threads=2, **keys).fit(X, y)
        assert_same(found._learned, in_jax(X, y, **keys))
        digests |= {found.digest_, found.set_params(parallel="data").fit(X, y).digest_}
    assert len(digests) > 8


@pytest.mark.parametrize("metric", ["rmse", "mae"])  # with and without XLA
def test_threads_can_fit_on_several_workers_at_once(metric):
    X, y = features_and_target("regression")

    def digest(workers):
        model = GBTRegressor(rounds=30, workers=workers, parallel="data", metrics=[metric])
        return model.fit(X, y, np.arange(len(y)) % 3 + 1.0).digest_

    with ThreadPoolExecutor(3) as pool:
        assert len({*pool.map(digest, [1, 2, 4, 4, 2, 4, 4, 2])}) == 1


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
    for workers, mode in ((1, "auto"), (2, "data"), (2, "feature")):
        assert cramped.set_params(workers=workers, parallel=mode).fit(X, y).digest_ == forest.digest


def test_a_tree_that_outgrows_its_room_is_grown_again(monkeypatch):
    X, y = features_and_target("regression", n_rows=400)
    options = {"rounds": 2, "max_depth": None, "min_rows": 2}
    roomy = GBTRegressor(**options).fit(X, y)
    assert roomy._learned.spans[0, 1] > 2 * planning._MIN_SPLITS + 1
    monkeypatch.setattr(planning, "_FIRST_ROOM_BYTES", 0)
    sparse = csr_array(X.drop(columns="city").to_numpy(float))
    for team in ({}, *({"workers": 2, "parallel": mode} for mode in ("data", "feature"))):
        assert GBTRegressor(**options, **team).fit(X, y).digest_ == roomy.digest_
    assert_same(GBTRegressor(**options).fit(sparse, y)._learned, in_jax(sparse, y, **options))


def test_all_rows_stand_in_for_an_empty_sample():
    X, y = np.arange(6.0)[:, None], np.arange(6.0)
    forest = check(X, y, threads=[1], row_sample=1e-9, min_rows=1)
    assert forest.statistics[0, 2] == 6


@pytest.mark.parametrize("n_features", [14, 19, 25, 39, 64, 67])
def test_rows_that_are_staged_give_the_same_tree(n_features):
    """There is no padding after the last row, and the last group of features has any size."""
    X = np.random.default_rng(0).normal(size=(64 * 101, n_features))
    check(X, X[:, -1] * X[:, -2] + np.sin(X).sum(axis=1), threads=[2], modes=[], rounds=2)


@pytest.mark.parametrize(
    ("objective", "n_outputs"), [(Squared(), 1), (Logistic(), 1), (Softmax(), 3), (Softmax(), 11)]
)
def test_native_derivatives_have_the_objectives_bits(objective, n_outputs):
    random = np.random.default_rng(n_outputs)
    shape = n_outputs, 64 * 301
    margins = random.normal(size=shape) * 10.0 ** random.uniform(-3, 2, shape)
    margins[:, :3] = 0.0, -1e300, 1e300
    target = random.integers(max(n_outputs, 2), size=shape[1]).astype(float)
    twins = (
        partial(NativeKernels(3).derivatives, is_squared=objective == Squared()),
        objective.derivatives,
    )
    with engine_settings():
        found, expected = (
            jax.jit(twin, compiler_options=OPTIMISED)(margins, target) for twin in twins
        )
    np.testing.assert_array_equal(np.array(found).view(np.int64), np.array(expected).view(np.int64))
