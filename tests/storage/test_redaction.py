"""A URL's password and signature are in no file that a run writes, and in none of its output."""

import json
import logging
from pathlib import Path

import pytest
from fake_storage import WebServer
from helpers import api, last_flow_run, make_table, thorough, wait_for, write_job
from jobs_of_each_kind import rows_for, write_job_of

from shardfit.cli import main
from shardfit.errors import redacted
from shardfit.job.loading import load_job
from shardfit.publishing.lineage import Training
from shardfit.steps.pipeline import Pipeline
from shardfit.storage.filesystems import filesystem
from shardfit.storage.store import Folder
from shardfit.storage.urls import recorded


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("http://ann:hunter2@host:80/a.csv", "http://***@host:80/a.csv"),
        ("http://token@host/a.csv", "http://***@host/a.csv"),
        ("http://ann:h@n/t?e#r'2@host/a.csv", "http://***@host/a.csv"),
        ("http://ann:1234@host/a.csv", "http://***@host/a.csv"),
        ("https://host/a.csv?sv=1&sig=a%2Fb==", "https://host/a.csv?sv=***&sig=***"),
        ("https://host/a b.csv?dG9rZW4=", "https://host/a b.csv?***"),
        ("postgresql+psycopg://host/db?password=x", "postgresql+psycopg://host/db?password=***"),
        (
            "403, url='http://a:b@one/x?s=1'. See http://two/y?t=2: it is gone.",
            "403, url='http://***@one/x?s=***'. See http://two/y?t=***: it is gone.",
        ),
        ('{"http://h/x?s=1": "a@b.org"}', '{"http://h/x?s=***": "a@b.org"}'),
    ],
)
def test_secrets_in_urls_are_hidden(text, shown):
    assert redacted(text) == shown
    assert redacted(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "s3://lake/year=202?/month=1/part-?.csv",
        "http://127.0.0.1:4200/runs/ann@example.org",
        "http://[::1]:4200/a@b",
        "Is http://host/api up? Write to ann@example.org.",
        "/data/what?x=1",
        "abfs://rows@account.dfs.core.windows.net/a.csv",
    ],
)
def test_other_text_is_left_alone(text):
    assert redacted(text) == text


@pytest.fixture
def web(quick_fits):
    with WebServer() as server:
        server.secret = "HUSH"
        yield server


@pytest.fixture
def leaks(tmp_path, capfd, caplog):
    """Where the secret is, apart from the job's file."""
    caplog.set_level(logging.INFO, "shardfit")

    def find(*results):
        files = [x for x in tmp_path.rglob("*") if x.is_file() and x.name != "job.yaml"]
        texts = {str(x): x.read_text("latin-1") for x in files}
        texts["output"] = repr([capfd.readouterr(), caplog.text, results])
        return [name for name, text in texts.items() if "HUSH" in text]

    return find


@pytest.mark.parametrize("algorithm", ["gbt", "lda", "pca"])
def test_a_run_keeps_and_shows_no_secret(algorithm, web, leaks, tmp_path):
    header, rows = rows_for(algorithm).to_csv(index=False).encode().split(b"\n", 1)
    web.files = {"/a.csv": rows + b'"\xe9",,,,,,,,\n', "/header": header}
    url, names = (f"http://ann:HUSH@{web.host}/{x}?sig=a=HUSH/HUSH/" for x in ("a.csv", "header"))
    job = str(write_job_of(algorithm, tmp_path, url, deliver={"to": "copy"}))
    reading = [f"data.header={names}", "data.delimiter=','", "data.max_malformed=0.1"]
    keys = [f"--set={key}" for key in reading]
    result = Pipeline().run(load_job(job, reading))
    assert sum(result["rows"].values()) == len(rows_for(algorithm))
    assert main(["check", job, *keys]) == main(["models", job, "--json"]) == 0
    assert main(["score", result["model"], url, "--out", f"{tmp_path}/s", "--json", *keys]) == 0
    assert main(["score", result["model"], url, "--out", f"{tmp_path}/t", *keys[:2]]) == 2
    assert main(["check", job, "--set", f"data.train={url.replace('a.csv', 'b.csv')}"]) == 2
    assert leaks(result) == []

    model, shown = Folder(result["model"]), f"http://***@{web.host}/a.csv?sig=***"
    assert model.read_json("job.json")["data"]["train"] == shown
    assert list(model.read_json("inputs.json")["inputs"]["train"]) == [shown]
    assert shown in next(tmp_path.glob("runs/cache/prepare/*/rejects.csv")).read_text()


