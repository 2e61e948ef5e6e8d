"""The parallel modes: the same trees in each, and what they send."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse
from helpers import features_and_target, thorough

from shardfit import GBTClassifier, GBTRegressor, RandomForestClassifier
from shardfit.trees.growing.sharding import FeatureShares
from shardfit.trees.records import FEATURE
from shardfit.trees.training import planning

SAMPLED = {"rounds": 6, "max_depth": 4, "min_rows": 3, "row_sample": 0.7, "feature_sample": 0.7}


@cache
def table(layout):
    """Three features, so four workers are more. Rows are sorted by label, and do not divide evenly.

    The first feature nearly settles the label, so the root's children are empty on some workers.
    """
    random = np.random.default_rng(0)
    X = random.normal(size=(1003, 3)) * (random.random((1003, 3)) < [0.9, 0.3, 0.1])
    X[random.random(len(X)) < 0.1, 1] = np.nan
    y = 9 * X[:, 0] + np.nan_to_num(X[:, 1], nan=2) + X[:, 2] + random.logistic(size=len(X)) > 0
    order = np.lexsort((X[:, 0], y))
    return scipy.sparse.csr_array(X[order]) if layout == "sparse" else X[order], y[order]


@cache
def sampled_digest():
    return GBTClassifier(**SAMPLED).fit(*table("dense")).digest_


@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize(
    ("mode", "workers"),
    [*((mode, n) for mode in ("data", "feature") for n in (2, 3, 4)), ("data", 1), ("voting", 4)],
)
def test_every_mode_gives_one_digest(mode, workers, layout):
    """A tree draws two features, so a vote for two leaves out none that counts."""
    model = GBTClassifier(parallel=mode, workers=workers, top_k=2, **SAMPLED).fit(*table(layout))
    assert model.parallel_["mode"] == mode
    assert model.digest_ == sampled_digest()


@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize("method", ["subtract", "rebuild", "rows"])
def test_every_method_gives_that_digest(method, layout, monkeypatch, native):
    monkeypatch.setattr(planning, "seconds_per_tree", lambda plan, _: plan.method != method)
    model = GBTClassifier(parallel="feature", workers=2, **SAMPLED)
    assert model.fit(*table(layout)).digest_ == sampled_digest()


@pytest.mark.parametrize(
    ("mode", "layout"),
    [("data", "dense"), ("feature", "dense"), ("feature", "sparse"), ("voting", "dense")],
)
def test_the_grower_in_jax_gives_that_digest(mode, layout, monkeypatch):
    expected = sampled_digest()
    monkeypatch.setattr(planning, "builds_natively", lambda *_: False)
    model = GBTClassifier(parallel=mode, workers=4, top_k=3, **SAMPLED)
    assert model.fit(*table(layout)).digest_ == expected


def test_plain_kernels_give_that_digest_by_feature_on_sparse_rows():
    model = GBTClassifier(parallel="feature", workers=2, kernels="plain", **SAMPLED)
    assert model.fit(*table("sparse")).digest_ == sampled_digest()


@thorough
@pytest.mark.parametrize(
    ("task", "model"),
    [
        ("multiclass", GBTClassifier(rounds=4, multiclass="full_hessian", max_leaves=9)),
        ("regression", GBTRegressor(rounds=4, loss="absolute", row_sample=0.8, increasing=["age"])),
        ("multiclass", RandomForestClassifier(trees=3, impurity="entropy")),
    ],
)
def test_every_kind_of_tree_is_the_same_in_every_mode(task, model):
    X, y = features_and_target(task)
    weight = np.random.default_rng(0).lognormal(size=len(y))
    results = []
    for workers, mode in ((1, "auto"), (3, "feature"), (2, "voting")):
        model.set_params(workers=workers, parallel=mode).fit(X, y, weight)
        results.append((model.digest_, getattr(model, "oob_metrics_", None)))
    assert results[0] == results[1] == results[2]


def test_the_vote_elects_by_local_gain_times_local_rows():
    """Feature 0 is the best overall, but constant on each worker, so nobody nominates it."""
    random = np.random.default_rng(0)
    X = random.integers(2, size=(2000, 6)).astype(float)
    X[:, 0] = np.arange(2000) >= 1000
    y = 9 * X[:, 0] + np.where(X[:, 0], 2 * X[:, 2], 3 * X[:, 4]) + X[:, 5] / 2
    stump = GBTRegressor(rounds=1, max_depth=1, workers=2, parallel="voting", top_k=1)
    assert stump.fit(X, y)._learned.nodes[0, FEATURE] == 4
    assert stump.set_params(parallel="data").fit(X, y)._learned.nodes[0, FEATURE] == 0


def bytes_sent_by_mode():
    random = np.random.default_rng(0)
    X = random.integers(62, size=(4096, 400)).astype(np.float32)
    y = X[:, 7] + X[:, 300] + random.normal(size=len(X))
    sent, digests = {}, set()
    for mode in ("data", "feature", "voting"):
        model = GBTRegressor(rounds=2, max_depth=2, workers=4, parallel=mode, top_k=4).fit(X, y)
        sent[mode] = model.parallel_["bytes_per_tree"]
        digests.add(model.digest_)
    assert len(digests) == 1  # the vote finds the two features that matter
    return sent


def test_native_workers_send_only_the_bits_that_sums_need(native):
    """A bin has 8 to 17 of a worker's rows: some 33 bits for each sum, and 5 for the count."""
    sent, cells = bytes_sent_by_mode(), 62 * 3 / 4
    assert 8 * 2 * 400 * cells < sent["data"] < 10 * 2 * 400 * cells
    # A bit for each row, three times, from the split's owner to the others; and the best splits.
    assert 3 * (4096 / 8) * 3 / 4 < sent["feature"] - 3 * 3 * 13 * 8 < 1700
    assert 8 * 3 * 4 * cells < sent["voting"] < sent["data"] / 30


