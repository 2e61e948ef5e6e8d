"""`auto` as an estimator: its blend, its budget, and tables that are hard to fold."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import TASKS, features_and_target, thorough
from scipy.sparse import csr_array
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

from shardfit import AutoClassifier, AutoRegressor, GBTClassifier, GBTRegressor
from shardfit.data.target import Target
from shardfit.fields.binning import bins_of
from shardfit.fields.meta import Field, FieldMeta
from shardfit.model import Model
from shardfit.trees.auto.portfolio import Portfolio
from shardfit.trees.forecast import TableSize
from shardfit.trees.forest import blended
from shardfit.trees.params import AutoParams

BY_FOLDS = "a repeated row can lie in two folds, and a weighted one cannot"


@thorough
@parametrize_with_checks(
    [AutoClassifier(effort="quick"), AutoRegressor(effort="quick")],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": BY_FOLDS for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_it_beats_the_default_and_its_own_estimate_holds_on_new_rows():
    X, y = features_and_target("binary", n_rows=21_000)
    auto, plain = AutoClassifier().fit(X[:1000], y[:1000]), GBTClassifier().fit(X[:1000], y[:1000])
    ours, theirs = (log_loss(y[1000:], x.predict_proba(X[1000:])) for x in (auto, plain))
    assert ours < 0.9 * theirs
    (blend,) = (row for row in auto.leaderboard_ if row["model"]["algorithm"] == "auto")
    assert blend["loss"] == pytest.approx(ours, abs=3 * blend["spread"] / np.sqrt(5))
    assert sum(row.get("weight", 0) for row in auto.leaderboard_) == pytest.approx(1)
    assert [len(row["folds"]) for row in auto.leaderboard_] == [5] * 6
    assert AutoClassifier(threads=1).fit(X[:1000], y[:1000]).digest_ == auto.digest_


def test_a_blend_is_the_weighted_sum_of_its_forests_margins():
    X, y = features_and_target("multiclass")
    X = X.assign(band=(X.age // 5).astype(str))
    keys = [{}, {"target_statistics": True, "few_categories": 12}, {"target_statistics": True}]
    models = [GBTClassifier(rounds=3, **own).fit(X, y) for own in keys]
    forests, fields, weights = [x._learned for x in models], models[0]._fields, [0.5, 0.2, 0.3]
    assert [len(forest.encodings) for forest in forests] == [0, 1, 2]
    bins = bins_of(fields, next(models[0]._read(X)))
    expected = sum(x * forest.margins(bins) for x, forest in zip(weights, forests, strict=True))
    np.testing.assert_allclose(blended(forests, weights, 6).margins(bins), expected, atol=1e-12)


@pytest.mark.parametrize("task", TASKS)
def test_contributions_are_of_the_raw_columns_and_add_up(task):
    X, y = features_and_target(task, n_rows=400)
    X["day"] = pd.Timestamp("2020") + pd.to_timedelta(X.age * 17, "D")
    kind = AutoRegressor if task == "regression" else AutoClassifier
    fitted = pickle.loads(pickle.dumps(kind(effort="quick").fit(X, y)))
    found = Model("auto", fitted._fields, fitted._learned).score(X[:30], explain=True)
    margins = fitted._learned.margins(bins_of(fitted._fields, next(fitted._read(X[:30]))))
    parts = found.filter(like="contribution_")
    assert list(parts) == [f"contribution_{name}" for name in X]
    np.testing.assert_allclose(parts.sum(axis=1) + found.base_value, margins.max(axis=1))


def test_weights_and_monotone_constraints_hold():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"x": random.integers(30, size=2000), "z": random.integers(12, size=2000).astype(str)}
    )
    is_heavy = random.random(2000) < 0.5
    y = np.sin(X.x / 2) + X.x / 10 + 10 * is_heavy
    model = AutoRegressor(increasing=["x"]).fit(X, y, np.where(is_heavy, 9, 1))
    assert np.mean(model.predict(X) - y + 10 * is_heavy) == pytest.approx(9, abs=0.2)
    by_x = [model.predict(X[:50].assign(x=x)) for x in range(30)]
    assert np.diff(by_x, axis=0).min() >= 0 < np.ptp(by_x, axis=0).min()


@pytest.mark.parametrize("counts", [(1, 1), (40, 1), (40, 2), (40, 40, 1), (3, 3, 3)], ids=str)
def test_rare_classes_keep_about_their_share(counts, caplog):
    y = np.repeat(np.arange(len(counts)), counts)
    model = AutoClassifier(effort="quick").fit(np.zeros((len(y), 1)), y)
    np.testing.assert_allclose(model.predict_proba([[0]])[0], np.divide(counts, len(y)), rtol=0.5)
    assert ("too few rows" in caplog.text) == (counts[1] == 1) == (not model.leaderboard_)


@thorough
def test_sparse_rows_and_a_constant_target():
    X = np.random.default_rng(0).normal(size=(500, 6)).clip(0)
    y = X[:, 0] - X[:, 1]
    assert AutoRegressor(effort="quick").fit(csr_array(X), y).score(csr_array(X), y) > 0.95
    assert AutoRegressor(effort="quick").fit(X, np.full(500, 3.0)).predict(X) == pytest.approx(3)


def portfolio_of(effort, n_rows, n_columns=30):
    features = [Field(str(at), "feature", "number", edges=[0]) for at in range(n_columns)]
    fields = FieldMeta(features, Target("y", "number", "regression"), [])
    return Portfolio.of(AutoParams(effort=effort), TableSize(fields, n_rows, 0))


def test_less_effort_or_more_rows_mean_fewer_fits():
    sizes = [10**power for power in range(2, 10)]
    portfolios = [[portfolio_of(x, n) for n in sizes] for x in ("quick", "normal", "thorough")]
    n_fits = np.array([[len(x.members) * x.n_held for x in own] for own in portfolios])
    assert (np.diff(n_fits, axis=0) > 0).all()
    assert (np.diff(n_fits, axis=1) <= 0).all()
    assert n_fits[:, [0, -1]].tolist() == [[5, 1], [25, 2], [48, 3]]


def test_a_members_keys_are_those_of_a_boosted_model():
    X, y = features_and_target("regression", n_rows=200)
    for keys in portfolio_of("thorough", 200).members:
        assert GBTRegressor(**keys | {"rounds": 20}).fit(X, y).score(X, y) > 0.2
