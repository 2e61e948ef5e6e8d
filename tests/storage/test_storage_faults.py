"""Damaged files, full disks and two runs at once."""

import errno
import os
import random
import threading
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextvars import copy_context
from itertools import count
from pathlib import Path

import pytest
from helpers import recomputed, thorough
from jobs_of_each_kind import MODELS, write_job_of

import shardfit
from shardfit.errors import DiskFullError
from shardfit.foreign import delivering
from shardfit.job.loading import load_job
from shardfit.steps import deliver
from shardfit.steps.deliver import check_delivery
from shardfit.storage.cache import Step, StepResult, run_cached
from shardfit.storage.pointer import point_to
from shardfit.storage.store import MANIFEST, Draft, Folder


def step(summary=None):
    def run(draft):
        for name in "ab":
            draft.write(name, name.encode())
        return summary or {}

    return Step("prepare", run, "code", {}, {})


def test_no_change_to_a_manifest_gets_a_wrong_summary_served(tmp_path):
    summary = {"auc": 0.91, "é": [1e-7, None], "rows": {"train": 12}}
    manifest = Path(run_cached(step(summary), Folder(str(tmp_path)), "job").folder.path(MANIFEST))
    whole, folder = manifest.read_bytes(), Folder(str(manifest.parent))
    for at in range(len(whole)):
        manifest.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        if not folder.damage():
            assert folder.manifest()["summary"] == summary
            assert list(folder.manifest()["files"]) == ["a", "b"]
    manifest.write_bytes(whole.replace(b"0.91", b"0.99"))
    again = run_cached(step(summary), Folder(str(tmp_path)), "job")
    assert (again.cached, again.summary) == (False, summary)


@thorough
@pytest.mark.parametrize("algorithm", MODELS)
def test_a_rerun_mends_each_file_in_turn(algorithm, run, tmp_path):
    job, draws = write_job_of(algorithm, tmp_path), random.Random(0)
    first = run(job)
    folders = [*tmp_path.glob("runs/cache/*/*/"), *tmp_path.glob("runs/job/models/*/")]
    stored = [(x.parent, y.relative_to(x)) for x in folders for y in x.rglob("*") if y.is_file()]
    assert len(stored) > 20
    for shelf, name in stored:
        (path,) = (x / name for x in shelf.glob("*/") if not Folder(str(x)).damage())
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 0x80
        path.write_bytes(content if draws.random() < 0.5 else content[: len(content) // 2])
        result = run(job)
        assert recomputed(result) == ([] if shelf.name == "models" else [shelf.name])
        assert (result["digest"], result["metrics"]) == (first["digest"], first["metrics"])
        assert shardfit.load(tmp_path / "runs/job").digest == first["digest"]


def fill_disk_after(n_writes, patch):
    writes, usual = count(), os.fsync

    def fsync(file):
        if next(writes) >= n_writes:
            raise OSError(errno.ENOSPC, "No space left on device")
        usual(file)

    patch.setattr(os, "fsync", fsync)


def test_a_disk_that_fills_during_a_step_keeps_no_part_of_it(tmp_path):
    for n_writes in range(4):  # the lease, two files and the manifest
        with pytest.MonkeyPatch.context() as patch:
            fill_disk_after(n_writes, patch)
            with pytest.raises(DiskFullError, match=f"disk is full, so {tmp_path}/prepare/"):
                run_cached(step(), Folder(str(tmp_path)), "job")
        assert not list(tmp_path.glob("prepare/*"))
    run_cached(step(), Folder(str(tmp_path)), "job")
    with pytest.MonkeyPatch.context() as patch:
        fill_disk_after(0, patch)
        assert run_cached(step(), Folder(str(tmp_path)), "job").cached


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_a_full_temporary_folder_is_told_apart(tmp_path):
    spilling = Step("train", lambda _: Path("/dev/full").write_bytes(b"rows"), "code", {}, {})
    with pytest.raises(DiskFullError, match="TMPDIR"):
        run_cached(spilling, Folder(str(tmp_path)), "job")


@thorough
def test_a_disk_that_fills_at_any_write_leaves_a_whole_model_published(run, tmp_path):
    job = write_job_of("gbt", tmp_path, deliver={"to": "copy"})
    old = run(job)["digest"]
    live = []
    for n_writes in count():
        with pytest.MonkeyPatch.context() as patch:
            fill_disk_after(n_writes, patch)
            try:
                new = run(job, "model.rounds=4")["digest"]
                break
            except DiskFullError:
                live.append(shardfit.load(tmp_path / "runs/job").digest)
    assert live[0] == old
    assert set(live) <= {old, new}
    assert shardfit.load(tmp_path / "copy").digest == new != old
    assert not list(tmp_path.rglob("*.partial"))


@thorough
@pytest.mark.parametrize("on_s3", [False, True])
@pytest.mark.parametrize("algorithm", MODELS)
def test_two_runs_at_once_both_end_well(algorithm, on_s3, run, tmp_path, monkeypatch, request):
    """Neither finishes a step's folder, or the model's, until the other is there too."""
    output = request.getfixturevalue("s3").new_folder() if on_s3 else str(tmp_path / "runs")
    keys = {"output": output, "deliver": {"to": "copy"}, "compute": {"checkpoint_every": 0}}
    job = write_job_of(algorithm, tmp_path, **keys)
    both, usual = threading.Barrier(2, timeout=240), Draft.finish

    def finish(draft, **facts):
        if "summary" in facts:
            both.wait()
        return usual(draft, **facts)

    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as threads:
        patch.setattr(Draft, "finish", finish)
        runs = [threads.submit(copy_context().run, run, job) for _ in range(2)]
        wait(runs, return_when=FIRST_EXCEPTION)
        both.abort()
        first, second = (each.result() for each in runs)
    assert not any(step["cached"] for step in first["steps"] + second["steps"])
    places = first["model"], second["model"], f"{output}/job", tmp_path / "copy"
    assert {shardfit.load(x).digest for x in places} == {first["digest"]} == {second["digest"]}
    assert [x["name"] for x in run(job)["steps"] if x["cached"]][-1] == "export"


def test_a_delivery_that_another_overtakes_ends_with_the_published_model(tmp_path, monkeypatch):
    job = load_job(write_job_of("gbt", tmp_path, deliver={"to": "copy"}))

    def publish(text):
        draft = Draft(job.folder / "models", "key")
        for name in ("model.json", "fields.json"):
            draft.write(name, text)
        point_to(job.folder, model := draft.finish())
        return StepResult("publish", "key", model, {}, cached=False)

    writes, usual = count(), delivering._write_record

    def write_record(*arguments):
        turn = next(writes)
        if turn == overtaken_at:
            deliver.run(job, publish(b"second %d" % turn))
        usual(*arguments)
        check_delivery(job)  # as a third run would, which must not take the files for a user's

    monkeypatch.setattr(delivering, "_write_record", write_record)
    for overtaken_at in range(3):
        writes = count()
        deliver.run(job, publish(b"first %d" % overtaken_at))
        copy = Folder(str(tmp_path / "copy"))
        assert (copy.damage(), copy.read("model.json")) == (None, b"second %d" % overtaken_at)
