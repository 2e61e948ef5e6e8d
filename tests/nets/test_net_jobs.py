"""Nets from a job file: the flow, several targets, each bag's scores, and the export."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import api, last_flow_run, make_table, recomputed, run_steps, wait_for, write_job
from sklearn import metrics

import shardfit
from shardfit import InputError, native
from shardfit.cli import main
from shardfit.data.shards import PreparedTable
from shardfit.errors import ShardfitError
from shardfit.export.parity import check_parity
from shardfit.fields.meta import FieldMeta
from shardfit.fields.transforms import transformed_names
from shardfit.job.loading import load_job
from shardfit.nets.ensemble import Ensemble
from shardfit.nets.net import Layer, Net
from shardfit.nets.onnx_export import export
from shardfit.nets.params import Activation
from shardfit.parallel import launching
from shardfit.steps import evaluate, train
from shardfit.steps import export as export_step
from shardfit.storage.cache import run_cached

# Written once, and never to be written again: every later release must open them.
STORED = Path(__file__).parents[1] / "stored"
ROWS = STORED / "rf-format-2.csv"

NETS = {"algorithm": "nn", "hidden": [16], "epochs": 6, "learning_rate": 0.03, "bags": 2}
TABLE = make_table().assign(spend=make_table("regression").y * 1e6)
TABLE = TABLE.assign(old=TABLE.age > 60, decades=TABLE.age // 10)
TARGETS = "y", "spend", "old", "decades"


def net_job(folder, target="y", table=TABLE, data=None, model=None, **keys):
    unused = [name for name in TARGETS if name in table and name not in np.atleast_1d(target)]
    job_file = write_job(folder, table.drop(columns=unused), {"target": target, **(data or {})})
    job = json.loads(job_file.read_text()) | {"model": NETS | (model or {}), **keys}
    job_file.write_text(json.dumps(job))
    return job_file


@pytest.fixture
def run_here(monkeypatch):
    """Runs the steps up to `export` in this process, and returns the last three's results."""
    monkeypatch.setattr(native.log, "disabled", native.log.disabled)
    monkeypatch.setattr(launching, "run_in_child", lambda fit, keys, emit, *_: fit(emit, **keys))

    def run(job_file, *overrides):
        job, prepared = load_job(job_file, overrides), run_steps(job_file, until="prepare")
        trained = run_cached(train.plan(job, run_steps(job_file)), job.cache_folder, job.name)
        plans = evaluate.plan(job, prepared, trained), export_step.plan(job, prepared, trained)
        return trained, *(run_cached(plan, job.cache_folder, job.name) for plan in plans)

    return run


def onnx_outputs(model, rows):
    session = onnxruntime.InferenceSession(model)
    feed = {
        tensor.name: rows[[tensor.name]].fillna("").to_numpy(object)
        if tensor.type == "tensor(string)"
        else rows[[tensor.name]].to_numpy(np.float32)
        for tensor in session.get_inputs()
    }
    names = [tensor.name for tensor in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True)), session.get_modelmeta()


def test_the_flow_publishes_nets_and_logs_each_bag_and_epoch(run, server, tmp_path):
    model = {"interim_every": 3, "on_disk": True, "keep_best": False}
    job = net_job(tmp_path, data={"test": "train.csv"}, model=model)
    result = run(job)

    def whole_log():
        query = {"flow_run_id": {"any_": [last_flow_run(server)]}}
        text = "\n".join(line["message"] for line in api(server, "logs/filter", logs=query))
        return "publish: done" in text and text

    pattern = r"epoch (\d)/6: bag (\d), train logloss (\S+), valid logloss (\S+)"
    logged = sorted(re.findall(pattern, wait_for(whole_log, 30)), key=lambda x: (x[1], x[0]))
    history = json.loads(Path(result["model"], "training.json").read_text())["history"]
    columns = ["epoch", "bag", "train logloss", "valid logloss"]
    assert len(logged) == 12
    np.testing.assert_allclose(np.array(logged, float), pd.DataFrame(history)[columns], rtol=1e-5)

    scores = shardfit.load(tmp_path / "runs/job").score(TABLE, bags=True)
    auc = metrics.roc_auc_score(TABLE.y == "yes", scores.score)
    assert result["metrics"]["test"]["auc"] == pytest.approx(auc)
    assert auc > 0.85  # the best column alone has 0.72

    outputs, _ = onnx_outputs(result["exports"]["onnx"], TABLE)
    by_bag = scores[["bag_1_score", "bag_2_score"]]
    np.testing.assert_allclose(outputs["probabilities"][:, 1], by_bag.mean(axis=1), atol=1e-5)
    np.testing.assert_allclose(outputs["bag_probabilities"][:, :, 1], by_bag, atol=1e-5)

    interim = {path.name[:13]: path for path in tmp_path.glob("runs/job/interim/*/*")}
    assert sorted(interim) == [f"bag-{bag}-epoch-{epoch}" for bag in (1, 2) for epoch in (3, 6)]
    last = shardfit.load(interim["bag-2-epoch-6"]).score(TABLE)
    np.testing.assert_allclose(last.score, scores.bag_2_score, rtol=1e-12)

    assert not list(tmp_path.glob("runs/cache/bin/*/*.npz"))
    assert recomputed(run(job)) == []


