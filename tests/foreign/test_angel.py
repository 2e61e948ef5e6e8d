"""Angel's parameters."""

import json

import numpy as np
import pytest
from foreign_jobs import assert_all_reported_at_once, faults
from helpers import thorough
from sklearn.datasets import dump_svmlight_file

import shardfit
from shardfit.cli import main
from shardfit.job.loading import load_job
from shardfit.trees.records import FEATURE, LEFT

PARAMETERS = {
    "ml.train.path": "my rows.svm",
    "ml.valid.path": "my rows.svm",
    "ml.model.path": "model",
    "ml.feature.index.range": 9,
    "ml.gbdt.round.num": 5,
    "ml.gbdt.tree.max.depth": 3,
    "ml.gbdt.min.node.instance": 10,
    "ml.gbdt.eval.metric": "error,auc",
}


@pytest.fixture
def parameters(tmp_path):
    rows = np.random.default_rng(0).random((400, 8))
    labels = (rows[:, 2] > 0.5) & (rows[:, 6] > 0.2)
    dump_svmlight_file(rows, labels, str(tmp_path / "my rows.svm"), zero_based=False)
    (tmp_path / "angel.conf").write_text("".join(f"{k}:{v}\n" for k, v in PARAMETERS.items()))
    return tmp_path / "angel.conf"


def test_angels_defaults_and_formulas_are_kept(parameters):
    def model(*changes):
        return load_job(parameters, changes).model.model_dump()

    usual = {"max_bins": 20, "l2": 1, "min_gain": 1, "min_rows": 6, "max_leaves": None}
    usual |= {"decay_after": 5, "early_stopping": 15, "keep_best": True, "min_improvement": 1e-4}
    assert model().items() >= (usual | {"metrics": ["logloss", "accuracy", "auc"]}).items()
    found = model(
        *("ml.num.class=3", "ml.gbdt.eval.metric=precision", "ml.gbdt.max.node.num=9"),
        *("ml.gbdt.reg.lambda=2", "ml.gbdt.min.split.gain=0.5", "ml.gbdt.parallel.mode=dp"),
        "spark.ml.gbdt.reduce.lr.on.plateau=false",
    )
    expected = {"multiclass": "vector", "min_gain": 7.5, "max_leaves": 5, "growth": "level"}
    assert found.items() >= (expected | {"parallel": "data", "early_stopping": 0}).items()
    found = model("ml.gbdt.task.type=regression", "ml.gbdt.reg.lambda=0.1")
    assert found.items() >= {"task": "regression", "loss": "squared", "l2": 1}.items()


@pytest.mark.parametrize(
    "spell",
    [
        json.dumps,
        lambda keys: "# gbdt\r\n" + "".join(f"{k} = {v}\r\n" for k, v in keys.items()),
        lambda keys: "".join(f"{k}: {json.dumps(v)}  # why\n" for k, v in keys.items()),
        lambda keys: " ".join(f"{k}:{v}" for k, v in keys.items()),
        lambda keys: " \\\n".join(f"  --conf 'spark.{k}={v}'" for k, v in keys.items()),
    ],
)
def test_parameters_are_read_as_people_write_them(parameters, spell):
    expected = load_job(parameters)
    parameters.write_text(spell(PARAMETERS | {"yarn.queue": "a"}).replace("spark.yarn", "yarn"))
    assert load_job(parameters) == expected


def test_all_faults_are_reported_at_once(parameters, monkeypatch):
    monkeypatch.setenv("ANGEL_ML_LEARN_RATE", "2")
    changes = {
        "ml.valid.path=absent": "does not exist",
        "ml.predict.input.path=a": "use `shardfit score",
        "ml.gbdt.loss.func=binary:logistic": "must be multi:logistic for 3 classes",
        "ml.gbdt.multi.tree=true": "exclude each other",
        "ml.gbdt.round.nun=3": "Did you mean 'ml.gbdt.round.num'",
        "ml.num.class=3": "ml.gbdt.eval.metric must be",
        "ml.gbdt.full.hessian=true": "ANGEL_ML_LEARN_RATE (from the environment) must be",
    }
    assert_all_reported_at_once(parameters, changes)
    parameters.write_text("ml.train.path:a\n\n=5")
    assert faults(parameters) == [f"{parameters}, line 3: '=5' is not key=value."]


@pytest.mark.usefixtures("quick_fits")
def test_a_run_writes_the_model_and_its_feature_importance(parameters, run):
    def importances(measure):
        run(parameters, f"ml.gbdt.importance.type={measure}")
        lines = (parameters.parent / "model" / "feature_importance").read_text().splitlines()
        found = {int(line.split()[0]): float(line.split()[1]) for line in lines}
        assert list(found.values()) == sorted(found.values(), reverse=True)
        return found

    means, totals, counts = map(importances, ["gain", "total_gain", "weight"])
    assert list(totals)[:2] == [3, 7]
    assert means == pytest.approx({name: totals[name] / counts[name] for name in counts})
    nodes = shardfit.load(parameters.parent / "model")._learned.nodes
    used, times = np.unique(nodes[nodes[:, LEFT] > 0, FEATURE] + 1, return_counts=True)
    assert counts == dict(zip(used, times, strict=True))


@thorough
def test_the_converted_job_gives_the_same_model(public_data, tmp_path, run, capsys):
    train, test = (next((public_data / "agaricus").glob(f"*{x}*")) for x in ("train", "test"))
    parameters = tmp_path / "angel.conf"
    parameters.write_text(f"ml.train.path:{train} ml.valid.path:{test} ml.model.path:model")
    assert main(["convert", str(parameters)]) == 0
    (tmp_path / "job.yaml").write_text(capsys.readouterr().out)
    result = run(parameters)
    assert result["metrics"]["valid"]["auc"] > 0.98
    assert run(tmp_path / "job.yaml", "cache=fresh")["digest"] == result["digest"]
