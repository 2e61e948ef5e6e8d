"""Derived features: their values against pandas, and that models and exports take raw columns."""

import json
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pmml_evaluators
import pyarrow as pa
import pytest
from export_cases import STORED
from helpers import make_table, run_steps, thorough, write_job
from hypothesis import given
from hypothesis import strategies as st

import shardfit
from shardfit import InputError
from shardfit.data.deriving import Formulas
from shardfit.data.filtering import RowFilter
from shardfit.job.loading import load_job
from shardfit.publishing.history import digest_of
from shardfit.steps.pipeline import Pipeline
from shardfit.storage.store import Folder

NAN = np.nan
TYPES = {"a": "number", "b": "number", "c": "category", "d": "date", "on": "boolean"}
COLUMNS = {
    "a": np.array([7, -7, 0.1, NAN, np.inf]),
    "b": np.array([2, 2, 0, 1, 1.0]),
    "c": pa.array(["x", "007", None, "y", "x"]),
    "d": np.array([19_782.5, 0, -1, NAN, 20_088]),  # first a leap day's noon, last 2024-12-31
    "on": np.array([1, 0, NAN, 1, 0]),
}


def value_of(formula, **others):
    return Formulas({"f": formula, **others}).columns(["f"], TYPES, COLUMNS)["f"]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("a / b", [3.5, -3.5, NAN, NAN, NAN]),
        ("a % b", [1, 1, NAN, NAN, NAN]),
        ("-a * 2 + 1", [-13, 15, 0.8, NAN, NAN]),
        ("log(a)", [np.log(7), NAN, np.log(0.1), NAN, NAN]),
        ("log1p(b) + sqrt(b) - exp(b)", (lambda b: np.log1p(b) + b**0.5 - np.exp(b))(COLUMNS["b"])),
        ("exp(a * 100)", [NAN, 0, np.exp(10), NAN, NAN]),
        ("round(a / 2) + floor(abs(a))", [11, 4, 0, NAN, NAN]),
        ("min(a, b, 1)", [1, -7, 0, NAN, NAN]),
        ("max(coalesce(a, 9), b)", [7, 2, 0.1, 9, 9]),
        ("a == 0.1 or 0 > a", [0, 1, 1, 0, 0]),
        ("not -7 < a <= 7", [0, 1, 0, 1, 1]),
        ("a in (7, 0.1) and b != 2", [0, 0, 1, 0, 0]),
        ("a is None", [0, 0, 0, 1, 1]),
        ("c == 'x'", [1, 0, 0, 0, 1]),
        ("c not in ('y', 7)", [1, 0, 1, 0, 1]),
        ("c is not None and on", [1, 0, 0, 1, 0]),
        ("b if on else None", [2, NAN, NAN, 1, NAN]),
        (
            "year(d) * 10000 + month(d) * 100 + day(d) - 19000000",
            [1240229, 700101, 691231, NAN, 1241231],
        ),
        ("weekday(d + 1) * 100 + hour(d)", [412, 400, 300, NAN, 200]),
        ("d >= '2024-01-01'", [1, 0, 0, 0, 1]),
        ("d - '1970-01-03'", [19_780.5, -2, -3, NAN, 20_086]),
        ("half * 2", [7, -7, 0.1, NAN, NAN]),
    ],
)
def test_a_formula_gives_what_it_says(formula, expected):
    np.testing.assert_allclose(value_of(formula, half="a / 2"), expected, rtol=1e-6)


_SIDES = st.sampled_from(["a", "b", "a + b", "b * 2", "2", "-7"])
_TESTS = st.builds("a {} {}".format, st.sampled_from(["<", "<=", ">", ">=", "==", "!="]), _SIDES)
_TESTS |= st.sampled_from(["on", "c == 'x'", "c is None", "b not in (0, 1)", "d < '2000-01-01'"])
_JOINS = st.sampled_from(["({}) and ({})", "({}) or ({})", "not ({}) or ({})"])


