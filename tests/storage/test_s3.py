"""Jobs on a real S3 server: input, cache, checkpoints, output, keys and outages."""

import io
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from botocore.exceptions import ClientError
from helpers import STEPS, api, last_flow_run, recomputed, thorough, wait_for
from helpers import shardfit as command
from jobs_of_each_kind import MODELS, rows_for, write_job_of
from s3fs import S3FileSystem

import shardfit
from shardfit import InputError
from shardfit.cli import main
from shardfit.data.files import find_files, fingerprint
from shardfit.data.formats.columnar import Parquet
from shardfit.errors import DiskFullError
from shardfit.job.loading import load_job
from shardfit.parallel.checkpoints import Checkpoints
from shardfit.storage import access, read_ahead
from shardfit.storage import s3 as patient
from shardfit.storage.filesystems import filesystem, replacing
from shardfit.storage.store import DamagedError, Draft, Folder


@pytest.fixture
def lake(s3):
    return Folder(s3.new_folder())


def job_on(lake, algorithm, folder, **keys):
    rows = rows_for(algorithm)
    for name, part in {"part 1.csv": rows[:50], "part+2.csv": rows[50:]}.items():
        lake.write(f"in/{name}", part.to_csv(index=False).encode())
    return write_job_of(algorithm, folder, lake.path("in/*.csv"), output=lake.path("out"), **keys)


def everything_in(folder):
    storage = filesystem(folder.url)
    return {path: storage.cat_file(path) for path in storage.find(folder.url)}


@pytest.mark.parametrize(
    "algorithm", ["nn", *(pytest.param(x, marks=thorough) for x in ("gbt", "rf", "lda", "pca"))]
)
@pytest.mark.usefixtures("quick_fits")
def test_a_job_lives_on_s3_and_damage_to_any_of_its_files_is_noticed(
    algorithm, lake, run, tmp_path
):
    job = job_on(lake, algorithm, tmp_path, compute={"checkpoint_every": 0})
    assert main(["check", str(job)]) == 0
    result = run(job)
    assert {x.name for x in tmp_path.iterdir()} == {"job.yaml", "train.csv"}
    assert not everything_in(lake / "out/cache/checkpoints")
    assert main(["score", lake.path("out/job"), lake.path("in"), "--out", lake.path("s.csv")]) == 0
    expected = shardfit.load(result["model"]).score(rows_for(algorithm))
    scores = pd.read_csv(io.BytesIO(lake.read("s.csv")))
    np.testing.assert_allclose(scores.iloc[:, -1], expected.iloc[:, -1], rtol=1e-6)

    model = Folder(result["model"])
    for folder in [model, *((lake / "out/cache" / x).children("")[0] for x in STEPS[:5])]:
        for path, whole in everything_in(folder).items():
            name, middle = path.rpartition(f"{folder.name}/")[2], len(whole) // 2
            for content in (whole[:middle], whole[:middle] + b"\xfe" + whole[middle + 1 :]):
                folder.write(name, content)
                assert content == whole or name in folder.damage()
            folder.write(name, whole)
    model.write("model.json", model.read("model.json") + b" ")
    with pytest.raises(InputError, match=r"model\.json is damaged"):
        shardfit.load(lake.path("out/job"))
    assert recomputed(run(job)) == []
    assert shardfit.load(lake.path("out/job")).digest == result["digest"]


@thorough
@pytest.mark.parametrize("algorithm", MODELS)
def test_a_job_on_s3_gives_the_model_that_it_gives_on_a_disk(algorithm, lake, run, tmp_path):
    result = run(job_on(lake, algorithm, tmp_path / "a"))
    local = run(write_job_of(algorithm, tmp_path / "b"))
    assert (result["digest"], result["metrics"]) == (local["digest"], local["metrics"])


