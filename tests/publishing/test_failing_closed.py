"""A check that cannot be made never passes, and the history agrees with the pointer."""

import errno
import os
import shutil
from itertools import count
from pathlib import Path

import pytest
from fsspec.implementations.local import LocalFileSystem
from helpers import make_table, write_job
from lifecycle_cases import models

import shardfit
from shardfit.cli import main
from shardfit.errors import DiskFullError
from shardfit.storage.store import Folder

pytestmark = pytest.mark.usefixtures("quick_fits")

POOR = "data.ignore=[amount, city, age, gappy]"


class Killed(BaseException):
    """No handler of errors runs for it."""


@pytest.fixture
def job(tmp_path):
    make_table(seed=1).to_csv(tmp_path / "test.csv", index=False)
    return write_job(
        tmp_path, make_table(), {"test": "test.csv"}, export=[], gate={"max_loss": 0.05}
    )


@pytest.fixture
def fit(run_job, job):
    return lambda rate, *more: run_job(job, "output=runs", f"model.learning_rate={rate}", *more)


def live(job):
    return shardfit.load(job.parent / "runs/job").digest


@pytest.mark.parametrize("name", ["versions.json", "trees.npz", "manifest.json"])
@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 10)])
def test_a_damaged_live_model_holds_back_any_other(fit, job, name, harm):
    good = fit(0.1)
    harm(Path(good["model"], name))
    for more in ([POOR], ["gate={}"]):
        held = fit(0.2, *more)
        assert held["outcome"] == "refused"
        assert f"version {good['version']} is" in held["gate"]["reason"]
    assert (fit(0.1)["gate"]["published"], live(job)) == (True, good["digest"])


@pytest.mark.parametrize("content", [None, "", "[]", '{"format": 1, "model": "models/other"}'])
def test_a_damaged_pointer_is_restored_from_the_history(fit, job, capsys, content):
    def damage():
        pointer = job.parent / "runs/job/published.json"
        pointer.unlink() if content is None else pointer.write_text(content)

    first, second = fit(0.1), fit(0.2)
    damage()
    assert "beyond the allowed loss" in fit(0.1, POOR)["gate"]["reason"]
    assert live(job) == second["digest"]
    for option, expected in ((["--promote", second["version"]], second), (["--rollback"], first)):
        damage()
        models(capsys, job, *option)
        assert live(job) == expected["digest"]


def test_a_damaged_pointer_with_no_history_holds_until_a_promotion(fit, job, capsys):
    first = fit(0.1)
    shutil.rmtree(job.parent / "runs/job/history")
    (job.parent / "runs/job/published.json").write_text("")
    assert [fit(rate)["outcome"] for rate in (0.2, 0.3)] == ["refused"] * 2
    models(capsys, job, "--promote", first["version"])
    assert fit(0.2)["outcome"] == "published"


@pytest.mark.parametrize("name", ["published.json", "fields.json"])
def test_an_outage_is_not_taken_for_an_absence(fit, job, monkeypatch, name):
    good, usual = fit(0.1), LocalFileSystem.info

    def info(storage, path, **options):
        if path in (f"{good['model']}/{name}", f"{job.parent}/runs/job/{name}"):
            raise OSError(errno.EIO, "Input/output error")
        return usual(storage, path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(LocalFileSystem, "info", info)
        with pytest.raises(OSError, match="Input/output error"):
            fit(0.1, POOR)
    assert live(job) == good["digest"]


@pytest.mark.parametrize("key", ["test", "valid"])
@pytest.mark.parametrize("name", ["train.csv", "copy.csv"])
def test_a_limit_fails_on_rows_that_were_trained_on(run_job, tmp_path, key, name):
    job = write_job(tmp_path, make_table(), {key: name}, export=[], gate={"at_least": 0.6})
    shutil.copy(tmp_path / "train.csv", tmp_path / "copy.csv")
    result = run_job(job)
    assert result["outcome"] == "refused"
    assert f"may have trained on the {key} rows" in result["gate"]["reason"]


def test_a_limit_takes_one_file_that_two_filters_part(run_job, tmp_path):
    data = {"test": "train.csv", "filter": "age < 50", "test_filter": "age >= 50"}
    job = write_job(tmp_path, make_table(), data, export=[], gate={"at_least": 0.6})
    assert run_job(job)["outcome"] == "published"


def test_an_unchanged_run_shows_the_limits_that_its_model_now_fails(fit):
    fit(0.1)
    result = fit(0.1, "gate.at_least=0.999")
    assert result["outcome"] == "unchanged"
    assert [(x["rule"], x["passed"]) for x in result["gate"]["checks"]] == [("at_least", False)]
    assert "fails the job's present gate" in Path(result["report"]).read_text()


@pytest.mark.parametrize("fault", [Killed(), DiskFullError("The disk is full.")], ids=type)
def test_a_fault_at_any_write_never_makes_a_version_seem_to_have_been_live(
    fit, job, capsys, caplog, monkeypatch, fault
):
    first, second, runs = fit(0.1), fit(0.2), job.parent / "runs"
    before = shutil.copytree(runs / "job", job.parent / "before")
    third, usual, ends = fit(0.3), Folder.write, set()

    def write(folder, name, content):
        if folder.url.startswith(f"{runs}/job") and next(writes) == at:
            raise fault
        usual(folder, name, content)

    for at in count():  # noqa: B007
        shutil.rmtree(runs / "job")
        shutil.copytree(before, runs / "job")
        writes = count()
        caplog.clear()
        with monkeypatch.context() as patch:
            patch.setattr(Folder, "write", write)
            try:
                fit(0.3)
                break
            except type(fault):
                ends.add(is_live := live(job) == third["digest"])
        assert isinstance(fault, Killed) or ("is published and live" in caplog.text) == is_live
        listed = models(capsys, job)
        actions = [x["action"] for x in listed.get(third["version"], {}).get("decisions", [])]
        assert actions == ["published"] * is_live
        models(capsys, job, "--rollback")
        assert live(job) == (second if is_live else first)["digest"]
        if not is_live:
            assert (fit(0.3)["outcome"], live(job)) == ("published", third["digest"])
    assert ends == {False, True}


def test_a_first_publication_that_fails_leaves_nothing_to_restore(fit, job, monkeypatch):
    usual = Folder.write

    def write(folder, name, content):
        if name == "published.json":
            raise DiskFullError.at(name)
        usual(folder, name, content)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "write", write)
        with pytest.raises(DiskFullError):
            fit(0.1)
    assert fit(0.1, "gate.at_least=0.999")["outcome"] == "refused"
    assert not (job.parent / "runs/job/published.json").exists()


