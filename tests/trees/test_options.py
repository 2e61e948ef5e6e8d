"""Each option of a boosted tree against a brute-force search, or against scikit-learn.

Most fits are of one table, so that they share a few compiled programs.
"""

from dataclasses import fields, is_dataclass
from itertools import combinations

import jax
import numpy as np
import pandas as pd
import pytest
from brute_force import BruteForce
from helpers import features_and_target
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_pinball_loss

from shardfit import GBTClassifier, GBTRegressor, InputError
from shardfit.trees.records import FEATURE, LEFT
from shardfit.trees.training import objectives

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(12, size=(1000, 5)).astype(float)
Y = X[:, 0] / 3 + 2 * np.sin(X[:, 1]) - X[:, 2] * (X[:, 3] > 6) / 4 + RANDOM.normal(size=len(X))
WEIGHT = RANDOM.uniform(1, 3, len(X))
ONE_TREE = {"rounds": 1, "learning_rate": 1, "max_depth": 4}


def brute_force(gradients, hessians=1.0, rows=slice(None), **options):
    hessians = np.broadcast_to(hessians * WEIGHT, len(X))[rows, None, None]
    return BruteForce(X[rows], (gradients * WEIGHT)[rows, None], hessians, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"l1": 40.0},
        {"l2": 90.0},
        {"max_leaf_weight": 1.5},
        {"min_gain": 60.0},
        {"min_child_weight": 150.0},
        {"min_rows": 55},
        {"l1": 15.0, "l2": 0.0, "max_leaf_weight": 2.0, "min_gain": 5.0},
        {"max_leaves": 7},
        {"max_leaves": 7, "growth": "level"},
        {"increasing": [1]},
        {"decreasing": [1, 3], "increasing": [0], "l1": 9.0, "max_leaf_weight": 2.0},
    ],
    ids=str,
)
def test_an_option_gives_the_brute_force_tree(options):
    mean = np.average(Y, weights=WEIGHT)
    expected = brute_force(mean - Y, **options)
    assert not np.allclose(expected.values(), brute_force(mean - Y).values())
    model = GBTRegressor(**ONE_TREE | options).fit(X, Y, WEIGHT)
    np.testing.assert_allclose(model.predict(X), mean + expected.values()[:, 0], atol=1e-6)

    features = [split.feature for split in expected.splits]
    measures = {
        "count": None,
        "gain": [split.gain for split in expected.splits],
        "cover": [expected.weight(split.rows) for split in expected.splits],
    }
    for name, values in measures.items():
        np.testing.assert_allclose(model.importances_[name], np.bincount(features, values, 5), 1e-6)


def test_leaf_wise_boosting_with_no_depth_limit_matches_scikit_learn():
    y = np.exp(Y / 2)  # whose long tail makes the trees deep
    ours = GBTRegressor(rounds=8, max_depth=None, max_leaves=25, min_rows=3).fit(X, y)
    theirs = HistGradientBoostingRegressor(
        max_iter=8, max_leaf_nodes=25, min_samples_leaf=3, l2_regularization=1
    ).fit(X, y)
    assert max(trees[0].get_max_depth() for trees in theirs._predictors) > 6
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-5)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_a_constrained_model_is_monotone_everywhere(loss):
    gappy = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)
    model = GBTRegressor(rounds=40, max_depth=4, loss=loss, increasing=["x1"], decreasing=[3])
    model.fit(gappy, Y, WEIGHT)
    for feature, sign in ((1, 1), (3, -1)):
        swept = np.where(np.arange(5) == feature, np.arange(-1, 13)[:, None, None], gappy)
        rises = sign * np.diff(model.predict(swept.reshape(-1, 5)).reshape(14, -1), axis=0)
        assert rises.min() >= 0
        assert rises.max() > 0.1


def test_a_constrained_quantile_does_not_depend_on_the_targets_unit():
    model = GBTRegressor(rounds=40, max_depth=4, loss="absolute", increasing=[0], decreasing=[2])
    usual, tiny = (model.fit(X, Y * unit, WEIGHT).predict(X) / unit for unit in (1, 2.0**-17))
    np.testing.assert_allclose(tiny, usual, rtol=1e-12)
    assert np.abs(usual - Y).mean() < 1  # the noise alone gives 0.8


def test_a_quantile_moves_off_a_cap_that_many_targets_share():
    model = GBTRegressor(loss="quantile", quantile=0.9, rounds=80, max_depth=4)
    assert model.fit(X, Y.clip(max=2), WEIGHT).predict(X).min() < 0