@pytest.mark.usefixtures("quick_fits")
def test_two_jobs_in_one_flow_each_keep_their_own_storage(s3, lake, server, tmp_path, monkeypatch):
    from prefect import flow

    from shardfit import tasks
    from shardfit.supervised import preparing

    ours = load_job(job_on(lake, "gbt", tmp_path / "a", storage={"endpoint": s3.endpoint}))
    other = load_job(
        write_job_of("gbt", tmp_path / "b", storage={"endpoint": "http://127.0.0.1:1"})
    )
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    read_table, has_begun, is_overtaken = preparing.read_table, threading.Event(), threading.Event()

    def read_after_the_other(urls, *arguments, **options):
        if urls["train"][0].startswith("s3:"):
            has_begun.set()
            assert is_overtaken.wait(60)
        return read_table(urls, *arguments, **options)

    @flow
    def both():
        waiting = tasks.prepare.with_options(retries=0).submit(ours)
        assert has_begun.wait(60)
        local = tasks.prepare(other)
        is_overtaken.set()
        return waiting.result().summary["rows"], local.summary["rows"]

    monkeypatch.setattr(preparing, "read_table", read_after_the_other)
    assert [sum(rows.values()) for rows in both()] == [300, 300]


@thorough
def test_a_job_takes_its_keys_from_a_block_and_leaves_them_nowhere(
    s3, lake, server, tmp_path, monkeypatch
):
    from prefect.blocks.system import Secret

    keys = {"aws_access_key_id": s3.key, "aws_secret_access_key": s3.secret}
    Secret(value=keys).save("lake", overwrite=True)
    storage = {"endpoint": s3.endpoint, "credentials": "secret/lake"}
    copies = [str(tmp_path / "copy"), lake.path("copy")]
    extra = {"storage": storage, "deliver": {"to": copies}, "compute": {"checkpoint_every": 0}}
    job = job_on(lake, "gbt", tmp_path, **extra)
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "of-another-account")
        ran = command("run", job, "--json")
        assert ran.returncode == 0, ran.stderr
        for name in ("check", "profile", "clean"):
            access.use(dict)
            assert main([name, str(job)]) == 0
        score = ["score", lake.path("out/job"), lake.path("in"), "--out", lake.path("s.parquet")]
        access.use(dict)
        assert main([*score, *(f"--set=storage.{k}={v}" for k, v in storage.items())]) == 0
    access.use(dict)

    places = lake.path("out/job"), *copies
    assert {shardfit.load(place).digest for place in places} == {json.loads(ran.stdout)["digest"]}
    assert pq.read_table(io.BytesIO(lake.read("s.parquet"))).num_rows == 300
    of_run = {"flow_run_id": {"any_": [last_flow_run(server)]}}
    logs = wait_for(lambda: api(server, "logs/filter", logs=of_run))
    told = [api(server, f"{kind}/filter") for kind in ("flow_runs", "task_runs", "artifacts")]
    left = everything_in(lake) | everything_in(Folder(str(tmp_path)))
    seen = repr([ran.stdout, ran.stderr, logs, told, left])
    assert "secret/lake" in seen
    assert s3.key not in seen
    assert s3.secret not in seen


def test_keys_come_from_an_aws_profile_too(s3, lake, tmp_path, monkeypatch):
    lake.write("a", b"rows")
    lines = f"[team]\naws_access_key_id = {s3.key}\naws_secret_access_key = {s3.secret}\n"
    (tmp_path / "credentials").write_text(lines)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "team")
    for name in access.KEYS:
        monkeypatch.delenv(name, raising=False)
    assert lake.read("a") == b"rows"


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("storage.credentials={key: HUSH}", "credentials must name a Prefect block"),
        ("storage.credentials=AKIA:HUSH", "credentials must name a Prefect block"),
        ("storage.endpoint=http://me:HUSH@127.0.0.1:1", "with no keys in it"),
        ("output=s3://me:HUSH@bucket/runs", "with no keys, host or port in it"),
        ("data.train=s3://me:HUSH/HUSH@bucket/a.csv", "with no keys, host or port in it"),
    ],
)
def test_a_key_in_a_job_is_refused_and_not_repeated(override, expected, tmp_path):
    with pytest.raises(InputError, match=expected) as refusal:
        load_job(write_job_of("gbt", tmp_path), [override])
    assert "HUSH" not in str(refusal.value)


