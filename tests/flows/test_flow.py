"""The flow on a real Prefect server: caching, retries, and what it publishes and shows."""

import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import (
    STEPS,
    api,
    copy_of_package,
    last_flow_run,
    make_table,
    recomputed,
    run_steps,
    task_runs,
    thorough,
    wait_for,
    write_job,
)
from sklearn import metrics

import shardfit
from shardfit.errors import ShardfitError
from shardfit.job.loading import load_job
from shardfit.steps import train
from shardfit.storage.store import Folder
from shardfit.supervised import preparing
from shardfit.trees.export import onnx_export


@pytest.fixture
def job(tmp_path):
    return write_job(tmp_path, make_table())


def run_log(server, wanted):
    """The last run's log, once a line with `wanted` has reached the server."""
    query = {"flow_run_id": {"any_": [last_flow_run(server)]}}

    def arrived():
        text = "\n".join(line["message"] for line in api(server, "logs/filter", logs=query))
        return wanted in text and text

    return wait_for(arrived, 30)


def table_keys(server):
    query = {"flow_run_id": {"any_": [last_flow_run(server)]}, "type": {"any_": ["table"]}}
    return sorted(item["key"] for item in api(server, "artifacts/filter", artifacts=query))


@pytest.mark.usefixtures("quick_fits")
def test_each_change_reruns_only_the_steps_that_it_affects(run, server, job):
    first = run(job)
    assert recomputed(first) == STEPS[:5]
    pointer = job.parent / "runs/job/published.json"
    written = pointer.stat().st_mtime_ns

    again = run(job, "compute.workers=2")
    assert recomputed(again) == []
    assert (again["model"], again["metrics"]) == (first["model"], first["metrics"])
    assert again["run"] != first["run"]
    assert pointer.stat().st_mtime_ns == written
    states = task_runs(server, last_flow_run(server), 6)
    assert [states[name]["state_name"] for name in STEPS] == ["Cached"] * 5 + ["Completed"]
    assert table_keys(server) == ["job-importances", "job-metrics", "job-rows"]
    run_log(server, f"evaluate: valid auc {first['metrics']['valid']['auc']:.6g}")

    faster = run(job, "model.learning_rate=0.3")
    assert recomputed(faster) == ["train", "evaluate", "export"]
    run_log(server, "train: running, because model.learning_rate changed from 0.1 to 0.3.")
    assert shardfit.load(pointer.parent).digest == faster["digest"] != first["digest"]

    assert recomputed(run(job, "model.max_bins=200")) == STEPS[1:5]
    assert recomputed(run(job, "export=[]")) == ["export"]
    assert run(job)["model"] == first["model"]
    assert shardfit.load(pointer.parent).digest == first["digest"]

    data = job.parent / "train.csv"
    before = data.stat()
    data.write_bytes(data.read_bytes().replace(b",a,", b",b,", 1))
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (data.stat().st_size, data.stat().st_mtime_ns) == (before.st_size, before.st_mtime_ns)
    assert recomputed(run(job)) == STEPS[:5]
    run_log(server, "prepare: running, because the content of data.train changed.")


def test_a_task_gives_its_result_however_it_is_called(server, job):
    from prefect import flow

    from shardfit import tasks

    @flow
    def calls(job):
        once = tasks.prepare.with_options(retries=0)
        assert once.retries == 0
        results = [once(job), once(job=job), once.with_options(name="again")(job)]
        results += [once.submit(job).result(), *tasks.prepare.map([job]).result()]
        results.append(tasks.bin_fields.submit(job, once.submit(job)).result())
        return [(x.name, x.cached) for x in results], once(job, return_state=True).name

    results, state = calls(load_job(job))
    assert results == [("prepare", False), *[("prepare", True)] * 4, ("bin", False)]
    assert state == "Cached"


@thorough
def test_a_change_to_a_function_that_binning_calls_reruns_from_bin(server, job, tmp_path):
    python = copy_of_package(tmp_path / "package")
    command = python("from shardfit.cli import main; sys.exit(main())", "run", job, "--json")
    subprocess.run(command, check=True, capture_output=True)
    source = tmp_path / "package/shardfit/fields/fitting.py"
    source.write_text(source.read_text().replace("+ above) / 2", "+ above) * 0.5"))
    second = subprocess.run(command, check=True, capture_output=True, text=True)
    assert recomputed(json.loads(second.stdout)) == STEPS[1:5]
    assert "bin: running, because its code or a library changed." in second.stderr


@pytest.mark.usefixtures("quick_fits")
def test_a_damaged_cached_result_is_recomputed(run, server, job):
    first = run(job)
    cache = job.parent / "runs/cache"
    damages = [
        ("bin", "train-00000.npz", Path.unlink, "train-00000.npz is missing"),
        ("bin", "train-00000.npz", lambda path: os.truncate(path, 100), "is damaged"),
        ("prepare", "manifest.json", lambda path: os.truncate(path, 9), "is unreadable"),
        ("train", "trees.npz", lambda path: shutil.rmtree(path.parent), "cached result is gone"),
    ]
    for step, name, damage, reason in damages:
        (path,) = cache.glob(f"{step}/*/{name}")
        damage(path)
        result = run(job)
        assert recomputed(result) == [step]
        assert result["digest"] == first["digest"]
        run_log(server, reason)
        shutil.rmtree(path.parent, ignore_errors=True)

    os.truncate(first["exports"]["onnx"], 10)
    with pytest.raises(shardfit.InputError, match=r"model\.onnx is damaged"):
        shardfit.load(first["model"])
    assert shardfit.load(run(job)["model"]).digest == first["digest"]