@pytest.mark.parametrize(
    ("multiclass", "options"),
    [("vector", {}), ("vector", {"l1": 5.0, "max_leaf_weight": 1.0}), ("full_hessian", {})],
)
def test_vector_leaves_give_the_brute_force_trees(multiclass, options):
    y = np.digitize(Y, [-1, 1, 3])
    is_class = np.eye(4)[y]
    margins = np.tile(np.log(np.average(is_class, 0, WEIGHT)), (len(X), 1))
    for _ in range(2):
        p = softmax(margins, axis=1)
        hessians = p[:, :, None] * (np.eye(4) - p[:, None, :]) * WEIGHT[:, None, None]
        if multiclass == "vector":
            hessians *= np.eye(4) * 4 / 3
        tree = BruteForce(X, (p - is_class) * WEIGHT[:, None], hessians, **options)
        margins += 0.5 * tree.values()
    model = GBTClassifier(
        rounds=2, learning_rate=0.5, max_depth=4, multiclass=multiclass, **options
    )
    model.fit(X, y, WEIGHT)
    np.testing.assert_allclose(model.predict_proba(X), softmax(margins, axis=1), atol=1e-6)


def quantile_of(values, share, rows=slice(None)):
    return np.quantile(values[rows], share, weights=WEIGHT[rows], method="inverted_cdf")


@pytest.mark.parametrize(("loss", "share"), [("absolute", 0.5), ("quantile", 0.9)])
def test_a_quantile_leaf_is_the_quantile_of_its_rows(loss, share):
    base = quantile_of(Y, share)
    tree = brute_force(
        np.sign(base - Y) if loss == "absolute" else ((base > Y) - share) * (base != Y)
    )
    model = GBTRegressor(loss=loss, quantile=share, **ONE_TREE).fit(X, Y, WEIGHT)
    for leaf in tree.leaves:
        expected = quantile_of(Y, share, leaf.rows)
        np.testing.assert_allclose(model.predict(X[leaf.rows]), expected, atol=1e-6)


def test_quantile_boosting_is_level_with_lightgbm():
    ours = GBTRegressor(loss="quantile", quantile=0.9, rounds=80, max_depth=4)
    theirs = LGBMRegressor(
        objective="quantile", alpha=0.9, n_estimators=80, max_depth=4, n_jobs=1, verbose=-1
    )
    predicted = [model.fit(X, Y, sample_weight=WEIGHT).predict(X) for model in (ours, theirs)]
    losses = [mean_pinball_loss(Y, values, alpha=0.9) for values in predicted]
    assert losses[0] <= 1.02 * losses[1]
    assert np.average(predicted[0] >= Y, weights=WEIGHT) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("given", [0.4, None])
def test_huber_gives_the_brute_force_tree(given):
    median = quantile_of(Y, 0.5)
    delta = given or quantile_of(np.abs(Y - median), 0.5)
    expected = median + brute_force(np.clip(median - Y, -delta, delta)).values()[:, 0]
    model = GBTRegressor(loss="huber", huber_delta=given, **ONE_TREE).fit(X, Y, WEIGHT)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-6)


def test_jit_cannot_take_one_loss_for_another():
    """Its cache compares structures only when hashes collide, so a mix-up would be a rare one."""
    kinds = [kind for kind in vars(objectives).values() if is_dataclass(kind)]
    kinds = [kind for kind in kinds if issubclass(kind, objectives.Objective)]
    losses = [objectives.Softmax(), *(kind(*[True] * len(fields(kind))) for kind in kinds)]
    assert len(losses) >= 9
    for one, other in combinations(losses, 2):
        assert jax.tree.structure(one) != jax.tree.structure(other)
    assert jax.tree.map(lambda number: number, losses) == losses


def test_poisson_matches_scikit_learn():
    y = np.random.default_rng(0).poisson(np.exp(Y / 4))
    ours = GBTRegressor(loss="poisson", rounds=10, max_depth=4).fit(X, y, WEIGHT)
    theirs = HistGradientBoostingRegressor("poisson", max_iter=10, max_depth=4, l2_regularization=1)
    np.testing.assert_allclose(ours.predict(X), theirs.fit(X, y, WEIGHT).predict(X), rtol=1e-5)


def test_poisson_survives_counts_far_above_the_mean():
    y = np.where((X[:, 0] == 0) & (X[:, 1] < 4), 1e6, 0)
    model = GBTRegressor(loss="poisson", rounds=150, max_depth=4, learning_rate=0.5)
    np.testing.assert_allclose(model.fit(X, y, WEIGHT).predict(X), y, rtol=1e-3, atol=1)


