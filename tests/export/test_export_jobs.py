"""Exports from a job file: what a run publishes, and what is refused before training."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import xgboost
from export_cases import assert_scores, documented
from helpers import make_table, write_job

import shardfit
from shardfit.cli.check import check
from shardfit.data.reader import HEAD_ROWS
from shardfit.errors import InputError


def test_a_run_publishes_each_format(run, quick_fits, tmp_path):
    name, category = '=SUM(A1) <b a="x">', "='<i>&amp;"
    table = make_table().replace({"a": category}).rename(columns={"city": name})
    result = run(write_job(tmp_path, table, export=["xgboost", "pmml", "onnx"]))
    files = {format_name: Path(file) for format_name, file in result["exports"].items()}
    names = {file.name for file in files.values() if file.parent == Path(result["model"])}
    assert names == {"model.onnx", "model.pmml", "model.xgboost.json"}

    booster = xgboost.Booster(model_file=files["xgboost"])
    found = booster.predict(documented("encode")(booster, table))
    assert_scores(found, shardfit.load(result["model"]), table)
    document = ElementTree.parse(files["pmml"])
    assert name in [field.get("name") for field in document.iterfind(".//{*}DataField")]
    assert category in [cell.text for cell in document.iterfind(".//{*}category")]


@pytest.mark.parametrize(
    ("task", "model", "export", "message"),
    [
        ("binary", {"algorithm": "nn"}, "xgboost", "nn cannot export 'xgboost'. It exports 'onnx'"),
        ("binary", {"algorithm": "gbt", "bags": 2}, "xgboost", "cannot average .* 2 bags"),
        ("multiclass", {"algorithm": "gbt", "bags": 3}, "xgboost", "cannot average .* 3 bags"),
        ("binary", {"algorithm": "gbt", "loss": "squared"}, "xgboost", "cannot clip"),
        ("regression", {"algorithm": "gbt", "bags": 2, "loss": "poisson"}, "xgboost", "poisson"),
        ("regression", {"algorithm": "gbt", "bags": 2, "loss": "squared"}, "xgboost", None),
        ("binary", {"algorithm": "gbt", "bags": 2, "loss": "squared"}, "pmml", None),
    ],
)
def test_check_refuses_only_what_a_model_cannot_have(
    tmp_path, capsys, task, model, export, message
):
    table = make_table(task)
    job = write_job(tmp_path, table.assign(y=table.y.abs()) if task == "regression" else table)
    keys = [f"model={json.dumps(model)}", f"export={export}"]
    if message:
        with pytest.raises(InputError, match=message):
            check(str(job), keys)
    else:
        check(str(job), keys)
        assert "is valid" in capsys.readouterr().out


@pytest.mark.parametrize("algorithm", ["pca", "lda"])
def test_check_refuses_pmml_without_a_target(tmp_path, algorithm):
    job = write_job(tmp_path, make_table(), export=["pmml"])
    with pytest.raises(InputError, match=f"{algorithm} cannot export 'pmml'"):
        check(str(job), ["data={train: train.csv}", f"model={{algorithm: {algorithm}}}"])


def test_a_refusal_by_the_first_rows_says_how_to_overrule_it(tmp_path, capsys):
    counts = np.append(np.arange(20 * HEAD_ROWS) % 2, np.arange(1000))
    (tmp_path / "train.csv").write_text("x,y\n" + "".join(f"{y}.5,{y}\n" for y in counts))
    job = str(write_job(tmp_path, model={"bags": 2}, export=["xgboost"]))
    with pytest.raises(InputError, match="If later rows make this a regression, set model"):
        check(job, [])
    check(job, ["model.task=regression"])
    assert "is valid" in capsys.readouterr().out


@pytest.mark.parametrize("export", ["onnx", "xgboost"])
def test_check_refuses_an_index_too_large_for_a_dense_row(tmp_path, export):
    (tmp_path / "train.svm").write_text("1 2000000000:1\n0 1:1\n" * 20)
    job, data = str(write_job(tmp_path)), "data={train: train.svm}"
    with pytest.raises(InputError, match=f"Leave '{export}' out of `export`"):
        check(job, [data, f"export={export}"])
    check(job, [data, "export=pmml"])