@pytest.mark.usefixtures("quick_fits")
def test_the_model_folder_stands_alone(run, job, tmp_path):
    result = run(job)
    moved = Path(shutil.move(result["model"], tmp_path / "moved"))
    shutil.rmtree(tmp_path / "runs")
    scores = shardfit.load(moved).score(make_table())
    assert metrics.roc_auc_score(make_table().y == "yes", scores.score) > 0.9

    def read(name):
        return json.loads((moved / name).read_text())

    assert read("job.json")["model"]["max_depth"] == 6
    assert read("inputs.json")["inputs"]["train"][str(tmp_path / "train.csv")].startswith("sha256:")
    assert read("versions.json")["versions"]["shardfit"] == shardfit.__version__
    assert read("metrics.json")["metrics"] == result["metrics"]
    assert shardfit.flows.train(moved / "job.json")["digest"] == result["digest"]

    copy = shutil.copy(tmp_path / "train.csv", tmp_path / "copy.csv")
    other = run(job, "name=other", "data.train=copy.csv")
    assert recomputed(other) == []
    inputs = json.loads(Path(other["model"], "inputs.json").read_text())["inputs"]
    assert list(inputs["train"]) == [str(copy)]


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.usefixtures("quick_fits")
def test_metrics_match_scikit_learn(run, task, tmp_path):
    def weighted(seed):
        return make_table(task, seed=seed).assign(w=np.arange(1001) % 7 + 1.0)

    held = weighted(1)
    held.to_parquet(tmp_path / "held.parquet")
    data = {"weight": "w", "valid": "held.parquet", "test": "held.parquet"}
    result = run(write_job(tmp_path, weighted(0), data=data))
    scores, weights = shardfit.load(result["model"]).score(held), {"sample_weight": held.w}
    if task == "regression":
        expected = {
            "rmse": metrics.root_mean_squared_error(held.y, scores.score, **weights),
            "mae": metrics.mean_absolute_error(held.y, scores.score, **weights),
        }
    elif task == "binary":
        expected = {
            "auc": metrics.roc_auc_score(held.y == "yes", scores.score, **weights),
            "logloss": metrics.log_loss(held.y == "yes", scores.score, **weights),
            "accuracy": metrics.accuracy_score(held.y == "yes", scores.score > 0.5, **weights),
            "average_precision": metrics.average_precision_score(
                held.y == "yes", scores.score, **weights
            ),
            "brier": metrics.brier_score_loss(held.y == "yes", scores.score, **weights),
        }
        fpr, recall, _ = metrics.roc_curve(held.y == "yes", scores.score, **weights)
        expected["ks"] = max(recall - fpr)
    else:
        assert list(scores) == ["label", "score_high", "score_low", "score_mid"]
        expected = {
            "logloss": metrics.log_loss(held.y, scores.iloc[:, 1:], **weights),
            "accuracy": metrics.accuracy_score(held.y, scores.label, **weights),
        }
    assert result["metrics"]["test"] == result["metrics"]["valid"] == pytest.approx(expected)

    last_round = json.loads(Path(result["model"], "training.json").read_text())["history"][-1]
    loss = "rmse" if task == "regression" else "logloss"
    for name in ("train", "valid"):
        assert last_round[f"{name} {loss}"] == pytest.approx(result["metrics"][name][loss])


@pytest.mark.usefixtures("quick_fits")
def test_rounds_are_in_the_log_and_results_are_artifacts(run, server, tmp_path):
    odd_name = "<b>amount</b> | [x](y)"
    table = make_table().rename(columns={"amount": odd_name})
    table.loc[:2, "y"] = None
    table["id"] = [f"id{number}" for number in table.index]
    table[3:12].assign(city="new").to_csv(tmp_path / "test.csv", index=False)
    data = {"positive": ["yes", "typo"], "test": "test.csv"}
    result = run(write_job(tmp_path, table, data=data, name="My_job"))
    log = run_log(server, "publish: done")
    assert "lists the label 'typo', but no row has it" in log
    assert f"{(table.y[3:12] == 'yes').sum()} 'yes or typo'" in log
    assert "cannot use 'id'" in log
    assert "in the test rows were scored as missing: 9 in 'city'." in log
    assert all(f"round {number}/10: train logloss" in log for number in range(1, 11))
    assert "rows left out of data.train: 3 (missing target)" in log

    query = {"flow_run_id": {"any_": [last_flow_run(server)]}}
    found = {item["key"]: item for item in api(server, "artifacts/filter", artifacts=query)}
    assert (found[None]["type"], found[None]["data"]) == ("progress", 100)
    valid = {name: float(f"{value:.6g}") for name, value in result["metrics"]["valid"].items()}
    assert {"set": "valid", **valid} in json.loads(found["my-job-metrics"]["data"])
    assert odd_name in [row["feature"] for row in json.loads(found["my-job-importances"]["data"])]