def test_mistakes_are_named(lake, server, tmp_path, monkeypatch, capsys):
    job = str(job_on(lake, "gbt", tmp_path))
    for override, expected in {
        "data.train=s3://no-such-bucket/a.csv": "has no bucket 'no-such-bucket'",
        f"data.train={lake.path('nothing')}": "does not exist",
        "storage.credentials=absent": "the Prefect server has no block absent",
    }.items():
        assert main(["check", job, "--set", override]) == 2
        assert expected in capsys.readouterr().err
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "HUSH")
    assert main(["check", job]) == 2
    assert "keys" in (said := capsys.readouterr().err)
    assert "HUSH" not in said
    monkeypatch.setattr(patient, "FIRST_PATIENCE", 0)
    assert main(["check", job, "--set", "storage.endpoint=http://127.0.0.1:1"]) == 1
    assert "S3 at http://127.0.0.1:1 is failing (no answer)" in capsys.readouterr().err


def test_listings_go_past_one_page_and_are_never_stale(lake):
    other = S3FileSystem(skip_instance_cache=True)
    urls = [lake.path(f"{number:04}.csv") for number in range(1003)]
    other.pipe(dict.fromkeys(urls[:-1], b"1"), batch_size=16)
    assert find_files(lake.url, "data") == urls[:-1]
    before = fingerprint(urls[1])

    other.pipe({urls[-1]: b"1", urls[1]: b"2"})
    other.rm_file(urls[0])
    assert [child.url for child in lake.children("")] == find_files(lake.url, "data") == urls[1:]
    assert fingerprint(urls[1]) != before
    assert lake.read("0001.csv") == b"2"


def test_the_marker_of_a_folder_is_no_data_file(lake):
    bucket, key = lake.url.removeprefix("s3://").split("/")
    for name in ("in/", "in/empty/"):
        filesystem(lake.url).call_s3("put_object", Bucket=bucket, Key=f"{key}/{name}", Body=b"")
    lake.write("in/a.csv", b"1")
    for location in ("in", "in/*", "*/*.csv", "**"):
        assert find_files(lake.path(location), "data") == [lake.path("in/a.csv")]


def test_a_glob_fails_if_a_folder_cannot_be_listed(lake, monkeypatch):
    for day in "12":
        lake.write(f"day={day}/a.csv", b"1")
    usual = S3FileSystem._lsdir

    async def lsdir(storage, path, *args, **kwargs):
        if path.endswith("day=2"):
            raise ConnectionResetError
        return await usual(storage, path, *args, **kwargs)

    assert len(find_files(lake.path("*/a.csv"), "data")) == 2
    monkeypatch.setattr(S3FileSystem, "_lsdir", lsdir)
    monkeypatch.setattr(patient, "PATIENCE", 0)
    with pytest.raises(patient.Outage, match="day=2"):
        find_files(lake.path("*/a.csv"), "data")


def test_a_multipart_object_is_judged_by_its_content(lake):
    content, storage = random.Random(0).randbytes(6 << 20), filesystem(lake.url)
    draft = Draft(lake, "key")
    draft.write("shard", content)
    folder = draft.finish()

    def upload(content):
        with storage.open(folder.path("shard"), "wb", block_size=5 << 20) as file:
            file.write(content[: 5 << 20])
            file.write(content[5 << 20 :])
        return fingerprint(folder.path("shard"))

    assert "-2:" in (first := upload(content))
    assert folder.damage() is None
    assert upload(content[:-1] + b"?") != first
    assert folder.damage() == "shard is damaged"


def test_damage_that_keeps_its_etag_is_refused_and_then_found(lake, monkeypatch):
    draft = Draft(lake, "key")
    draft.write("shard", b"rows")
    folder, usual = draft.finish(), Folder.etags
    written = folder.etags()
    folder.write("shard", b"rots")
    monkeypatch.setattr(Folder, "etags", lambda self: usual(self) | written)
    assert folder.damage() is None
    with pytest.raises(DamagedError):
        folder.read("shard")
    assert folder.damage() == "shard is damaged"