def test_a_run_delivers_though_prefect_takes_no_artifact_or_event(run, job, monkeypatch):
    from shardfit.tasks import artifacts, rounds, summary

    def refuse(*_, **__):
        raise ConnectionError("the server is down")

    for name in ("table", "image"):
        monkeypatch.setattr(artifacts, f"create_{name}_artifact", refuse)
    monkeypatch.setattr(rounds, "create_progress_artifact", refuse)
    monkeypatch.setattr(summary, "create_markdown_artifact", refuse)
    monkeypatch.setattr(artifacts, "emit_event", refuse)
    result = run(job, "deliver.to=out")
    assert result["outcome"] == "published"
    assert shardfit.load(job.parent / "out").digest == result["digest"]


def test_an_event_stays_small_however_many_columns_drift(job, monkeypatch):
    from shardfit.tasks import artifacts

    sent = []
    monkeypatch.setattr(artifacts, "emit_event", lambda *_, payload: sent.append(payload))
    drift = {"fields": {f"column_{at}": 1 / (at + 1) for at in range(35_000)}}
    artifacts.announce(shardfit.load_job(job), "model.published", drift=drift)
    assert list(sent[0]["drift"]["fields"]) == list(drift["fields"])[:100]


@pytest.mark.parametrize("ignored", [[], ["age"]])
@pytest.mark.parametrize(
    ("test_filter", "n_apart"), [("age < 50", 0), ("age > 40", 1), ("age >= 50", 1)]
)
def test_two_filters_part_only_the_rows_that_they_do(
    run_job, tmp_path, test_filter, n_apart, ignored
):
    data = {
        "test": "train.csv",
        "filter": "age < 50",
        "test_filter": test_filter,
        "ignore": ignored,
    }
    job = write_job(tmp_path, table := make_table(), data, export=[])
    run_job(job)
    gate = run_job(job, "model.rounds=12", "gate={at_least: 0.6, max_loss: 1}")["gate"]
    assert [x["passed"] for x in gate["checks"]] == [test_filter == "age >= 50", bool(n_apart)]
    assert (gate["comparison"] or {"rows": 0})["rows"] == n_apart * (table.age >= 50).sum()


@pytest.mark.parametrize(
    ("before", "is_unseen"),
    [
        ([], True),
        (["data.train=other.csv"], True),
        (["data.valid=0"], False),
        (["seed=1"], False),
        (["data.split=stratified"], False),
        (["data.filter=age > 20"], False),
    ],
)
def test_a_limit_minds_what_the_model_started_from(run_job, tmp_path, before, is_unseen):
    make_table(seed=1).to_csv(tmp_path / "other.csv", index=False)
    job = write_job(tmp_path, make_table(), export=[])
    first = run_job(job, *before)
    result = run_job(job, f"model.start_from={first['model']}", "gate.at_least=0.6")
    assert (result["outcome"] == "published") == is_unseen
    assert is_unseen or "With model.start_from, set data.test" in result["gate"]["reason"]


@pytest.mark.parametrize("content", [None, ""])
def test_a_lost_pointer_is_named_and_a_job_that_starts_from_itself_restores_it(
    fit, job, server, capsys, content
):
    first, pointer = fit(0.1), job.parent / "runs/job/published.json"
    pointer.unlink() if content is None else pointer.write_text(content)
    with pytest.raises(shardfit.InputError, match=r"published\.json.*(lost|damaged)"):
        live(job)
    keys = ["scoring={data: test.csv, out: scores.csv}"]
    with pytest.raises(shardfit.InputError, match=r"has lost its pointer|is damaged"):
        shardfit.flows.score(shardfit.load_job(job, keys))
    assert main(["models", str(job)]) == 0
    assert "The pointer is damaged or gone" in capsys.readouterr().err
    result = fit(0.1, "model.start_from=runs/job")
    assert shardfit.load(result["model"])._learned.first_rounds(10).digest == first["digest"]


def test_a_damaged_model_is_restored_with_its_classes_and_held_to_the_limits(fit, job, capsys):
    fit(0.2, "data.positive=['no']")
    good = fit(0.1)  # whose positive class is the published one's, and not the guess
    with Path(good["model"], "versions.json").open("a") as file:
        file.write("\n")
    assert main(["models", str(job)]) == 0
    assert "is not whole: versions.json is damaged" in capsys.readouterr().err
    again = fit(0.1, "export=[onnx]", "gate.at_least=0.9999")  # another version, as by an upgrade
    assert (again["outcome"], live(job)) == ("published", good["digest"])
    assert again["version"] != good["version"]
    assert "It fails the job's present gate" in again["gate"]["reason"]