@pytest.mark.usefixtures("quick_fits")
def test_the_flow_takes_a_dict_and_explains_a_bad_one(server, job, monkeypatch):
    monkeypatch.chdir(job.parent)
    keys = json.loads(job.read_text())
    assert shardfit.flows.train(keys)["model"].startswith(str(job.parent / "runs/job"))
    with pytest.raises(shardfit.InputError, match="Did you mean 'seed'"):
        shardfit.flows.train(keys | {"sead": 1})


@pytest.mark.usefixtures("quick_fits")
def test_a_passing_storage_fault_is_retried(run, server, job, monkeypatch):
    faults, write = [ConnectionResetError("storage blinked")], Folder.write

    def flaky(folder, name, content):
        if name == "fields.json" and faults:
            raise faults.pop()
        write(folder, name, content)

    monkeypatch.setattr(Folder, "write", flaky)
    result = run(job)
    states = task_runs(server, last_flow_run(server), 6)
    assert [states[name]["run_count"] for name in STEPS] == [1, 2, 1, 1, 1, 1]
    assert shardfit.load(result["model"]).digest == result["digest"]


def test_a_killed_trainer_is_retried(run, server, job):
    def trainers():
        children = psutil.Process().children()
        return [child for child in children if "shardfit.parallel.child" in child.cmdline()]

    killer = threading.Thread(target=lambda: wait_for(trainers)[0].kill())
    killer.start()
    run(job)
    killer.join()
    assert task_runs(server, last_flow_run(server), 6)["train"]["run_count"] == 2
    run_log(server, "ended by SIGKILL")


@pytest.mark.usefixtures("quick_fits")
def test_input_that_changes_while_it_is_read_is_read_again(run, job, monkeypatch):
    read_table, later = preparing.read_table, [make_table(n_rows=900)]

    def read_then_change(*arguments, **options):
        reading = read_table(*arguments, **options)
        if later:
            later.pop().to_csv(job.parent / "train.csv", index=False)
        return reading

    monkeypatch.setattr(preparing, "read_table", read_then_change)
    assert sum(run(job)["rows"].values()) == 900


@pytest.mark.usefixtures("quick_fits")
def test_an_export_that_differs_is_not_published(run, job, monkeypatch):
    first = run(job)
    limits_of = onnx_export.limits_of

    def one_step_low(*arguments):
        return np.nextafter(limits_of(*arguments), np.float32(-np.inf))

    monkeypatch.setattr(onnx_export, "limits_of", one_step_low)
    with pytest.raises(ShardfitError, match=r"onnx export differs .* when '\w+' is"):
        run(job, "model.rounds=5")
    assert shardfit.load(job.parent / "runs/job").digest == first["digest"]


@thorough
def test_a_forest_is_published_with_its_out_of_bag_metrics_and_traffic(run, server, job):
    forest = "model={algorithm: rf, trees: 20, increasing: amount}"
    result = run(job, forest, "compute.workers=2", "data.valid=0")
    table = make_table()
    model = shardfit.RandomForestClassifier(trees=20, increasing=["amount"])
    assert model.fit(table.drop(columns="y"), table.y).digest_ == result["digest"]
    assert result["metrics"]["oob"] == model.oob_metrics_
    scores = shardfit.load(result["model"]).score(table).score
    np.testing.assert_array_equal(scores, model.predict_proba(table.drop(columns="y"))[:, 1])
    sent = result["parallel"]["bytes_per_tree"]
    log = run_log(server, f"Each worker sent {sent:,} bytes for each tree.")
    assert f"Chose the {result['parallel']['mode']}-parallel mode" in log
    assert sent > 0


@pytest.mark.usefixtures("quick_fits")
def test_a_job_continues_from_a_model_whatever_its_column_order(run, job):
    settings = "model.early_stopping=0", "export=[]"
    first = run(job, *settings, "model.rounds=4")
    table = make_table()
    table[table.columns[::-1]].to_csv(job.parent / "reversed.csv", index=False)
    more = "model.start_from=runs/job", "model.rounds=6", "data.train=reversed.csv", "name=more"
    assert run(job, *settings, *more)["digest"] == run(job, *settings)["digest"] != first["digest"]
    with pytest.raises(shardfit.InputError, match=r"model\.start_from: There is no model at"):
        run(job, "model.start_from=nowhere")


def test_only_voting_puts_the_worker_count_in_the_cache_key(job):
    binned = run_steps(job)
    for mode, n_keys in (("feature", 1), ("voting", 2)):
        ways = [[f"model.parallel={mode}", f"compute.workers={count}"] for count in (2, 3)]
        assert len({train.plan(load_job(job, way), binned).key for way in ways}) == n_keys
