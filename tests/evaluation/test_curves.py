"""The report's curves and tables, against scikit-learn and plain loops."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import metrics

from shardfit.evaluation.curves import ClassCurves, ResidualCurves, ScoreCurves
from shardfit.evaluation.ranking import Ranking, cut_evenly
from shardfit.report.axes import Axis

N_ROWS = 3000


def fed(curves, *arrays):
    """In uneven shards, and through JSON."""
    for part in zip(*(np.split(array, [1, 700]) for array in arrays), strict=True):
        curves.add(*part)
    return json.loads(json.dumps(curves.result(), allow_nan=False))


def binary_case(digits=12):
    random = np.random.default_rng(0)
    chance = expit(random.normal(-1, 2, N_ROWS)).round(digits)
    return chance, random.random(N_ROWS) < chance, random.choice([0, 0.1, 1, 7.5], N_ROWS)


@pytest.mark.parametrize("digits", [1, 12])
def test_binary_curves_match_scikit_learn_with_weights_and_ties(digits):
    chance, target, weight = binary_case(digits)
    found = fed(ClassCurves(2), np.c_[1 - chance, chance], target * 1.0, weight)
    weighted = {"sample_weight": weight}
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(target, chance, **weighted))
    expected = metrics.average_precision_score(target, chance, **weighted)
    assert found["average_precision"] == pytest.approx(expected)
    expected = metrics.confusion_matrix(target, chance > 0.5, **weighted)
    np.testing.assert_allclose(found["confusion"], expected)

    fpr, tpr, limits = metrics.roc_curve(target, chance, drop_intermediate=False, **weighted)
    assert (found["ks"], found["ks_score"]) == pytest.approx(
        max(zip(tpr - fpr, limits, strict=True))
    )
    points = found["points"]
    at = np.searchsorted(-limits, np.negative(points["score"]))
    np.testing.assert_allclose([points["fpr"], points["recall"]], [fpr[at], tpr[at]])
    assert np.trapezoid(points["recall"], points["fpr"]) == pytest.approx(found["auc"], abs=1e-3)
    precision, _, limits = metrics.precision_recall_curve(target, chance, **weighted)
    at = np.searchsorted(limits, points["score"])
    np.testing.assert_allclose(points["precision"], precision[at])


def test_bands_are_tenths_of_the_weight():
    chance, target, weight = binary_case()
    bands, above = fed(ScoreCurves(), chance, target, weight)["bands"], np.inf
    assert len(bands) == 10
    for band in bands:
        own = (band["lowest_score"] <= chance) & (chance < above) & (weight > 0)
        assert band["weight"] == pytest.approx(weight.sum() / 10, abs=7.5)
        expected = own.sum(), weight[own].sum(), weight[own & target].sum()
        assert (band["rows"], band["weight"], band["positives"]) == pytest.approx(expected)
        assert band["mean_score"] == pytest.approx(np.average(chance[own], weights=weight[own]))
        above = band["lowest_score"]


def test_a_ranking_that_is_full_still_gives_close_figures():
    chance, target, weight = binary_case()
    exact, close = (fed(ScoreCurves(most), chance, target, weight) for most in (N_ROWS, 1000))
    assert 0 < abs(close["auc"] - exact["auc"]) < 1e-4


def test_one_class_has_bands_and_no_curves():
    chance, _, weight = binary_case()
    assert [*fed(ScoreCurves(), chance, chance > 2, weight)] == ["bands"]


@pytest.mark.parametrize("n_classes", [4, 40])
def test_several_classes_match_scikit_learn(n_classes):
    random = np.random.default_rng(1)
    target, weight = random.integers(n_classes, size=N_ROWS), random.random(N_ROWS)
    chances = softmax(random.normal(size=(N_ROWS, n_classes)) + np.eye(n_classes)[target], axis=1)
    found = fed(ClassCurves(n_classes), chances, target * 1.0, weight)
    table = metrics.confusion_matrix(target, chances.argmax(axis=1), sample_weight=weight)
    np.testing.assert_allclose(
        [*found["classes"].values()], [table.sum(1), table.sum(0), table.diagonal()]
    )
    assert sum(band["positives"] for band in found["bands"]) == pytest.approx(table.trace())
    if n_classes == 4:
        np.testing.assert_allclose(found["confusion"], table)
        keys = {"multi_class": "ovr", "average": None, "sample_weight": weight}
        expected = metrics.roc_auc_score(target, chances, **keys)
        np.testing.assert_allclose([own["auc"] for own in found["by_class"]], expected)
    else:
        np.fill_diagonal(table, 0)
        worst = np.unravel_index(table.argmax(), table.shape)
        assert found["mistakes"][0] == pytest.approx([*worst, table.max()])


def test_residuals_match_scikit_learn_and_numpy_far_from_zero():
    random = np.random.default_rng(2)
    predicted, weight = 1e9 + random.normal(size=N_ROWS), random.choice([0, 1, 4.5], N_ROWS)
    target = predicted + random.exponential(size=N_ROWS)
    found = fed(ResidualCurves(), predicted[:, None], target, weight)
    assert found["r2"] == pytest.approx(metrics.r2_score(target, predicted, sample_weight=weight))
    shares = [*map(float, found["quantiles"])]
    expected = np.quantile(target - predicted, shares, weights=weight, method="inverted_cdf")
    np.testing.assert_allclose([*found["quantiles"].values()], expected)
    assert sum(found["histogram"]["shares"]) == pytest.approx(0.98, abs=0.003)
    rmse = metrics.root_mean_squared_error(target, predicted, sample_weight=weight)
    assert np.mean([band["rmse"] ** 2 for band in found["bands"]]) == pytest.approx(rmse**2, 0.01)


@given(st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=40), st.randoms(), st.integers(2, 9))
def test_a_ranking_does_not_depend_on_the_order_of_its_rows(values, random, most):
    def ranked(batches):
        ranking = Ranking(most)
        for batch in batches:
            ranking.add(np.array(batch), np.ones(len(batch)))
        return [array.tolist() for array in ranking.result()]

    lowest, (counts,) = whole = ranked([values])
    assert ranked([value] for value in random.sample(values, len(values))) == whole
    assert (lowest[0], sum(counts)) == (min(values), len(values))
    starts = cut_evenly(np.array(counts), 3).tolist()
    assert starts[0] == 0
    assert len(starts) <= 3
    assert starts[-1] < len(counts)


@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=3))
def test_an_axis_holds_all_its_values_in_a_few_steps(values):
    axis = Axis(values, 0, 100)
    assert all(0 <= axis.place(value) <= 100 for value in values)
    assert 2 <= len(axis.ticks()) <= 6