def test_a_cached_bin_step_leads_to_the_prepared_table_of_this_run(tmp_path):
    job = net_job(tmp_path)
    first = run_steps(job)
    shutil.rmtree(first.upstream["prepare"].url)
    again = run_steps(job)
    assert again.cached
    assert again.upstream["prepare"].has("table.json")


def test_trees_get_binned_rows_from_a_cache_that_nets_have_used(tmp_path):
    assert not run_steps(net_job(tmp_path)).folder.has("train-00000.npz")
    assert run_steps(write_job(tmp_path)).folder.has("train-00000.npz")


def test_divergence_in_a_job_stores_no_model(run_here, tmp_path):
    with pytest.raises(InputError, match="Training diverged"):
        run_here(net_job(tmp_path, ["spend", "decades"]), "model.learning_rate=1e30")
    assert not list(tmp_path.glob("runs/cache/train/*/*"))


def test_several_numbers_are_learned_measured_and_exported(run_here, tmp_path):
    names, table = ["decades", "spend"], TABLE.assign(spend=TABLE.spend.mask(TABLE.index == 7))
    job = net_job(tmp_path, names, table, {"test": "train.csv"})
    assert run_steps(job, until="prepare").summary["left_out"]["test"] == {"missing target": 1}
    trained, evaluated, exported = run_here(job)

    rows, model = table.drop(index=7), shardfit.load(trained.folder.url)
    scores = model.score(rows.drop(columns=list(TARGETS)))
    assert list(scores) == ["score_decades", "score_spend"]
    outputs, about = onnx_outputs(exported.folder.read("model.onnx"), rows)
    assert json.loads(about.custom_metadata_map["targets"]) == names
    for name, in_onnx in zip(names, outputs["score"].T, strict=True):
        rmse = metrics.root_mean_squared_error(rows[name], scores[f"score_{name}"])
        assert evaluated.summary["metrics"]["test"][f"rmse_{name}"] == pytest.approx(rmse)
        assert rmse < 0.65 * rows[name].std()
        np.testing.assert_allclose(in_onnx, scores[f"score_{name}"], atol=1e-6 * rows[name].max())


def test_several_binary_targets_each_have_their_own_labels(run_here, tmp_path):
    trained, evaluated, _ = run_here(net_job(tmp_path, ["y", "old"], data={"test": "train.csv"}))
    scores = shardfit.load(trained.folder.url).score(TABLE, bags=True)
    assert list(scores)[:4] == ["score_y", "score_old", "bag_1_score_y", "bag_1_score_old"]
    for name, truth in (("y", TABLE.y == "yes"), ("old", TABLE.old)):
        found, chance = evaluated.summary["metrics"]["test"], scores[f"score_{name}"]
        assert found[f"logloss_{name}"] == pytest.approx(metrics.log_loss(truth, chance))
        assert found[f"auc_{name}"] == pytest.approx(metrics.roc_auc_score(truth, chance))
        assert found[f"auc_{name}"] > 0.85


def test_listed_labels_hold_for_each_target(tmp_path):
    table = TABLE.assign(old=np.where(TABLE.age > 60, "yes", np.where(TABLE.age > 20, "no", "hm")))
    job = net_job(tmp_path, ["y", "old"], table, {"positive": "no", "negative": "yes"})
    summary = run_steps(job, until="prepare").summary
    assert summary["left_out"]["train"] == {"label in no class": (TABLE.age <= 20).sum()}
    assert summary["task"] == "binary, for each of 'y' being 'no', 'old' being 'no'"


