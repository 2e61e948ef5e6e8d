"""An estimator reads a frame as a job reads its file, and keeps an earlier model's reading."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from helpers import features_and_target, make_table, write_job
from sklearn.metrics import get_scorer

import shardfit
from shardfit import GBTClassifier, NetClassifier

DAYS = pd.Series(pd.date_range("2020-01-01", periods=1000))


@pytest.mark.parametrize(
    "days", [DAYS, DAYS.dt.date, DAYS.dt.strftime("%d/%m/%Y"), DAYS.dt.tz_localize("UTC")]
)
def test_dates_are_ordered(days):
    X, y = pd.DataFrame({"day": days}), DAYS > "2021-03-20"
    model = GBTClassifier(rounds=10).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.99
    assert list(model.predict(X.iloc[[1, 915]])) == [False, True]  # both could be month first


def test_a_category_is_the_same_padded_or_decomposed(caplog):
    X = pd.DataFrame({"town": ["Zürich", "Bern", None] * 100})
    model = GBTClassifier(rounds=10).fit(X, X.town == "Zürich")
    spellings = ["Zürich", " Zürich  ", unicodedata.normalize("NFD", "Zürich")]
    assert model.predict(pd.DataFrame({"town": spellings})).all()
    assert "Unseen" not in caplog.text


@pytest.mark.parametrize(
    ("estimator", "how"),
    [(GBTClassifier(rounds=2), "missing"), (NetClassifier(epochs=1), "(other)")],
)
def test_an_unseen_category_is_warned_of_with_where_it_goes(estimator, how, caplog):
    X, y = features_and_target("binary")
    X.loc[0, "city"] = "rare"
    estimator.fit(X, y).predict(X[:3].assign(city="new"))
    assert f"Unseen categories in X were scored as {how}: 3 in 'city'." in caplog.messages


def test_long_codes_in_an_array_stay_apart():
    X = 10**17 + np.arange(200)[:, None] % 4
    assert GBTClassifier(rounds=5, categorical=[0]).fit(X, X[:, 0] % 2).score(X, X[:, 0] % 2) == 1


def test_whole_numbers_that_float32_merges_are_warned_of(caplog):
    X = 20260101.0 + np.arange(200)[:, None] % 9
    GBTClassifier(rounds=1).fit(X, X[:, 0] % 2)
    assert "'x0' has whole numbers, such as 20260103 and 20260104" in caplog.text


def test_training_on_keeps_the_earlier_models_codes_and_classes(tmp_path, run_job, quick_fits):
    table = make_table()
    coded = table.fillna({"gappy": -999})
    job = write_job(tmp_path, coded, {"missing": [-999], "positive": "no"}, export=[])
    first = run_job(job)["model"]
    X, gaps = coded.drop(columns="y"), table.drop(columns="y")
    estimator = GBTClassifier(rounds=2).fit(X, coded.y, start_from=first)
    assert list(estimator.classes_) == ["no", "yes"]
    assert get_scorer("roc_auc")(estimator, X, coded.y) > 0.9
    assert (estimator.predict_proba(X) == estimator.predict_proba(gaps)).all()
    assert estimator.score(X, coded.y) > 0.85

    job = write_job(tmp_path, coded, model={"start_from": first}, export=[], name="later")
    later = shardfit.load(run_job(job)["model"])
    assert later.score(X).equals(later.score(gaps))
    assert later.score(X).score.corr(shardfit.load(first).score(X).score) > 0.9