@thorough
def test_the_flows_log_and_artifacts_show_no_secret(web, leaks, run, server, tmp_path):
    web.files = {"/a.csv": rows_for("gbt").to_csv(index=False).encode()}
    result = run(write_job_of("gbt", tmp_path, f"http://ann:HUSH@{web.host}/a.csv?sig=HUSH"))
    of_run = {"flow_run_id": {"any_": [last_flow_run(server)]}}
    logs = wait_for(lambda: api(server, "logs/filter", logs=of_run))
    artifacts = wait_for(lambda: api(server, "artifacts/filter", artifacts=of_run))
    assert leaks(result, logs, artifacts) == []


def test_a_model_from_a_web_server_leaves_no_secret(web, leaks, tmp_path):
    first = Path(Pipeline().run(load_job(job := write_job_of("gbt", tmp_path)))["model"])
    web.files = {f"/m/{x.name}": x.read_bytes() for x in first.iterdir()}
    url = f"http://ann:HUSH@{web.host}/m"
    result = Pipeline().run(load_job(job, [f"model.start_from={url}"]))
    assert main(["score", url, f"{tmp_path}/train.csv", "--out", f"{tmp_path}/s", "--json"]) == 0
    lineage = Folder(result["model"]).read_json("lineage.json")
    assert lineage["started_from"] == f"http://***@{web.host}/m"
    assert leaks(result) == []


def test_a_promoted_version_reads_its_columns_with_the_jobs_secret(web, tmp_path):
    web.files = {"/a.csv": rows_for("gbt").to_csv(index=False).encode()}
    deliver = {"to": "copy", "layout": "angel"}
    job = write_job_of("gbt", tmp_path, f"http://{web.host}/a.csv?sig=HUSH", deliver=deliver)
    first = Pipeline().run(load_job(job))
    Pipeline().run(load_job(job, ["model.rounds=4"]))
    assert main(["models", str(job), "--promote", first["version"]]) == 0
    assert json.loads((tmp_path / "copy/model.json").read_text())["digest"] == first["digest"]


def test_the_gate_knows_a_file_under_a_new_signature(web, tmp_path):
    for name, seed in (("/a.csv", 0), ("/b.csv", 1)):
        web.files[name] = make_table(n_rows=300, seed=seed).to_csv(index=False).encode()

    def outcome(test):
        train, test = (f"http://{web.host}/{x}" for x in ("a.csv?sig=HUSH1", test))
        job = write_job(tmp_path, None, {"train": train, "test": test}, gate={"at_least": 0.6})
        return Pipeline().run(load_job(job))["outcome"]

    assert outcome("a.csv?sig=HUSH2") == "refused"
    assert outcome("b.csv?sig=HUSH2") == "published"


@pytest.mark.parametrize("as_stored", [recorded, str], ids=["now", "by the first release"])
@pytest.mark.parametrize(
    ("then", "now", "is_same"),
    [
        ("http://h/a?X-Amz-Date=1&X-Amz-Signature=1", "http://h/a?X-Amz-Signature=2", True),
        ("http://ann:1@h/get?table=a&token=1", "http://h/get?token=2&table=a", True),
        ("http://h/a?se=1&sig=1", "http://h/b?se=1&sig=1", False),
        ("http://h/get?table=a&token=1", "http://h/get?table=b&token=1", False),
    ],
)
def test_a_file_that_has_grown_is_known_by_its_place(then, now, is_same, as_stored):
    training = Training({as_stored(then): "old"}, None, None, None, None, 0.2, 0)
    assert training.has_read({recorded(now): "new"}) == is_same


def test_a_signature_is_sent_as_it_is_written(web):
    web.files, web.secret = {"/a b.csv": b"rows"}, "sig=a%2Fb%2Bc%3D&se=00%3A00Z"
    url = f"http://{web.host}/a b.csv?{web.secret}&name=é x"
    assert filesystem(url).cat_file(url) == b"rows"