def test_check_and_profile_know_each_target(tmp_path, capsys):
    job = str(net_job(tmp_path, ["spend", "old"], model={"task": "regression"}))
    assert main(["check", job]) == 0
    assert re.findall(r"target +\w+ +'(\w+)'", capsys.readouterr().out) == ["spend", "old"]
    assert main(["profile", job, "--json"]) == 0
    stored = Path(json.loads(capsys.readouterr().out)["fields"]).read_bytes()
    assert FieldMeta.from_json(stored).feature_names == list(TABLE)[:5]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data.target=[y, spend]"], "but 'y' is binary, 'spend' is regression"),
        (["data.target=[y, city]"], "'city' is multiclass"),
        (["data.target=[y, agee]"], "no column 'agee'. Did you mean 'age'?"),
        (["data.target=[y, y]"], "lists a column twice"),
        (["data.target=[]"], "data.target must be a column's name, or a list of names"),
        (["data.target=[y, age]", "data.weight=age"], "both the target and the weight"),
        (["data.target=[y, age]", "data.ignore=age"], "cannot be in data.ignore"),
        (["data.target=[y, old]", "model={algorithm: rf}"], "only the algorithm nn takes"),
        (["model.output_activation=linear"], "a binary task takes 'sigmoid'"),
        (["model.activation=[relu, tanh]"], "activation lists 2"),
        (["data={train: rows.svm}"], "needs dense rows"),
    ],
)
def test_check_refuses_a_job_that_nets_cannot_run(tmp_path, capsys, overrides, message):
    job = net_job(tmp_path, table=TABLE[:100])
    TABLE[:100].to_csv(tmp_path / "train.csv", index=False)
    (tmp_path / "rows.svm").write_text("1 1:2 3:1\n0 2:1\n" * 9)
    keys = [part for x in overrides for part in ("--set", x.replace("rows", f"{tmp_path}/rows"))]
    assert main(["check", str(job), *keys]) == 2
    assert message in capsys.readouterr().err


def random_nets(tmp_path, task, output, combine="mean", target="y", table=None, **fields):
    """Four untrained bags with every activation; their field meta; and some rows."""
    job = net_job(tmp_path, target, make_table(task) if table is None else table, fields=fields)
    meta = FieldMeta.from_json(run_steps(job).folder.read("fields.json"))
    activations, random = [*get_args(Activation), output], np.random.default_rng(0)
    n_outputs = 1 if task == "binary" else meta.target.n_scores
    sizes = len(transformed_names(meta.features)), *[4] * (len(activations) - 1), n_outputs

    def layer(at):
        shape = sizes[at + 1], sizes[at]
        return Layer(random.normal(0, 0.7, shape), random.normal(size=shape[0]), activations[at])

    nets = [Net(tuple(map(layer, range(len(activations))))) for _ in range(4)]
    rows = next(PreparedTable.open(run_steps(job, until="prepare").folder).read("train"))
    return Ensemble.of(nets, combine, meta.features), meta, rows


@pytest.mark.parametrize(
    ("task", "output", "combine", "fields"),
    [
        ("binary", "sigmoid", "median", {"transform": "woe"}),
        ("multiclass", "softmax", "min", {"transform": "onehot"}),
        ("multiclass", "sigmoid", "max", {"transform": "none"}),
        ("regression", "linear", "mean", {"category_transform": "zscore", "special": [18]}),
    ],
)
def test_every_activation_and_combination_is_exported(tmp_path, task, output, combine, fields):
    nets, meta, rows = random_nets(tmp_path, task, output, combine, **fields)
    assert check_parity("onnx", export(nets, meta), nets, meta, rows)["largest_difference"] < 1e-6
    with pytest.raises(ShardfitError, match="export differs from the model"):
        check_parity("onnx", export(replace(nets, nets=nets.nets[:1]), meta), nets, meta, rows)


def test_a_large_target_does_not_excuse_a_small_ones_export(tmp_path):
    arguments = {"target": ["spend", "decades"], "table": TABLE}
    nets, meta, rows = random_nets(tmp_path, "regression", "linear", **arguments)
    exported = export(nets, meta)
    nets.nets[0].layers[-1].biases[0] += 0.01
    check_parity("onnx", exported, nets, meta, rows)
    nets.nets[0].layers[-1].biases[1] += 0.01
    with pytest.raises(ShardfitError, match=r"by 0\.0025, where 8e-05 is allowed"):
        check_parity("onnx", exported, nets, meta, rows)


@pytest.mark.parametrize("name", ["nn-format-1", "nn-targets-format-1"])
def test_stored_nets_score_as_they_did(name):
    expected = pd.read_csv(STORED / f"{name}-scores.csv")
    scores = shardfit.load(STORED / name).score(ROWS, bags=True)
    pd.testing.assert_frame_equal(scores, expected, check_dtype=False, rtol=1e-9)


def test_score_adds_each_bags_scores_and_keeps_a_malformed_rows_place(tmp_path, capsys):
    rows, out = tmp_path / "rows.csv", tmp_path / "out.csv"
    rows.write_text(ROWS.read_text() + "1.5,old,0,a,True,low\n")
    options = [str(rows), "--out", str(out), "--bags", "--set", "data.max_malformed=0.1"]
    assert main(["score", str(STORED / "nn-format-1"), *options]) == 0
    scores = pd.read_csv(out)
    assert scores.iloc[-1].isna().all()
    by_bag = scores.filter(regex=r"bag_\d_score_low")[:-1]
    assert by_bag.shape == (20, 2)
    np.testing.assert_allclose(by_bag.mean(axis=1), scores.score_low[:-1])

    assert main(["score", str(STORED / "rf-format-2"), *options]) == 2
    assert "Only nets keep their bags apart" in capsys.readouterr().err
