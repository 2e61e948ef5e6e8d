"""Web servers, other schemes, read-only folders, and inputs that change or cannot be reached."""

import errno
import os
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from fake_storage import WebServer, read_only
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.registry import _registry
from helpers import recomputed, thorough
from jobs_of_each_kind import rows_for, write_job_of

import shardfit
from shardfit import InputError
from shardfit.batch_scoring import parts, score_files
from shardfit.cli import main
from shardfit.data.files import find_files, fingerprint, header_file
from shardfit.data.reader import TableFile
from shardfit.errors import Outage, PassingError
from shardfit.job.loading import load_job
from shardfit.steps import pipeline, prepare, train
from shardfit.steps.pipeline import Pipeline
from shardfit.storage.cache import Step, run_cached
from shardfit.storage.cleaning import clean
from shardfit.storage.store import Folder

pytestmark = pytest.mark.usefixtures("quick_fits")


class Bucket(MemoryFileSystem):
    """In place of Google's and Azure's drivers."""

    protocol, root_marker = ("gs", "abfs"), ""
    find = AbstractFileSystem.find  # by a listing of each folder
    store: ClassVar = {}
    pseudo_dirs: ClassVar = [""]

    @classmethod
    def _strip_protocol(cls, path):
        return path.rpartition("://")[2].rstrip("/")

    def info(self, path, **options):
        return super().info(path, **options) | {"etag": "CJ8="}


@pytest.fixture
def bucket(monkeypatch):
    for scheme in Bucket.protocol:
        monkeypatch.setitem(_registry, scheme, Bucket)
    monkeypatch.setattr(Bucket, "store", {})
    return Bucket()


@pytest.mark.parametrize("scheme", ["gs", "abfs", "http"])
def test_a_scheme_that_is_only_read_is_refused_as_a_place_to_write(
    scheme, bucket, tmp_path, capsys
):
    job, place = str(write_job_of("gbt", tmp_path)), f"{scheme}://127.0.0.1:1/x"
    refusal = f"{place} cannot be written: shardfit only reads from {scheme}://."
    for key in ("output", "cache", "deliver.to"):
        assert main(["check", job, "--set", f"{key}={place}"]) == 2
        assert f"{key}: {refusal}" in capsys.readouterr().err
        with pytest.raises(InputError, match=refusal):
            Pipeline(prepare=pytest.fail).run(load_job(job, [f"{key}={place}"]))
    for command in (["clean", job, f"--set=cache={place}"], ["score", job, job, "--out", place]):
        assert main(command) == 2
        assert refusal in capsys.readouterr().err
    with pytest.raises(InputError, match="only reads"):
        Folder(place).write("a", b"")
    assert not bucket.store


def test_data_is_read_from_another_scheme_and_known_by_its_etag(bucket, tmp_path):
    bucket.pipe_file("lake/in/a.csv", rows := rows_for("gbt").to_csv(index=False).encode())
    summary = prepare.run(load_job(write_job_of("gbt", tmp_path, "gs://lake/in"))).summary
    assert sum(summary["rows"].values()) == 300
    assert summary["inputs"] == {"train": {"gs://lake/in/a.csv": f"etag:CJ8=:{len(rows)}"}}


def test_a_cache_in_memory_can_be_cleaned(tmp_path):
    cache = Folder(f"memory://{tmp_path}")
    run_cached(Step("bin", lambda draft: {"sum": draft.write("a", b"a")}, "", {}, {}), cache, "job")
    assert [entry.files for entry in clean(cache, 0).removed] == [["a"]]


@pytest.mark.parametrize("call", ["info", "ls"])
@pytest.mark.parametrize("scheme", ["", "gs://lake"])
def test_an_error_of_the_storage_hides_no_file(call, scheme, bucket, tmp_path, monkeypatch):
    root, driver = f"{scheme}{tmp_path}", Bucket if scheme else LocalFileSystem
    for name in ("1/a.csv", "2/a.csv", "2/.pig_header"):
        driver(auto_mkdir=True).pipe_file(f"{root}/{name}", b"x")
    usual = getattr(driver, call)

    def failing(storage, path, *arguments, **options):
        if str(path).startswith((f"{root}/2", f"lake{tmp_path}/2")):
            raise OSError(errno.EIO, "The server is away")
        return usual(storage, path, *arguments, **options)

    monkeypatch.setattr(driver, call, failing)
    looks = {
        "info": [
            lambda: find_files(f"{root}/2/a.csv", "data"),
            lambda: header_file(f"{root}/2/a.csv", None),
        ],
        "ls": [lambda: find_files(root, "data"), lambda: find_files(f"{root}/*/a.csv", "data")],
    }
    for look in looks[call]:
        with pytest.raises(OSError, match="The server is away"):
            look()


@pytest.mark.parametrize(
    ("answer", "kind", "expected"),
    [
        ((404, b"", {}), InputError, "does not exist"),
        ((403, b"", {}), InputError, r"access is denied \(HTTP 403\)"),
        ((503, b"", {}), PassingError, r"is failing \(HTTP 503\)"),
        ((200, b"x,y\n", {"Content-Length": 9}), PassingError, "payload is not completed"),
    ],
)
def test_a_web_servers_failures_are_told_apart(answer, kind, expected):
    with WebServer() as web:
        web.fault, url = lambda _: answer, f"http://{web.host}/a.csv?sig=HUSH"
        with pytest.raises(kind, match=expected) as failure:
            TableFile(*find_files(url, "data"))
    assert "HUSH" not in repr(failure.value)
    with pytest.raises(PassingError, match="Cannot connect"):
        fingerprint(url)


