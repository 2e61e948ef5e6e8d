"""Scores stay right beside huge values, with special codes, and after down-sampling."""

import numpy as np
import pandas as pd
import pytest
from helpers import run_steps, thorough, write_job
from reading import row_numbers
from scipy.special import expit, logit

import shardfit
from shardfit import GBTClassifier, GBTRegressor, RandomForestRegressor
from shardfit.data.shards import PreparedTable
from shardfit.errors import InputError

ONE_STEP = {"rounds": 1, "learning_rate": 1, "l2": 0}


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestRegressor(trees=3),
        GBTRegressor(**ONE_STEP),
        GBTRegressor(**ONE_STEP, row_sample=0.5, min_rows=2, increasing=["x0"]),
    ],
)
def test_a_pure_leaf_is_exact_beside_far_targets(estimator, caplog):
    X = np.c_[np.arange(2000) % 2, np.arange(2000) < 20].astype(float)
    scores = estimator.fit(X, X @ [10, 1e9]).predict([[0.0, 0.0], [1.0, 0.0]])
    assert scores == pytest.approx([0, 10], abs=1e-6)
    assert "y has values 1e+08 times as far" in caplog.text


@pytest.mark.parametrize("weight", [1e9, 1e12])
@pytest.mark.parametrize("estimator", [RandomForestRegressor(trees=3), GBTRegressor(**ONE_STEP)])
def test_one_huge_weight_leaves_the_other_rows_their_say(estimator, weight, caplog):
    x, weights = np.array([-1.0, 1.0] * 300), np.r_[weight, np.ones(599)]
    model = estimator.fit(x[:, None], x, sample_weight=weights)
    assert model.predict([[-1.0], [1.0]]) == pytest.approx([-1, 1], abs=1e-6)
    assert "sample_weight has values" in caplog.text


@thorough
def test_exact_leaves_do_not_depend_on_the_workers():
    random = np.random.default_rng(0)
    X = random.normal(size=(1001, 4))
    y = X[:, 0] + 1e9 * (X[:, 1] > 2)
    ways = [
        {"workers": 1},
        {"workers": 3, "parallel": "data"},
        {"workers": 2, "parallel": "feature"},
        {"kernels": "plain"},
    ]
    assert (
        len({GBTRegressor(rounds=3, row_sample=0.8, **way).fit(X, y).digest_ for way in ways}) == 1
    )


@pytest.mark.parametrize("code", [999, 99999999])
def test_a_special_code_is_outside_a_monotone_columns_order(tmp_path, run_job, quick_fits, code):
    random = np.random.default_rng(0)
    income = random.choice([*range(100), *[code] * 20, *[np.nan] * 20], 8000)
    rate = np.select([income == code, np.isnan(income)], [0.7, 0.1], 0.6 - income / 200)
    table = pd.DataFrame({"income": income, "y": random.random(8000) < rate})
    keys = {"model": {"rounds": 60, "decreasing": ["income"]}, "fields": {"special": [code]}}
    model = shardfit.load(run_job(write_job(tmp_path, table, **keys))["model"])
    rows = pd.DataFrame({"income": [code, np.nan, *range(100), code - 1, code + 1]})
    scores = model.score(rows, explain=True)
    assert list(scores.score[:2]) == pytest.approx([0.7, 0.1], abs=0.04)
    assert scores.score[2:].is_monotonic_decreasing
    assert list(expit(scores.base_value + scores.contribution_income)) == pytest.approx(
        list(scores.score)
    )


def rare_events(n_rows, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(n_rows, 5)).round(3), columns=[*"abcde"])
    chance = expit(table.a + table.b * (table.c > 0) - 3.8)
    return table.assign(y=(random.random(n_rows) < chance) * 1), chance


@pytest.mark.parametrize("model", ["{algorithm: rf}", "{algorithm: gbt}", "{algorithm: nn}"])
def test_scores_are_calibrated_after_down_sampling(tmp_path, run_job, quick_fits, model):
    job = write_job(tmp_path, rare_events(40_000, 0)[0], {"negative_sample": 0.1})
    trained = shardfit.load(run_job(job, f"model={model}")["model"])
    rows, chance = rare_events(20_000, 1)
    scores = trained.score(rows).score
    assert scores.mean() == pytest.approx(chance.mean(), rel=0.1)
    is_high = scores > scores.quantile(0.8)
    assert scores[is_high].mean() == pytest.approx(chance[is_high].mean(), rel=0.25)


@thorough
def test_boosting_fits_the_sample_and_shifts_its_odds(tmp_path, run_job, quick_fits):
    table = rare_events(20_000, 0)[0]
    data = {"negative_sample": 0.02, "valid": 0}
    job = write_job(tmp_path, table, data, {"rounds": 20})
    prepared = PreparedTable.open(run_steps(job, until="prepare").folder)
    sample = table.iloc[row_numbers(prepared)]
    plain = GBTClassifier(rounds=20).fit(sample[[*"abcde"]], sample.y)
    expected = expit(logit(plain.predict_proba(table[[*"abcde"]])[:, 1]) + np.log(0.02))
    result = run_job(job)
    np.testing.assert_allclose(
        shardfit.load(result["model"]).score(table).score, expected, rtol=1e-3
    )
    digests = {
        run_job(job, "compute.workers=3", f"compute.kernels={x}", f"cache={x}")["digest"]
        for x in ("auto", "plain")
    }
    assert digests == {result["digest"]}


def test_a_calibrated_forest_is_explained_and_exported_or_refused(tmp_path, run_job, quick_fits):
    rows, _ = rare_events(5000, 0)
    job = write_job(tmp_path, rows, {"negative_sample": 0.2}, export=["onnx", "pmml"])
    forest = "model={algorithm: rf, trees: 10}"
    result = run_job(job, forest)
    scores = shardfit.load(result["model"]).score(rows[:50], explain=True)
    parts = scores.filter(regex="base_value|contribution_")
    assert list(parts.sum(axis=1)) == pytest.approx(list(scores.score))
    assert list(result["exports"]) == ["onnx", "pmml"]
    with pytest.raises(InputError, match="calibrated in a last step that the xgboost format lacks"):
        run_job(job, forest, "export=[xgboost]")


@pytest.mark.parametrize("trees", [1, 3, 10])
def test_a_small_forest_is_calibrated_too(tmp_path, run_job, quick_fits, trees):
    table, _ = rare_events(40_000, 0)
    job = write_job(tmp_path, table, {"negative_sample": 0.1}, export=[])
    trained = shardfit.load(run_job(job, f"model={{algorithm: rf, trees: {trees}}}")["model"])
    scores = trained.score(rare_events(20_000, 1)[0]).score
    assert scores.mean() == pytest.approx(table.y.mean(), rel=0.15)


@pytest.mark.parametrize("share", [0.3, 0.5, 0.8, 0.95])
def test_far_targets_are_warned_of_however_many_they_are(share, caplog):
    x = np.arange(2000) / 2000
    GBTRegressor(rounds=1).fit(x[:, None], np.where(x < share, 1e9, 3 + 7 * (x * 2000 % 2 > 0.5)))
    assert "y has values 1e+08 times as far apart" in caplog.text


def test_ordinary_targets_get_no_warning_of_their_range(caplog):
    random = np.random.default_rng(0)
    claims = random.lognormal(7, 1.5, 5000) * (random.random(5000) < 0.2)
    for y in (claims, random.choice([0.3, 0.1 + 0.2, 1.0], 5000), 1e9 + random.normal(size=5000)):
        GBTRegressor(rounds=1).fit(random.random((5000, 1)), y)
    assert "y has values" not in caplog.text
