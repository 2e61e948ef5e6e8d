"""A version that is held waits for a person, whatever happens meanwhile."""

import json
import os
import shutil
from pathlib import Path

import pytest
from helpers import api, last_flow_run, make_table, write_job
from lifecycle_cases import events, models

import shardfit
from shardfit.cli import main
from shardfit.errors import InputError
from shardfit.job.loading import load_job
from shardfit.publishing import history
from shardfit.steps import deliver
from shardfit.steps.pipeline import Pipeline
from shardfit.storage.cache import StepResult
from shardfit.storage.store import Folder

pytestmark = pytest.mark.usefixtures("quick_fits")

MANUAL = "gate.approval=manual"
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def job(tmp_path):
    return write_job(tmp_path, make_table(), export=[], deliver={"to": "out"})


@pytest.fixture
def fit(job):
    def fit(rate, *more, no_publish=False):
        return Pipeline().run(load_job(job, [f"model.learning_rate={rate}", *more]), no_publish)

    return fit


@pytest.fixture(params=["by the job", "by the run"])
def hold(request, fit):
    if request.param == "by the job":
        return lambda rate, *more: fit(rate, MANUAL, *more)
    return lambda rate, *more: fit(rate, *more, no_publish=True)


def in_use(job):
    """The digests of the live model and of the delivered one."""
    return {shardfit.load(job.parent / place).digest for place in ("runs/job", "out")}


def test_a_first_model_is_held_until_it_is_promoted(hold, job, capsys):
    held, again = hold(0.1), hold(0.1)
    assert (held["outcome"], again["outcome"], again["model"]) == ("held", "held", held["model"])
    assert held["gate"]["published"] is False
    assert f"--promote {held['version']}" in held["gate"]["reason"]
    assert not (job.parent / "runs/job/published.json").exists()
    assert not (job.parent / "out").exists()
    assert models(capsys, job)[held["version"]]["status"] == "held"
    assert main(["models", str(job), "--rollback"]) == 2
    as_step = StepResult("publish", "", Folder(held["model"]), held, cached=False)
    with pytest.raises(InputError, match="no published model to deliver"):
        deliver.run(load_job(job), as_step)

    assert (
        models(capsys, job, "--promote", held["version"])[held["version"]]["status"] == "published"
    )
    assert in_use(job) == {held["digest"]}
    assert hold(0.1)["outcome"] == "unchanged"


def test_the_gate_still_judges_and_the_last_word_is_the_status(fit, hold, job, capsys):
    live = fit(0.1)
    pointer = (job.parent / "runs/job/published.json").read_bytes()
    for limit, outcome in ((1, "refused"), (0.6, "held"), (1, "refused")):
        result = hold(0.2, f"gate.at_least={limit}")
        assert result["outcome"] == models(capsys, job)[result["version"]]["status"] == outcome
        assert [check["rule"] for check in result["gate"]["checks"]] == ["at_least"]
    assert (job.parent / "runs/job/published.json").read_bytes() == pointer
    assert in_use(job) == {live["digest"]}


@pytest.mark.parametrize("harm", [os.remove, lambda path: os.truncate(path, 5)])
def test_a_repair_a_rollback_and_a_cleaning_pass_over_a_held_version(harm, fit, job, capsys):
    cache = "cache=runs/job"  # among the models
    first, held, second = fit(0.1, cache), fit(0.2, MANUAL, cache), fit(0.3, cache)
    last = fit(0.4, MANUAL, cache)
    harm(job.parent / "runs/job/published.json")
    assert fit(0.4, MANUAL, cache)["outcome"] == "held"
    assert in_use(job) == {second["digest"]}

    assert main(["clean", str(job), "--set", cache, "--older-than", "0"]) == 0
    assert "Removed" in capsys.readouterr().out
    listed = models(capsys, job, "--rollback")
    statuses = [listed[x["version"]]["status"] for x in (first, held, second, last)]
    assert statuses == ["published", "held", "rolled back", "held"]
    for version, is_outdated in ((held, False), (last, True)):
        assert main(["models", str(job), "--promote", version["version"]]) == 0
        assert ("the gate has not judged" in capsys.readouterr().err) == is_outdated
        assert in_use(job) == {version["digest"]}


def test_no_publish_binds_one_run_and_delivers_nothing(fit, job):
    held, published = fit(0.1, no_publish=True), fit(0.1)
    assert (published["outcome"], published["version"]) == ("published", held["version"])
    shutil.rmtree(job.parent / "out")
    assert fit(0.1, no_publish=True)["outcome"] == "unchanged"
    assert not (job.parent / "out").exists()
    assert main(["run", str(job), "--no-publish", "--scoring"]) == 2


def test_only_the_approved_version_replaces_itself_when_it_is_damaged(fit, job, capsys):
    live = fit(0.1)
    os.truncate(Path(live["model"], "trees.npz"), 10)
    assert fit(0.2, MANUAL)["outcome"] == "refused"
    assert fit(0.1, MANUAL, "export=[xgboost]")["outcome"] == "held"
    copy = fit(0.1, MANUAL)
    assert (copy["outcome"], in_use(job)) == ("published", {live["digest"]})

    os.truncate(Path(copy["model"], "trees.npz"), 10)
    assert fit(0.1, no_publish=True)["outcome"] == "held"
    models(capsys, job, "--promote", live["version"])
    assert in_use(job) == {live["digest"]}


def test_a_release_that_knows_no_holds_refuses_just_those_records(fit, job, monkeypatch):
    fit(0.1)
    folder = Folder(str(job.parent / "runs/job"))
    with monkeypatch.context() as patch:
        patch.setattr(history, "FORMAT", 1)
        assert len(history.history(folder, history.live_model(folder))) == 1
    fit(0.2, MANUAL)
    monkeypatch.setattr(history, "FORMAT", 1)
    with pytest.raises(InputError, match="Upgrade shardfit"):
        history.history(folder, history.live_model(folder))


def test_a_stored_history_with_a_hold_opens(tmp_path, capsys):
    folder = shutil.copytree(STORED / "history-format-2", tmp_path / "job")
    listed = list(models(capsys, folder).values())
    assert [[x["action"] for x in own["decisions"]] for own in listed] == [["held"], ["published"]]
    (folder / "published.json").unlink()
    assert history.live_model(Folder(str(folder))).version == listed[1]["version"]


def test_a_held_run_says_so_in_its_state_and_in_an_event(server, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("logging.root.handlers", [])  # which `run` replaces
    monkeypatch.setenv("PREFECT_API_URL", server)  # which it would leave set
    job = write_job(tmp_path, make_table(), name="waiting", export=[], checks={"min_rows": 10})
    assert main(["run", str(job), "--no-publish", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["outcome"], result["steps"][1]["name"]) == ("held", "check")
    (run,) = api(server, "flow_runs/filter", flow_runs={"id": {"any_": [last_flow_run(server)]}})
    assert (run["state_type"], run["state_name"]) == ("COMPLETED", "Held")
    (event,) = events(server, "waiting", 1)
    assert (event["event"], event["payload"]["version"]) == (
        "shardfit.model.held",
        result["version"],
    )
