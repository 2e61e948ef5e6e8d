"""`auto` as a job: its folds, its cached fits, and the ordinary model that it publishes."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from export_cases import with_cross_and_date
from helpers import (
    api,
    background,
    last_flow_run,
    make_table,
    shardfit_command,
    thorough,
    trained,
    wait_for,
    write_job,
)

import shardfit
from shardfit.job.loading import load_job
from shardfit.steps.pipeline import Pipeline
from shardfit.trees.auto import portfolio


def job_of(folder, table=None, data=None, effort="quick", **keys):
    job = write_job(folder, make_table() if table is None else table, data, **{"export": []} | keys)
    model = {"algorithm": "auto", "effort": effort}
    job.write_text(json.dumps(json.loads(job.read_text()) | {"model": model}))
    return job


def fits_in(folder):
    return sorted(folder.glob("runs/cache/fit/*/manifest.json"))


@pytest.mark.parametrize(
    "task",
    [
        "binary",
        pytest.param("multiclass", marks=thorough),
        pytest.param("regression", marks=thorough),
    ],
)
@pytest.mark.usefixtures("quick_fits")
def test_a_job_gives_the_estimators_model_with_every_export(task, tmp_path):
    table = make_table(task)
    X, y = with_cross_and_date(table, table.y), table.y
    job = job_of(tmp_path, X.assign(y=y), export=["onnx", "pmml", "xgboost"])
    result = Pipeline().run(load_job(job))

    kind = shardfit.AutoRegressor if task == "regression" else shardfit.AutoClassifier
    estimator = kind(effort="quick").fit(X, y)
    assert result["digest"] == estimator.digest_
    assert any(len(x.sources) > 1 for x in estimator._learned.encodings)
    assert (result["rows"], len(result["exports"])) == ({"train": 1001}, 3)
    (member,) = result["leaderboard"]
    metric = "rmse" if task == "regression" else "logloss"
    losses = [result["metrics"][name][metric] for name in ("train", "folds")]
    assert losses[0] < losses[1] == pytest.approx(member["loss"], rel=0.01)
    page = Path(result["report"]).read_text()
    assert "Leaderboard" in page
    assert "No rows were held out" not in page
    assert "held-out" not in [path.name for path in Path(result["model"]).iterdir()]
    assert Pipeline().run(load_job(job))["outcome"] == "unchanged"


@pytest.mark.usefixtures("quick_fits")
def test_only_the_fits_that_are_lost_run_again(tmp_path):
    job = job_of(tmp_path)
    digest, (lost, *kept) = trained(job)["digest"], fits_in(tmp_path)
    for folder in (lost.parent, tmp_path / "runs/cache/train"):
        shutil.rmtree(folder)
    assert trained(job)["digest"] == digest
    assert len(fits_in(tmp_path)) == 5 == len({*fits_in(tmp_path)} & {*kept}) + 1


@pytest.mark.usefixtures("quick_fits")
def test_a_group_is_held_out_whole(tmp_path):
    random = np.random.default_rng(0)
    customer = random.integers(400, size=4000)
    table = pd.DataFrame({"id": customer, "address": [f"a{x}" for x in customer]})
    table["y"] = random.integers(2, size=400)[customer]
    aucs = [
        Pipeline().run(load_job(job_of(tmp_path, table, data)))["metrics"]["folds"]["auc"]
        for data in ({"ignore": ["id"]}, {"group": "id"})
    ]
    assert aucs[0] > 0.95
    assert aucs[1] == pytest.approx(0.5, abs=3 * np.sqrt(1 / (3 * 400)))


@pytest.mark.usefixtures("quick_fits")
def test_by_time_the_latest_rows_judge_and_then_train(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"t": np.arange(2000) // 20, "x": random.normal(size=2000).round(2)})
    table["is_new"] = (table.t >= 85) & (random.random(2000) < 0.5)
    table["y"] = table.x + 5 * table.is_new
    job = job_of(tmp_path, table.sample(frac=1, random_state=0), {"time": "t", "split": "time"})
    result = Pipeline().run(load_job(job))
    assert result["metrics"]["folds"]["rmse"] > 2  # as no earlier row is new
    assert result["metrics"]["train"]["rmse"] < 1.2
    assert len(fits_in(tmp_path)) == 2


@pytest.mark.usefixtures("quick_fits")
def test_a_gate_has_its_own_rows_and_down_sampling_keeps_the_rate(tmp_path):
    table = make_table(n_rows=6000)
    data = {"negative_sample": 0.3, "positive": "yes"}
    job = job_of(tmp_path, table, data, gate={"at_least": 0.9}, select={"top": 3})
    result = Pipeline().run(load_job(job))
    assert (result["outcome"], [*result["metrics"]]) == ("published", ["train", "folds", "valid"])
    rate = shardfit.load(result["model"]).score(table).score.mean()
    assert rate == pytest.approx((table.y == "yes").mean(), abs=0.02)
    assert "selected on all the training rows" in Path(result["report"]).read_text()


@pytest.mark.parametrize("columns", [["city", "active"], pytest.param(slice(None), marks=thorough)])
@pytest.mark.usefixtures("quick_fits")
def test_new_rows_of_the_same_kind_show_no_drift_in_the_score(tmp_path, columns):
    train, test = (
        make_table(n_rows=3000, seed=x).pipe(lambda x: x[columns].assign(y=x.y)) for x in (0, 1)
    )
    test.to_csv(tmp_path / "test.csv", index=False)
    Pipeline().run(load_job(job_of(tmp_path, train, {"test": "test.csv"})))
    (manifest,) = tmp_path.glob("runs/cache/evaluate/*/manifest.json")
    assert json.loads(manifest.read_text())["summary"]["drift"]["test"]["score"] < 0.05


@thorough
def test_in_the_flow_each_fit_is_a_task_and_a_killed_run_resumes(server, tmp_path):
    job = job_of(tmp_path, effort="normal")
    expected = trained(job, "compute.workers=1", "output=plain")["digest"]
    command = shardfit_command("run", job, "--json", "--set=compute.workers=3")
    with background(command) as flow:
        wait_for(lambda: len(fits_in(tmp_path)) >= 3)
        flow.send_signal(signal.SIGKILL)
    n_done = len(fits_in(tmp_path))
    assert n_done < 25
    again = subprocess.run(command, capture_output=True, text=True, timeout=400, check=True)
    assert json.loads(again.stdout)["digest"] == expected
    assert "for the blend" in again.stderr
    query = {"id": {"any_": [last_flow_run(server)]}}

    def states():
        found = api(
            server, "task_runs/filter", flow_runs=query, task_runs={"name": {"like_": "fit-"}}
        )
        return sorted(x["state_name"] for x in found if x["state_type"] == "COMPLETED")

    wait_for(lambda: len(states()) == 25)
    assert states() == ["Cached"] * n_done + ["Completed"] * (25 - n_done)
    wanted = {"key": {"any_": ["job-blend"]}}
    (shown,) = api(server, "artifacts/filter", flow_runs=query, artifacts=wanted)
    assert len(json.loads(shown["data"])) == 6


@thorough
@pytest.mark.parametrize("is_large", [False, True], ids=["a fit each", "one fit on all"])
def test_a_cluster_gives_the_same_model(ray_cluster, tmp_path, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(portfolio, "_MANY_ROWS", (10, 10))
        monkeypatch.setattr(portfolio, "_TREE_WORK", 10**9)
    table = make_table()
    table = with_cross_and_date(table, table.y).assign(y=table.y, w=table.age / 7)
    job = job_of(tmp_path, table, {"weight": "w"})
    there = ["output=cluster", f"compute.cluster={ray_cluster.address}", "compute.workers=2"]
    here, found = trained(job), trained(job, *there)
    assert found["digest"] == here["digest"]
    assert found["parallel"]["workers"] == 1 + is_large
    assert found["leaderboard"][0]["folds"] == here["leaderboard"][0]["folds"]
