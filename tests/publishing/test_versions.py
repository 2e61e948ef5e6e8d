"""Versions: promoting, rolling back, and what `shardfit models` lists."""

import os
import shutil
from pathlib import Path

import pytest
from helpers import make_table, write_job
from lifecycle_cases import models

import shardfit
from shardfit.cli import main
from shardfit.publishing.lineage import trainings_of
from shardfit.storage.pointer import point_to
from shardfit.storage.store import Folder

pytestmark = pytest.mark.usefixtures("quick_fits")


@pytest.fixture
def job(tmp_path):
    return write_job(tmp_path, make_table(), export=[])


@pytest.fixture
def fit(run_job, job):
    return lambda rate, *more: run_job(job, "output=runs", f"model.learning_rate={rate}", *more)


def live(job):
    return shardfit.load(job.parent / "runs/job").digest


def test_rolling_back_goes_through_the_versions_that_were_live(fit, job, capsys):
    first, second, refused = fit(0.1), fit(0.2), fit(0.3, "gate.at_least=1")
    third = fit(0.4)
    for expected in (second, first):
        listed = models(capsys, job, "--rollback")
        assert live(job) == expected["digest"]
    statuses = [listed[x["version"]]["status"] for x in (first, second, refused, third)]
    assert statuses == ["published", "rolled back", "refused", "rolled back"]
    assert main(["models", str(job), "--rollback"]) == 2
    assert "no earlier published version" in capsys.readouterr().err

    exported = fit(0.4, "export=[onnx]")  # another version of the same model
    assert exported["version"] != third["version"]
    assert (exported["outcome"], fit(0.2)["outcome"], live(job)) == (
        "refused",
        "refused",
        first["digest"],
    )
    models(capsys, job, "--promote", third["version"])
    assert (fit(0.4)["outcome"], fit(0.5)["outcome"]) == ("unchanged", "published")


def test_a_promotion_overrules_the_gate_and_outlasts_a_rerun(fit, job, capsys):
    fit(0.1)
    refused = fit(0.2, "gate.at_least=1")
    listed = models(capsys, job.parent / "runs/job", "--promote", refused["version"][:6])
    decisions = listed[refused["version"]]["decisions"]
    assert [x["action"] for x in decisions] == ["refused", "promoted"]
    assert fit(0.2, "gate.at_least=1")["outcome"] == "unchanged"
    assert "replaced by hand" in fit(0.1)["gate"]["reason"]
    assert live(job) == refused["digest"]


def test_a_damaged_or_unknown_version_is_never_published(fit, job, capsys):
    first, second, _ = fit(0.1), fit(0.2), fit(0.3)
    os.truncate(Path(second["model"], "trees.npz"), 10)
    os.truncate(Path(second["model"], "metrics.json"), 10)
    os.truncate(Path(second["model"], "lineage.json"), 10)
    for name, message in ((second["version"], "is not whole"), ("zz", "No version starts with")):
        assert main(["models", str(job), "--promote", name]) == 2
        assert message in capsys.readouterr().err
    assert len(models(capsys, job, "--rollback")) == 3
    assert live(job) == first["digest"]


def test_a_refused_model_is_not_delivered_and_a_restored_one_is(run, job, capsys):
    def delivered():
        return shardfit.load(job.parent / "out").digest

    to = "deliver.to=out"
    first, second = run(job, to), run(job, to, "model.learning_rate=0.2")
    run(job, to, "model.learning_rate=0.3", "gate.at_least=1")
    assert delivered() == second["digest"]
    models(capsys, job, "--set", to, "--rollback")
    assert delivered() == first["digest"]


def test_a_stored_history_opens(capsys):
    folder = Path(__file__).parents[1] / "stored/history-format-1"
    listed = list(models(capsys, folder).values())
    assert [(x["status"], x["date"]) for x in listed] == [
        ("rolled back", "2026-01-12"),
        ("published", "2026-01-05"),
    ]
    assert listed[0]["decisions"][0]["verdict"]["comparison"]["metric"] == "auc"
    assert listed[0]["decisions"][1]["reason"] == "a stored sample"
    (training,) = trainings_of(Folder(listed[0]["model"]))
    assert (training.group, training.valid_share) == ("id", 0.2)


def test_the_models_of_a_release_with_no_history_are_versions(fit, job, capsys):
    old = job.parent / "runs/job/models/0123456789abcdef01234567-00000000"
    shutil.copytree(Path(__file__).parents[1] / "stored/gbt-format-3", old)
    point_to(Folder(str(old.parents[1])), Folder(str(old)))
    assert fit(0.1)["outcome"] == "published"
    assert models(capsys, job, "--rollback")["01234567"]["status"] == "published"
