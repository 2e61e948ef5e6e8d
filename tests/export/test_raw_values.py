"""Real runtimes read codes, spellings and each type of column as the model does."""

import multiprocessing
import shutil
import unicodedata
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pmml_evaluators
import pytest
import xgboost
from export_cases import documented
from helpers import write_job

import shardfit
from shardfit.errors import InputError, ShardfitError
from shardfit.export import pmml_document

GAP, CODES = 88888888, [99999997, 99999998, -9.9]
TOWNS = ["Zürich", "Zürich  ", unicodedata.normalize("NFD", "Zürich"), "Bern", "NA", None]

pytestmark = pytest.mark.usefixtures("quick_fits")


def coded_table(n_rows=3000):
    """Each code has another rate than its neighbour."""
    random = np.random.default_rng(0)

    def pick(*values):
        return random.choice(np.array(values, object), n_rows)

    table = pd.DataFrame(
        {
            "income": pick(*CODES, 99999999, 10, 20, np.nan).astype(float),
            "debt": pick(GAP, GAP - 1, 5).astype(int),
            "age": pick(-9.9, 20, 40, 60).astype(float),
            "code": pick(1, 2, 30).astype(int),
            "town": pick(*TOWNS),
            "day": pd.to_datetime(random.integers(19000, 19100, n_rows), unit="D"),
            "active": random.random(n_rows) < 0.5,
        }
    )
    signs = [table.income == CODES[0], table.income == 99999999, table.debt == GAP, table.age < 30]
    signs += [table.code == 2, table.town == "Bern", table.day > "2022-03-01", table.active]
    return table.assign(y=sum(signs) + random.normal(0, 0.5, n_rows) > 2.5)


def coded_job(folder, algorithm, missing=GAP):
    data = {"missing": [missing], "categorical": ["code"]}
    keys = {"fields": {"special": CODES}, "export": ["onnx", "pmml"]}
    job = write_job(folder, coded_table(), data, **keys)
    if algorithm == "gbt":
        return job, "model.increasing=[age]", "model.rounds=30", "export=[onnx, pmml, xgboost]"
    return job, "model={algorithm: nn, epochs: 20}", f"fields.transform={algorithm}"


def with_days(rows):
    return rows.assign(day=(rows.day - pd.Timestamp(0)).dt.days)


def by_onnx(path, rows):
    session = onnxruntime.InferenceSession(path)
    rows = with_days(rows).replace({"debt": {GAP: np.nan}}).fillna({"town": ""})
    rows["town"] = rows.town.str.strip()  # as the manual says
    dtypes = {"tensor(float)": "float32", "tensor(double)": "float64", "tensor(string)": str}
    feed = {x.name: rows[[x.name]].to_numpy().astype(dtypes[x.type]) for x in session.get_inputs()}
    return session.run(None, feed)[0][:, 1]


def by_jpmml(path, rows):
    if not shutil.which("java"):
        pytest.skip("there is no Java to run a PMML evaluator")
    texts = with_days(rows).astype(str).where(rows.notna(), "")
    texts = texts.assign(town=" \t" + texts.town + "\u00a0")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        scored = pool.submit(
            pmml_evaluators.jpmml, Path(path).read_bytes(), texts.to_dict("records")
        )
        return [row["score"] for row in scored.result()]


@pytest.mark.parametrize("algorithm", ["gbt", "zscore", "woe"])
def test_onnx_and_pmml_match_codes_exactly(tmp_path, run_job, algorithm):
    result, rows = run_job(*coded_job(tmp_path, algorithm)), coded_table(200).drop(columns="y")
    expected = shardfit.load(result["model"]).score(rows).score
    assert np.ptp(expected) > 0.5
    assert by_onnx(result["exports"]["onnx"], rows) == pytest.approx(expected.to_numpy(), abs=1e-5)
    assert by_jpmml(result["exports"]["pmml"], rows) == pytest.approx(list(expected), abs=1e-5)


def test_the_xgboost_recipe_takes_each_type_of_column(tmp_path, run_job):
    result, rows = run_job(*coded_job(tmp_path, "gbt")), coded_table(500).drop(columns="y")
    booster = xgboost.Booster(model_file=result["exports"]["xgboost"])
    expected = shardfit.load(result["model"]).score(rows).score.to_numpy()
    assert all(booster.get_score().get(name) for name in rows)  # each column counts
    for frame in [
        rows,
        with_days(rows).astype({"code": float, "active": int, "town": "category"}),
        rows.astype({"code": "category", "active": str, "day": str, "debt": "Int64"}),
        rows.assign(day=rows.day.dt.date).convert_dtypes(),
    ]:
        scores = booster.predict(documented("encode")(booster, frame))
        assert scores == pytest.approx(expected, abs=1e-5)


def test_the_parity_check_tries_a_codes_neighbours(tmp_path, run_job, monkeypatch):
    monkeypatch.setattr(pmml_document, "is_double", lambda *_: False)
    table = pd.DataFrame({"debt": [GAP, 5, 6] * 100, "y": [1, 0, 0] * 100})
    with pytest.raises(ShardfitError, match=r"pmml export differs.*'debt' is 8888888"):
        run_job(write_job(tmp_path, table, {"missing": [GAP]}, export=["pmml"]))


@pytest.mark.parametrize("name", ["pmml", "xgboost"])
def test_an_export_that_cannot_tell_a_code_from_its_neighbours_is_refused(tmp_path, run_job, name):
    with pytest.raises(InputError, match=f"{name} export cannot tell the code {10**17 + 1}"):
        run_job(*coded_job(tmp_path, "gbt", missing=10**17 + 1), f"export=[{name}]")