def test_a_sampled_tree_is_the_brute_force_tree_of_its_rows():
    # With a leaf for each drawn row, only those rows are predicted exactly.
    numbers = np.arange(len(X), dtype=float)
    revealing = {"max_depth": None, "min_rows": 1, "l2": 0, "max_bins": len(X), "row_sample": 0.3}
    recalled = GBTRegressor(**ONE_TREE | revealing).fit(numbers[:, None], numbers)
    drawn = np.abs(recalled.predict(numbers[:, None]) - numbers) < 0.01
    assert drawn.mean() == pytest.approx(0.3, abs=0.04)

    mean = np.average(Y, weights=WEIGHT)
    model = GBTRegressor(row_sample=0.3, **ONE_TREE).fit(X, Y, WEIGHT)
    expected = mean + brute_force(mean - Y, rows=drawn).values()[:, 0]
    np.testing.assert_allclose(model.predict(X[drawn]), expected, atol=1e-6)
    forest = model.set_params(rounds=20).fit(X, Y, WEIGHT)._learned
    assert len(set(forest.statistics[forest.spans[:, 0], 2])) > 10  # each root has its own count


def features_of_trees(model):
    trees = np.split(model._learned.nodes, model._learned.spans[1:, 0])
    return [frozenset(nodes[nodes[:, LEFT] > 0, FEATURE]) for nodes in trees]


def test_each_tree_draws_its_features_without_replacement():
    options = {"feature_sample": 0.4, "max_depth": 4}
    model = GBTRegressor(rounds=100, learning_rate=0.01, **options).fit(X, Y, WEIGHT)
    drawn = features_of_trees(model)
    assert set(map(len, drawn)) == {2}
    assert len(set(drawn)) == 10

    mean, columns = np.average(Y, weights=WEIGHT), sorted(drawn[0])
    tree = BruteForce(X[:, columns], ((mean - Y) * WEIGHT)[:, None], WEIGHT[:, None, None])
    first = GBTRegressor(**ONE_TREE | options).fit(X, Y, WEIGHT)
    np.testing.assert_allclose(first.predict(X), mean + tree.values()[:, 0], atol=1e-6)


def test_each_node_can_draw_its_own_features():
    model = GBTRegressor(rounds=200, learning_rate=1e-4, max_depth=4, feature_sample=0.4)
    forest = model.set_params(feature_sample_by="node").fit(X, Y, WEIGHT)._learned
    assert max(map(len, features_of_trees(model))) == 5
    best = brute_force(np.average(Y, weights=WEIGHT) - Y).splits[0].feature
    assert np.mean(forest.nodes[forest.spans[:, 0], FEATURE] == best) == pytest.approx(0.4, abs=0.1)


@pytest.mark.parametrize("signal", [0, 1])
def test_ten_thousand_categories_overfit_no_more_than_in_lightgbm(signal):
    random = np.random.default_rng(signal)
    shares = 1 / np.arange(30, 10_030)
    codes = random.choice(10_000, 200_000, p=shares / shares.sum())
    x = random.normal(size=len(codes))
    y = x + signal * random.normal(size=10_000)[codes] + random.logistic(size=len(x)) > 0
    table = pd.DataFrame({"code": pd.Categorical(codes), "x": x})
    peer = LGBMClassifier(n_estimators=50, max_depth=6, num_leaves=64, n_jobs=1, verbose=-1)
    ours, theirs = (
        log_loss(y[1::2], model.fit(table[::2], y[::2]).predict_proba(table[1::2]))
        for model in (GBTClassifier(rounds=50), peer)
    )
    assert ours <= 1.002 * theirs


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("binary", {"loss": "poisson"}, "the task is binary"),
        ("regression", {"loss": "log"}, "the task is regression"),
        ("regression", {"loss": "poisson"}, "needs a target of 0 or more, but 'y' is -"),
        ("regression", {"quantile": 0.9}, "loss must be 'quantile'"),
        ("regression", {"huber_delta": 2}, "loss must be 'huber'"),
        ("regression", {"metrics": ["auc"]}, "metrics lists 'auc'"),
        ("regression", {"metrics": ["r2"]}, "metrics must be a list, each one of 'auc'"),
        ("multiclass", {"multiclass": "full_hessian", "l2": 0}, "l2 must be above 0"),
        ("multiclass", {"increasing": ["age"]}, "no multiclass task"),
        ("binary", {"increasing": ["city"]}, "categories have no order"),
        ("binary", {"decreasing": ["Amount"]}, "not a feature. Did you mean 'amount'"),
        ("binary", {"decreasing": [5]}, "lists 5, which is not a feature"),
        ("binary", {"increasing": ["age"], "decreasing": [1]}, "cannot be both"),
        ("binary", {"bag_sample": 0.5}, "needs bags"),
        ("binary", {"keep_best": 1}, "keep_best must be true or false"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(task, options, message):
    model = (GBTRegressor if task == "regression" else GBTClassifier)(**options)
    with pytest.raises(InputError, match=message):
        model.fit(*features_and_target(task))