@thorough
def test_sums_too_large_to_pack_travel_whole():
    X = (np.arange(12_000_000) % 50 == 0).astype(np.float32)[:, None].repeat(2, axis=1)
    y = np.where(np.arange(len(X)) < len(X) / 2, 1.0, -1.0) + X[:, 0] / 2
    stump = GBTRegressor(rounds=1, max_depth=1, parallel="data")
    assert stump.fit(X, y).digest_ == stump.set_params(workers=2).fit(X, y).digest_
    assert stump._learned.spans[0, 1] == 3


def test_bytes_sent_in_jax_follow_the_arithmetic(monkeypatch):
    monkeypatch.setattr(planning, "builds_natively", lambda *_: False)
    sent = bytes_sent_by_mode()
    # A tree searches three nodes, two of them built. Each worker keeps a quarter of what it has.
    feature_bytes, small_change = 63 * 3 * 8, 3 * 3 * 13 * 8 + 24
    assert sent["data"] == pytest.approx(2 * 400 * feature_bytes * 3 / 4, rel=0.03)
    # One partition and a walk of two levels. An all-reduce sends each share twice.
    assert sent["feature"] == 3 * (4096 / 8) * 2 * 3 / 4 + small_change
    assert 3 * 4 * feature_bytes * 3 / 4 < sent["voting"] < sent["data"] / 20


@pytest.mark.parametrize(("shape", "expected"), [((400_000, 8), "data"), ((2000, 1000), "feature")])
def test_auto_picks_by_the_shape_and_says_why(shape, expected, caplog, monkeypatch):
    class Planned(Exception):
        pass

    def stop(session, problem, planned, *_):
        raise Planned(planned.plan.mode)

    monkeypatch.setattr("shardfit.trees.training.session.Session.__init__", stop)
    X = np.random.default_rng(0).random(shape, np.float32)
    with caplog.at_level("INFO"), pytest.raises(Planned, match=expected):
        GBTRegressor(workers=4).fit(X, X[:, 0])
    assert f"Chose the {expected}-parallel mode" in caplog.text
    assert f"{shape[0]:,} rows, {shape[1]:,} features" in caplog.text


def test_features_are_shared_out_by_their_stored_cells():
    loads = 100_000 // np.arange(20, 5020)
    shares = FeatureShares.balanced(np.full(5000, 3), np.zeros(5000, np.int32), loads, 4)
    held = [loads[shares.of(rank)].sum() for rank in range(4)]
    assert sum(held) == loads.sum()
    assert max(held) < 1.02 * loads.sum() / 4