def test_parquet_is_fetched_about_once(lake, monkeypatch):
    table = pa.table({f"c{at}": np.random.default_rng(at).random(50_000) for at in range(20)})
    with replacing(lake.path("a.parquet")) as file:
        pq.write_table(table, file, data_page_size=1 << 15, use_dictionary=False)
        size = file.tell()
    fetched, usual = [], patient._Downloaded
    monkeypatch.setattr(patient, "_Downloaded", lambda x: fetched.append(len(x)) or usual(x))
    monkeypatch.setattr("shardfit.data.formats.columnar._BUFFERED_BYTES", 1 << 19)
    monkeypatch.setattr("shardfit.data.formats.columnar._BATCH_CELLS", 1 << 17)
    reader = Parquet(lake.path("a.parquet"))
    assert sum(fetched) < size / 20
    assert pa.Table.from_batches([x.cells for x in reader.batches(reader.names)]).equals(table)
    assert sum(fetched) < size * 1.5


def test_reading_ahead_gives_the_bytes_that_were_asked_for(monkeypatch):
    for name, value in {"_LEAST_AHEAD": 7, "_MOST_AHEAD": 50, "_MOST_HELD": 200}.items():
        monkeypatch.setattr(read_ahead, name, value)
    draws = random.Random(0)
    content, places = draws.randbytes(3000), [0] * 5
    cache = read_ahead.ReadAhead(0, lambda start, stop: content[start:stop], len(content))
    for _ in range(3000):
        reader = draws.randrange(5)
        start = draws.randrange(3100) if draws.random() < 0.05 else places[reader]
        places[reader] = stop = start + draws.choice([0, 1, 5, 30, 300])
        assert cache._fetch(start, stop) == content[start:stop]
        assert sum(len(run.block) for run in cache._runs.values()) <= 200


def test_a_damaged_checkpoint_gives_way_to_the_one_before(lake):
    saving = Checkpoints(lake, every=0)
    for done in (1, 2, 3):
        saving.offer(done, lambda done=done: {"done": done})
    assert Checkpoints(lake).restore("round") == {"done": 3}
    latest = lake.children("")[-1]
    latest.write("state-0", latest.read("state-0")[:-1])
    assert Checkpoints(lake).restore("round") == {"done": 2}


def test_a_full_server_is_not_waited_for(lake, monkeypatch):
    async def call(*_, **__):
        raise ClientError({"ResponseMetadata": {"HTTPStatusCode": 507}}, "PutObject")

    monkeypatch.setattr(S3FileSystem, "_call_s3", call)
    with pytest.raises(DiskFullError, match=f"{lake.url}/a was not written"):
        lake.write("a", b"rows")


@thorough
def test_reads_writes_and_listings_wait_for_a_server_that_is_down(s3, lake, monkeypatch):
    lake.write("old", b"old")
    failed, usual = threading.Semaphore(0), patient._passing_fault
    monkeypatch.setattr(patient, "_passing_fault", lambda x: failed.release() or usual(x))
    monkeypatch.setattr(patient, "PATIENCE", 300)
    with ThreadPoolExecutor(4) as threads:
        with s3.down():
            write = threads.submit(lake.write, "new", b"new")
            looks = [threads.submit(x, "old") for x in (lake.read, lake.has, lake.children)]
            assert all(failed.acquire(timeout=60) for _ in range(8))
        assert [look.result() for look in looks] == [b"old", True, [lake / "old"]]
        write.result()
    assert lake.read("new") == b"new"


@thorough
@pytest.mark.parametrize("after", ["prepare", "bin", "checkpoints", "train"])
def test_a_run_survives_20_seconds_without_s3(after, s3, lake, run, tmp_path):
    job = job_on(lake, "gbt", tmp_path / "a", compute={"checkpoint_every": 0})
    longer = "model.rounds=300", "data.valid=0"
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(command, "run", job, "--json", *(f"--set={x}" for x in longer))
        wait_for(lambda: (lake / "out/cache" / after).children(""))
        with s3.down():
            threading.Event().wait(20)
            assert not running.done()
    assert running.result().returncode == 0, running.result().stderr
    expected = run(write_job_of("gbt", tmp_path / "b"), *longer)["digest"]
    assert json.loads(running.result().stdout)["digest"] == expected
    assert shardfit.load(lake.path("out/job")).digest == expected