def test_a_large_file_is_read_in_ranges_from_a_url_that_is_signed_only_for_get():
    table = pd.DataFrame({"x": np.random.default_rng(0).random(800_000)})
    with WebServer() as web:
        web.files = {"/a.parquet": table.to_parquet()}
        web.fault = lambda request: (403, b"", {}) if request.command == "HEAD" else None
        file = TableFile(*find_files(f"http://{web.host}/a.parquet?sig=a=b/c", "data"))
        read = np.concatenate([batch.cells["x"] for batch in file.batches(["x"])])
    assert file.names == ["x"]
    np.testing.assert_array_equal(read, table.x)


def test_a_glob_follows_a_web_servers_index():
    with WebServer() as web:
        web.files = {"/in/a.csv": b"x\n1\n"} | dict.fromkeys(("/in", "/in/"), b'<a href="a.csv">')
        assert find_files(f"http://{web.host}/in/*.csv", "data") == [f"http://{web.host}/in/a.csv"]


@pytest.mark.parametrize("closed", ["runs", "runs/job/models", "runs/job/history"])
def test_a_read_only_output_stops_the_run_before_any_step(closed, tmp_path):
    job = write_job_of("gbt", tmp_path, cache="cache")
    (tmp_path / closed).mkdir(parents=True)
    expected = f"output: {tmp_path}/{closed}.* Read-only file"
    with read_only(tmp_path / closed), pytest.raises(InputError, match=expected):
        Pipeline(prepare=pytest.fail).run(load_job(job))
    with read_only(tmp_path):
        assert main(["check", str(job)]) == 0


def test_an_outage_at_the_start_only_puts_off_the_trial_of_the_output(tmp_path, monkeypatch):
    job, usual = load_job(write_job_of("gbt", tmp_path, cache="cache")), pipeline.require_writable

    def down_once(folder):
        monkeypatch.setattr(pipeline, "require_writable", usual)
        raise Outage("The server is away.")

    monkeypatch.setattr(pipeline, "require_writable", down_once)
    job.folder.write("a", b"")
    with read_only(tmp_path / "runs"), pytest.raises(InputError, match="Read-only file"):
        Pipeline(bin=pytest.fail).run(job)
    assert (job.cache_folder / "prepare").children("")


def run_plainly(job, *overrides):
    return Pipeline().run(load_job(job, overrides))


@pytest.mark.parametrize("as_flow", [False, pytest.param(True, marks=thorough)])
def test_a_read_only_cache_serves_what_it_has_and_starts_no_work(
    as_flow, tmp_path, monkeypatch, request
):
    job = write_job_of("gbt", tmp_path, cache="cache")
    first = Pipeline().run(load_job(job))
    run = request.getfixturevalue("run") if as_flow else run_plainly
    monkeypatch.setattr(train, "fit_on_workers", pytest.fail)
    with read_only(tmp_path / "cache"):
        again = run(job, "name=other")
        with pytest.raises(InputError, match="cache/train cannot be written: Read-only file"):
            run(job, "model.rounds=4")
    assert recomputed(again) == []
    assert shardfit.load(tmp_path / "runs/other").digest == first["digest"]


@pytest.mark.parametrize("algorithm", ["gbt", "lda", "pca"])
@pytest.mark.parametrize("change", ["cut", "emptied", "deleted", "cut and restored"])
def test_an_input_that_changes_while_it_is_read_is_tried_again(
    algorithm, change, tmp_path, monkeypatch
):
    job, data = load_job(write_job_of(algorithm, tmp_path)), tmp_path / "train.csv"
    os.utime(data, (0, 0))
    whole, kind = data.read_bytes(), type(job.algorithm.input)
    usual = kind.prepare

    def prepare_meanwhile(*arguments):
        data.write_bytes(b"" if change == "emptied" else whole[: whole.index(b"\n", 2000) + 3])
        if change == "deleted":
            data.unlink()
        try:
            return usual(*arguments)
        finally:
            if change == "cut and restored":
                data.write_bytes(whole)

    with monkeypatch.context() as patch:
        patch.setattr(kind, "prepare", prepare_meanwhile)
        with pytest.raises(PassingError, match=r"train\.csv changed while it was being read"):
            prepare.run(job)
    data.write_bytes(whole)
    again = prepare.run(job)
    assert not again.cached
    assert sum(again.summary["rows"].values()) == len(rows_for(algorithm))


def test_an_input_that_is_cut_while_it_is_scored_gives_no_scores(tmp_path, monkeypatch):
    model = Pipeline().run(load_job(write_job_of("gbt", tmp_path)))["model"]
    data, usual = tmp_path / "train.csv", parts.read_batches

    def read_meanwhile(*arguments):
        os.truncate(data, data.read_bytes().index(b"\n", 2000) + 1)
        return usual(*arguments)

    monkeypatch.setattr(parts, "read_batches", read_meanwhile)
    with pytest.raises(PassingError, match="changed while it was being read"):
        score_files(model, data, tmp_path / "scores.csv")
    assert not (tmp_path / "scores.csv").exists()

    rows_for("gbt").to_csv(data, index=False)
    monkeypatch.setattr("shardfit.model.scorers.read_batches", read_meanwhile)
    with pytest.raises(PassingError, match="changed while it was being read"):
        shardfit.load(model).score(data)
