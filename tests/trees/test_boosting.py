"""Whole models against scikit-learn, LightGBM and hand arithmetic."""

import numpy as np
import pandas as pd
import pytest
from helpers import features_and_target
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.tree import DecisionTreeRegressor

from shardfit import GBTClassifier, GBTRegressor

ONE_TREE = {"rounds": 1, "learning_rate": 1, "l2": 0}


@pytest.mark.parametrize("depth", [1, 2, 5, 9, 20])
def test_one_tree_is_scikit_learns_exact_tree(depth):
    """The deep ones have far more open nodes than a batch, so they reuse the pool's slots."""
    random = np.random.default_rng(depth)
    X = random.integers(0, 200, (30_000, 4)).astype(float)
    y = X @ [1, 1, -1, 1] + 30 * np.sin(X[:, 0] / 9) + random.normal(size=len(X))
    weight = random.uniform(1, 3, len(X))
    ours = GBTRegressor(max_depth=depth, min_rows=8, **ONE_TREE).fit(X, y, weight)
    theirs = DecisionTreeRegressor(max_depth=depth, min_samples_leaf=8).fit(X, y, weight)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-3)


def test_boosting_with_missing_values_and_l2_matches_scikit_learn():
    random = np.random.default_rng(0)
    X = random.integers(0, 40, (5000, 4)).astype(float)
    y = random.random(len(X)) < expit((X[:, 0] - X[:, 1]) / 10 + (X[:, 2] > 30))
    X[random.random(len(X)) < 0.1 + 0.2 * y, 0] = np.nan
    X[random.random(len(X)) < 0.3 - 0.2 * y, 1] = np.nan
    ours = GBTClassifier(rounds=15, max_depth=3, l2=5).fit(X, y)
    theirs = HistGradientBoostingClassifier(max_iter=15, max_depth=3, l2_regularization=5).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)


def test_one_split_separates_any_set_of_categories():
    X = pd.DataFrame({"c": list("abcdefgh") * 50})
    y = X.c.isin(list("aceh")) * 1.0
    np.testing.assert_allclose(
        GBTRegressor(max_depth=1, **ONE_TREE).fit(X, y).predict(X), y, atol=1e-8
    )


def test_thousands_of_categories_are_learned():
    random = np.random.default_rng(0)
    codes, effects = random.integers(3000, size=90_000), random.normal(size=3000)
    X, y = pd.DataFrame({"c": pd.Categorical(codes)}), effects[codes]
    assert GBTRegressor(rounds=60, learning_rate=0.3).fit(X, y).score(X, y) > 0.95


@pytest.mark.parametrize("n_low", [100, 300])
def test_missing_values_unseen_in_training_follow_the_majority(n_low):
    X = (np.arange(400) >= n_low)[:, None] * 1.0
    model = GBTRegressor(max_depth=1, **ONE_TREE).fit(X, X[:, 0])
    assert model.predict([[np.nan]])[0] == pytest.approx(float(n_low < 200), abs=1e-8)


def test_early_stopping_keeps_the_round_with_the_least_loss():
    (X, y), held = (features_and_target("binary", n_rows=400, seed=seed) for seed in (0, 1))
    settings = {"learning_rate": 0.7, "min_rows": 5}
    stopped = GBTClassifier(rounds=500, early_stopping=5, **settings).fit(X, y, eval_set=held)
    best = stopped.n_iter_
    models = [GBTClassifier(rounds=n, **settings).fit(X, y) for n in range(1, best + 6)]
    losses = [log_loss(held[1], model.predict_proba(held[0])) for model in models]
    assert 1 < best == np.argmin(losses) + 1
    assert stopped.digest_ == models[best - 1].digest_
    unstopped = GBTClassifier(rounds=40, early_stopping=0, **settings).fit(X, y, eval_set=held)
    assert unstopped.n_iter_ == 40


def test_validation_rows_of_one_class_do_not_stop_training():
    X, y = features_and_target("binary")
    assert GBTClassifier(rounds=30).fit(X, y, eval_set=(X, ["no"] * len(X))).n_iter_ == 30


@pytest.mark.parametrize(("given", "as_if"), [(2.0**-40, 1.0), (10 * 2.0**20, 10.0)])
def test_tiny_and_huge_weights_are_scaled_to_suit_the_penalty(given, as_if):
    X, y = features_and_target("regression")
    found, expected = (
        GBTRegressor(rounds=10).fit(X, y, np.full(len(y), w)) for w in (given, as_if)
    )
    assert found.digest_ == expected.digest_


def test_a_weight_of_two_is_a_repeated_row():
    random = np.random.default_rng(0)
    X, weight = random.integers(20, size=(2000, 3)), random.integers(4, size=2000)
    y = X @ [1, 2, 3] + random.normal(size=2000)
    model = GBTRegressor(rounds=10, max_depth=3, min_rows=1)
    weighted = model.fit(X, y, weight).predict(X)
    repeated = model.fit(X.repeat(weight, axis=0), y.repeat(weight)).predict(X)
    np.testing.assert_allclose(weighted, repeated, atol=1e-6)


@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0), (1e20, 0), (1, 1e9)])
def test_the_targets_unit_does_not_matter(scale, offset):
    X, y = features_and_target("regression")
    plain = GBTRegressor(rounds=10).fit(X, y).predict(X)
    moved = GBTRegressor(rounds=10).fit(X, y * scale + offset).predict(X)
    np.testing.assert_allclose((moved - offset) / scale, plain, atol=1e-5)


def hard_case(name, random):
    """Few distinct values, so that both libraries have the same bins and only sums can differ."""
    X = random.integers(0, 64, (400_000 if name == "rare positives" else 100_000, 6)) / 16 - 2
    signal = X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * (X[:, 3] > 0)
    noise = random.normal(size=len(X))
    if name == "lognormal":
        return X, np.exp(1.5 * signal + noise), np.ones(len(X))
    if name == "outlier":
        return X, np.where(np.arange(len(X)) == 0, 1e6, signal + noise), np.ones(len(X))
    if name == "wide weights":
        return X, signal + noise > 0, 10 ** random.uniform(0, 6, len(X))
    return X, signal + noise > np.quantile(signal + noise, 0.999), np.ones(len(X))


@pytest.mark.parametrize("name", ["lognormal", "outlier", "wide weights", "rare positives"])
def test_integer_gradients_cost_no_quality(name):
    X, y, weight = hard_case(name, np.random.default_rng(0))
    train, test = slice(len(X) // 2), slice(len(X) // 2, None)
    is_binary = y.dtype == bool
    ours = (GBTClassifier if is_binary else GBTRegressor)(rounds=100)
    theirs = (LGBMClassifier if is_binary else LGBMRegressor)(
        n_estimators=100, max_depth=6, num_leaves=64, reg_lambda=1, n_jobs=1, verbose=-1
    )

    def loss(model):
        model.fit(X[train], y[train], sample_weight=weight[train])
        if is_binary:
            return log_loss(y[test], model.predict_proba(X[test]), sample_weight=weight[test])
        if name == "outlier":  # the mean would measure only the few rows that share its leaf
            return np.median(np.abs(y[test] - model.predict(X[test])))
        return mean_squared_error(y[test], model.predict(X[test])) ** 0.5

    assert loss(ours) <= 1.02 * loss(theirs)