@given(st.recursive(_TESTS, lambda x: st.builds(str.format, _JOINS, x, x), max_leaves=5))
def test_a_condition_means_what_it_does_in_a_filter(condition):
    table = pa.table({x: pa.array(own, from_pandas=True) for x, own in COLUMNS.items()})[:4]
    np.testing.assert_array_equal(
        value_of(condition)[:4], RowFilter(condition, "f").bind(TYPES)(table)
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"f": "amount /"}, "data.derive.f cannot be read"),
        ({"f": "amont"}, "data.derive.f: .* has no column 'amont'. Did you mean 'amount'"),
        ({"f": "1 + 2"}, "names no column"),
        ({"f": "g", "g": "f + age"}, "depends on itself"),
        ({"age": "age + 1"}, "give the feature another"),
        ({"age": "amount"}, "has a column of that name already"),
        ({"f": "y == 'yes'"}, "reads the target, 'y'"),
        ({"f": "city + 1"}, "city is no number"),
        ({"f": "city < 'a'"}, "orders categories"),
        ({"f": "month(age)"}, "needs a date"),
        ({"f": "open(age)"}, "is none of the functions abs, floor"),
        ({"f": "age.real"}, "is not a column, a value, a function"),
        ({"f": "age and active"}, "age is no condition"),
        ({"f": "+".join(["age"] * 3000)}, "nested too deeply|cannot be read"),
    ],
)
def test_a_mistake_names_its_key(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        run_steps(write_job(tmp_path, make_table(n_rows=60), {"derive": keys}), until="prepare")


DERIVE = {
    "ratio": "log1p(amount / (age % 4)) + sqrt(gappy)",
    "weekend": "weekday(opened) >= 5 or year(opened) == 2021",
    "step": "min(ratio, 2) if city in ('a', 'e') and active else coalesce(round(gappy), -3)",
    "gap": "city is None",
    "y's age": "exp(-abs(age - 50) / 9)",
}


@pytest.fixture
def table():
    rows = make_table(n_rows=1500).assign(opened=pd.date_range("2020", periods=1500, freq="17h"))
    is_weekend = (rows.opened.dt.day_of_week >= 5) | (rows.opened.dt.year == 2021)
    return rows.assign(y=np.where(is_weekend & (rows.index % 2 > 0), "yes", rows.y))


def published(folder, table, model=None, **keys):
    data = {"derive": DERIVE, "ignore": ["opened", "city", "active", "gappy"], "missing": ["-999"]}
    job = write_job(folder, table, data | keys.pop("data", {}), {"rounds": 30}, **keys)
    if model:
        job.write_text(json.dumps(json.loads(job.read_text()) | {"model": model}))
    return Pipeline().run(load_job(job))


@pytest.mark.usefixtures("quick_fits")
def test_a_model_and_its_exports_take_raw_columns(tmp_path, table, database):
    result = published(tmp_path, table, export=["onnx", "pmml", "sql"])
    model, rows = shardfit.load(result["model"]), table.drop(columns="y")[:300]
    assert model._fields.feature_names == ["amount", "age", *sorted(DERIVE)]
    scores = model.score(rows, explain=True)
    assert (scores.filter(like="contribution_").abs().max() > 0).all()
    np.testing.assert_allclose(model.score(tmp_path / "train.csv").score[:300], scores.score)
    rows = rows.assign(age=rows.age.where(rows.index % 9 > 0, -999))
    found = database(Path(result["exports"]["sql"]).read_bytes(), rows)
    np.testing.assert_allclose(found.score, model.score(rows).score, atol=1e-9)
    with pytest.raises(InputError, match="has no column 'opened'"):
        model.score(rows.drop(columns="opened"))


@pytest.mark.usefixtures("quick_fits")
def test_the_trees_are_those_of_the_same_column_in_the_file(tmp_path):
    table = make_table()
    jobs = (
        write_job(tmp_path / "a", table, {"derive": {"z": "age * active"}}, export=[]),
        write_job(tmp_path / "b", table.assign(z=table.age * table.active), export=[]),
    )
    assert len({Pipeline().run(load_job(job))["digest"] for job in jobs}) == 1


@pytest.mark.usefixtures("quick_fits")
def test_the_gate_scores_the_published_model_by_its_own_formula(tmp_path):
    table = make_table("regression", 3000).assign(id=range(3000))
    keys = {"export": [], "gate": {"max_loss": 9}}

    def run(formula):
        data = {"derive": {"f": formula}, "ignore": ["amount", "gappy"], "group": "id"}
        return Pipeline().run(load_job(write_job(tmp_path, table, data, **keys)))

    before, comparison = run("amount")["metrics"]["valid"], run("gappy")["gate"]["comparison"]
    assert comparison["published"] == pytest.approx(before["rmse"])


@pytest.mark.parametrize(("seconds", "is_kept"), [(1, False), (86_400, True)])
def test_a_difference_that_float32_would_lose_is_refused(seconds, is_kept):
    before = 20_000 + np.random.default_rng(0).random(120)
    raw = {"at": before + np.arange(1, 121) * seconds / 86_400, "before": before}
    formulas, types = Formulas({"gap": "(at - before) * 86400"}), dict.fromkeys(raw, "date")
    with nullcontext() if is_kept else pytest.raises(InputError, match=r"derive\.gap needs more"):
        formulas.refuse_rounded_away(formulas.columns(["gap"], types, raw), types, raw)


def test_a_job_refuses_the_gap_between_epoch_seconds(tmp_path):
    table = make_table().assign(start=lambda x: 1.7e9 + x.index, end=lambda x: x.start + 30)
    with pytest.raises(InputError, match=r"keeps of 'end', 'start': a row gives 0 for 30\."):
        published(tmp_path, table, data={"derive": {"gap": "end - start"}, "ignore": []})


@pytest.mark.usefixtures("quick_fits")
def test_a_formula_that_the_job_drops_has_not_drifted(tmp_path):
    def run(derive):
        data = {"derive": derive, "ignore": ["amount"]}
        job = write_job(tmp_path, make_table(), data, export=[], gate={"max_psi": 0.2})
        return Pipeline().run(load_job(job))["outcome"]

    assert [run({"half": "amount / 2"}), run({})] == ["published"] * 2


@pytest.mark.usefixtures("quick_fits")
def test_the_same_trees_on_a_mended_formula_are_another_model(tmp_path):
    def run(formula):
        job = write_job(tmp_path, make_table(), {"derive": {"f": formula}}, export=[])
        return Pipeline().run(load_job(job))

    results = run("age * 2"), run("age * 2 if not age > 500 else None")
    assert results[0]["digest"] == results[1]["digest"]
    assert len({digest_of(Folder(x["model"])) for x in results}) == 2


@pytest.mark.usefixtures("quick_fits")
def test_sql_does_not_take_the_name_of_an_ignored_column(tmp_path, database):
    table = make_table().assign(score=700)
    result = Pipeline().run(load_job(write_job(tmp_path, table, {"ignore": "score"}, export="sql")))
    found = database(Path(result["exports"]["sql"]).read_bytes(), table[:20])
    np.testing.assert_allclose(
        found.score_2, shardfit.load(result["model"]).score(table[:20]).score
    )


@thorough
@pytest.mark.skipif(not shutil.which("java"), reason="there is no Java to run a PMML evaluator")
@pytest.mark.parametrize(
    ("model", "calibrate"), [(None, "isotonic"), ({"algorithm": "nn", "epochs": 20}, "sigmoid")]
)
@pytest.mark.usefixtures("quick_fits")
def test_jpmml_works_out_the_formulas_and_a_calibration(tmp_path, table, model, calibrate):
    result = published(tmp_path, table, model, export=["onnx", "pmml"], calibrate=calibrate)
    rows = table.drop(columns="y")[:200]
    in_days = rows.assign(opened=(rows.opened - pd.Timestamp(0)) / pd.Timedelta(days=1))
    records = [
        {x: own for x, own in row.items() if own == own} for row in in_days.to_dict("records")
    ]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        document = Path(result["exports"]["pmml"]).read_bytes()
        found = pd.DataFrame(pool.submit(pmml_evaluators.jpmml, document, records).result(300))
    np.testing.assert_allclose(
        found.score, shardfit.load(result["model"]).score(rows).score, atol=1e-5
    )


def test_a_stored_model_with_formulas_and_a_calibration_scores_as_it_did():
    model = shardfit.load(folder := STORED / "fields-format-6")
    expected = pd.read_csv(f"{folder}-scores.csv").score
    np.testing.assert_allclose(model.score(f"{folder}.csv").score, expected, rtol=1e-12)
    assert model.digest == json.loads((folder / "model.json").read_text())["digest"]
