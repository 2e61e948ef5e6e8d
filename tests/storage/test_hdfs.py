"""Against a mock of Arrow's driver, under fsspec's own layer."""

import errno
from itertools import count

import pandas as pd
import pyarrow.fs
import pytest
from fake_storage import FakeHdfs
from fsspec.implementations.arrow import HadoopFileSystem
from helpers import recomputed
from jobs_of_each_kind import write_job_of

import shardfit
from shardfit.batch_scoring import score_files
from shardfit.data.files import find_files
from shardfit.errors import DiskFullError
from shardfit.foreign.delivering import deliver
from shardfit.job.loading import load_job
from shardfit.publishing.history import live_model
from shardfit.steps.pipeline import Pipeline
from shardfit.storage.cleaning import clean
from shardfit.storage.filesystems import filesystem
from shardfit.storage.store import Folder


@pytest.fixture
def driver(monkeypatch):
    fake = FakeHdfs()
    monkeypatch.setattr(pyarrow.fs, "HadoopFileSystem", lambda **_: fake)
    monkeypatch.setattr(HadoopFileSystem, "cachable", False)
    return fake


@pytest.fixture
def root(driver, tmp_path):
    return Folder(f"hdfs://127.0.0.1:8020{tmp_path}")


@pytest.mark.usefixtures("quick_fits")
def test_a_job_lives_on_hdfs(root, tmp_path):
    places = {"output": root.path("runs"), "deliver": {"to": root.path("copy")}}
    job = load_job(write_job_of("gbt", tmp_path, root.path("*.csv"), **places))
    digest = Pipeline().run(job)["digest"]
    assert {shardfit.load(root.path(x)).digest for x in ("runs/job", "copy")} == {digest}
    assert recomputed({"steps": Pipeline().run(job)["steps"][:-1]}) == []
    for _ in ("into a new folder", "and over it"):
        score_files(job.folder.url, root.path("train.csv"), root.path("scores"))
        names = {x.name for x in (tmp_path / "scores").iterdir()}
        assert names == {"_SUCCESS", "_scores.json", "part-000000.parquet"}
        assert len(pd.read_parquet(tmp_path / "scores")) == 300
    assert len(clean(job.cache_folder, 0).removed) == 5


def test_an_outage_is_not_taken_for_a_missing_file(driver, root):
    root.write("published.json", b"{}")
    driver.fault = lambda *_: driver.OUTAGE
    for look in (
        lambda: live_model(root),
        lambda: root.children(""),
        lambda: find_files(root.url, "data"),
        lambda: filesystem(root.url).rm_file(root.path("published.json")),
        lambda: shardfit.load(root.url),
    ):
        with pytest.raises(OSError, match="HDFS") as failure:
            look()
        assert failure.value.errno == driver.OUTAGE


def test_one_lost_answer_is_not_taken_for_a_missing_file(driver, root):
    root.write("a", b"")
    calls = count()
    driver.fault = lambda *_: driver.OUTAGE * (next(calls) == 0)
    assert (root.has("a"), root.has("b")) == (True, False)
    with pytest.raises(FileNotFoundError):
        filesystem(root.url).rm_file(root.path("b"))


@pytest.mark.parametrize("pattern", ["", "/*/a.csv", "/**"])
def test_no_folder_is_left_out_because_it_could_not_be_listed(pattern, driver, root):
    for day in "12":
        root.write(f"day={day}/a.csv", b"1")
    assert len(find_files(root.url + pattern, "data")) == 2
    driver.fault = lambda call, path: driver.OUTAGE * (call == "list" and path.endswith("day=2"))
    with pytest.raises(OSError, match="HDFS list failed"):
        find_files(root.url + pattern, "data")


@pytest.mark.parametrize("lasts", [1, 1000], ids=["one call", "for good"])
def test_a_write_that_fails_at_any_call_leaves_the_old_file_or_the_new(lasts, driver, root):
    seen = set()
    for first in range(30):
        root.write("pointer", b"old")
        calls = count(-first)
        driver.fault = lambda *_, calls=calls: driver.OUTAGE * (0 <= next(calls) < lasts)
        try:
            root.write("pointer", b"new")
            expected = b"new"
        except OSError:
            expected = b"old"
        driver.fault = lambda *_: None
        assert (root.has("pointer"), root.read("pointer")) == (True, expected)
        seen.add(expected)
    assert seen == {b"old", b"new"}


def test_a_file_that_is_being_replaced_can_always_be_read(driver, root):
    root.write("pointer", b"old")
    seen = []

    def look(call, *_):
        if call in ("rename", "delete"):
            seen.append(root.has("pointer") and root.read("pointer"))

    driver.fault = look
    root.write("pointer", b"new")
    assert seen == [b"old", b"old", b"new"]
    filesystem(root.url).rm_file(root.path("pointer"))
    assert root.children("") == []


def test_a_delivery_makes_its_inner_folders(root):
    deliver({"models/model0.nn": b"1"}, [root.url])
    assert root.read("models/model0.nn") == b"1"


def test_a_spent_quota_is_a_full_disk(driver, root):
    driver.fault = lambda call, *_: errno.EDQUOT * (call == "mkdir")
    with pytest.raises(DiskFullError):
        root.write("a", b"rows")
