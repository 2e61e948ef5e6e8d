"""Random forests against scikit-learn's trees, and against counting."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import thorough
from scipy.stats import poisson
from sklearn import ensemble
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import (
    check_sample_weight_equivalence_on_dense_data,
    parametrize_with_checks,
)

from shardfit import InputError, RandomForestClassifier, RandomForestRegressor
from shardfit.trees.records import FEATURE, LEFT
from shardfit.trees.training import planning

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(30, size=(1500, 5)).astype(float)
Y = X[:, 0] / 9 + np.sin(X[:, 1] / 3) - X[:, 2] * (X[:, 3] > 15) / 9 + RANDOM.normal(size=len(X))
WEIGHT = RANDOM.uniform(1, 3, len(X))
TARGETS = {"binary": Y > 0, "multiclass": np.digitize(Y, [-1, 0.5, 2]), "regression": Y}
ONE_TREE = {"trees": 1, "bootstrap": False, "feature_subset": "all", "max_depth": 5, "min_rows": 9}


def forest(task, **options):
    return (RandomForestRegressor if task == "regression" else RandomForestClassifier)(**options)


def predicted(model, rows=X):
    return getattr(model, "predict_proba", model.predict)(rows)


def expected_failures(estimator):
    reason = (
        "a bootstrap draws each copy of a repeated row apart; scikit-learn's forests differ too"
    )
    names = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    return dict.fromkeys(names, reason)


@thorough
@parametrize_with_checks(
    [RandomForestClassifier(trees=10), RandomForestRegressor(trees=10)],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_without_a_bootstrap_a_weight_is_a_repeated_row(task):
    check_sample_weight_equivalence_on_dense_data("forest", forest(task, trees=10, bootstrap=False))


@pytest.mark.parametrize(
    ("task", "impurity"),
    [
        ("binary", "gini"),
        ("binary", "entropy"),
        ("multiclass", "gini"),
        ("multiclass", "entropy"),
        ("regression", "variance"),
    ],
)
def test_one_tree_is_scikit_learns_and_min_gain_is_its_fall_in_impurity(task, impurity):
    y, sizes = TARGETS[task], {"max_depth": 5, "min_samples_leaf": 9}
    if task == "regression":
        theirs = DecisionTreeRegressor(**sizes).fit(X, y, WEIGHT)
    else:
        theirs = DecisionTreeClassifier(criterion=impurity, **sizes).fit(X, y, WEIGHT)
    ours = forest(task, impurity=impurity, **ONE_TREE).fit(X, y, WEIGHT)
    np.testing.assert_allclose(predicted(ours), predicted(theirs), atol=1e-6)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-6)

    tree = theirs.tree_
    children = [tree.children_left[0], tree.children_right[0]]
    fall = tree.impurity[0] - np.average(
        tree.impurity[children], weights=tree.weighted_n_node_samples[children]
    )
    for factor, splits in ((0.999, True), (1.001, False)):
        ours.set_params(min_gain=factor * fall).fit(X, y, WEIGHT)
        assert ours.feature_importances_.any() == splits


def test_friedman_takes_the_split_with_friedmans_largest_improvement():
    def improvement(left):
        means = [np.average(Y[side], weights=WEIGHT[side]) for side in (left, ~left)]
        return WEIGHT[left].sum() * WEIGHT[~left].sum() / WEIGHT.sum() * np.diff(means)[0] ** 2

    best = max(improvement(column <= value) for column in X.T for value in range(29))
    model = forest("regression", impurity="friedman", **ONE_TREE).fit(X, Y, WEIGHT)
    assert model._learned.statistics[0, 0] == pytest.approx(best, rel=1e-6)


def test_bootstrap_counts_are_poisson_and_out_of_bag_uses_the_other_trees():
    numbers = np.arange(len(X), dtype=float)[:, None]
    model = forest("regression", trees=12, max_bins=len(X)).fit(numbers, Y)
    whole, each = model._learned, []
    counts = whole.statistics[whole.nodes[:, LEFT] == 0, 1]  # a leaf for each drawn row
    shares = np.bincount(counts.astype(int))[1:4] / (12 * len(X))
    np.testing.assert_allclose(shares, poisson.pmf([1, 2, 3], 1), atol=0.01)

    for span in whole.spans:
        model._learned = replace(whole, spans=span[None], values=whole.values * 12)
        each.append(model.predict(numbers))
    is_out = np.abs(each - Y) > 1e-6
    scored = is_out.any(axis=0)
    out_of_bag = (each * is_out).sum(axis=0)[scored] / is_out.sum(axis=0)[scored]
    assert model.oob_score_ == pytest.approx(r2_score(Y[scored], out_of_bag), abs=1e-4)


def test_a_forest_is_level_with_scikit_learns_in_and_out_of_bag():
    y = TARGETS["binary"]
    ours = RandomForestClassifier(trees=300).fit(X[:1000], y[:1000])
    theirs = ensemble.RandomForestClassifier(300, oob_score=True, random_state=0)
    theirs.fit(X[:1000], y[:1000])
    aucs = [roc_auc_score(y[1000:], predicted(model, X[1000:])[:, 1]) for model in (ours, theirs)]
    assert aucs[0] == pytest.approx(aucs[1], abs=0.005)
    assert ours.oob_score_ == pytest.approx(theirs.oob_score_, abs=0.015)
    assert np.abs(predicted(ours) - predicted(theirs)).mean() < 0.025


@pytest.mark.parametrize(
    ("task", "subset", "count"),
    [
        ("regression", None, 40),
        ("binary", None, 6),
        ("binary", "all", 40),
        ("binary", "half", 20),
        ("binary", "auto", 20),
        ("binary", "onethird", 13),
        ("binary", "twothirds", 26),
        ("binary", "sqrt", 6),
        ("binary", "log2", 5),
        ("binary", 0.2, 8),
    ],
)
def test_a_node_draws_as_many_features_as_the_rule_says(task, subset, count):
    """Feature f mislabels f + 1 rows, so a stump takes the lowest one that it drew."""
    y = np.arange(200) % 2
    table = y[:, None] ^ (np.arange(200)[:, None] <= np.arange(40))
    model = forest(task, trees=4000, max_depth=1, bootstrap=False, feature_subset=subset)
    learned = model.fit(table, y)._learned
    lowest = learned.nodes[learned.spans[:, 0], FEATURE]
    assert 41 / (lowest.mean() + 1) - 1 == pytest.approx(count, rel=0.05)


def test_a_node_goes_on_drawing_until_it_can_split_and_ties_favour_no_column():
    table = np.zeros((1000, 5))
    table[:, 1] = table[:, 4] = np.arange(1000) // 4
    y = np.random.default_rng(0).integers(2, size=250).repeat(4)
    model = RandomForestClassifier(trees=50, bootstrap=False).fit(table, y)
    np.testing.assert_allclose(model.predict_proba(table)[:, 1], y, atol=1e-9)
    np.testing.assert_allclose(model.feature_importances_, [0, 0.5, 0, 0, 0.5], atol=0.03)
    assert not hasattr(model, "oob_score_")
    n_runs = np.count_nonzero(np.diff(y)) + 1
    assert (model._learned.spans[:, 1] == 2 * n_runs - 1).all()  # no pure node was split


def test_a_very_deep_tree_gets_more_room_and_only_the_nodes_that_exist(monkeypatch, caplog):
    numbers = np.arange(200.0)[:, None]
    y = np.arange(200) % 2  # each split peels off one row
    monkeypatch.setattr(planning, "_FIRST_ROOM_BYTES", 0)
    with caplog.at_level("INFO"):
        model = RandomForestClassifier(trees=2, bootstrap=False).fit(numbers, y)
    assert "making more room" in caplog.text
    assert DecisionTreeClassifier().fit(numbers, y).get_depth() > 100
    assert len(model._learned.nodes) == 2 * 399
    np.testing.assert_allclose(model.predict_proba(numbers)[:, 1], y, atol=1e-9)


def test_one_split_separates_a_class_by_its_categories():
    table = pd.DataFrame({"c": list("abcdefgh") * 30})
    y = table.c.map(dict(zip("abcdefgh", [0, 2, 1, 2, 0, 2, 1, 2], strict=True)))
    model = RandomForestClassifier(trees=1, bootstrap=False, max_depth=1).fit(table, y)
    np.testing.assert_allclose(model.predict_proba(table)[:, 2], y == 2, atol=1e-9)


def test_works_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), RandomForestRegressor())
    search = GridSearchCV(pipeline, {"randomforestregressor__trees": [1, 30]}, cv=2)
    assert search.fit(X, Y).best_params_ == {"randomforestregressor__trees": 30}


def test_an_impurity_that_cannot_apply_is_refused():
    with pytest.raises(InputError, match="'gini', which needs classes"):
        RandomForestRegressor(impurity="gini").fit(X, Y)
    with pytest.raises(InputError, match=r"feature_subset must be one of 'all'.* at most 1, not 3"):
        RandomForestRegressor(feature_subset=3).fit(X, Y)
