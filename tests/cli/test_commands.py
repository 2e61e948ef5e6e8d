"""The commands, run as users run them."""

import json
import os
import pty
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from helpers import (
    background,
    free_port,
    is_alive,
    last_flow_run,
    make_table,
    recomputed,
    shardfit,
    shardfit_command,
    task_runs,
    thorough,
    wait_for,
    write_job,
)

from shardfit.cli import main

ROOT = Path(__file__).parents[2]


def files_under(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def with_imports(*arguments, **options):
    """A command that has run, and the modules that it imported."""
    done = shardfit(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}, **options)
    lines = [line for line in done.stderr.splitlines() if line.startswith("import time:")]
    return done, {line.split("|")[-1].strip() for line in lines}


def test_help_imports_no_library():
    _, imported = with_imports("--help")
    assert "shardfit.cli" in imported
    assert not imported & {"numpy", "pyarrow", "pydantic", "prefect", "httpx", "rich", "jax"}


@thorough
def test_demo_needs_no_server_and_leaves_a_job_that_runs(server, tmp_path):
    no_server = os.environ | {"PREFECT_HOME": str(tmp_path / "home")}
    demo = shardfit("demo", "--json", cwd=tmp_path, env=no_server)
    assert demo.returncode == 0, demo.stderr
    assert "temporary Prefect server" in demo.stderr
    assert "shardfit ui" in demo.stderr
    result = json.loads(demo.stdout)
    assert result["metrics"]["folds"]["auc"] > 0.97
    assert all(map(os.path.isabs, [result["run"], result["model"], result["exports"]["onnx"]]))

    again, imported = with_imports("run", "shardfit-demo/job.yaml", "--json", cwd=tmp_path)
    assert f"Running on the Prefect server at {server}" in again.stderr
    assert recomputed(json.loads(again.stdout)) == []
    assert "shardfit.steps.export" in imported
    assert not imported & {"jax", "onnx", "onnxruntime", "pandas", "sklearn", "scipy.special"}


def test_check_and_score_write_nothing_else_and_start_no_server(tmp_path):
    job = write_job(tmp_path, make_table())
    before = files_under(tmp_path)
    env = os.environ | {"PREFECT_HOME": str(tmp_path / "home")}
    checked = shardfit("check", job, env=env)
    assert checked.returncode == 0
    assert "binary, with 'yes' as the positive class" in checked.stdout
    assert files_under(tmp_path) == before

    model = ROOT / "tests/stored/gbt-format-1"
    assert (
        shardfit("score", model, "train.csv", "--out", "s.csv", cwd=tmp_path, env=env).returncode
        == 0
    )
    assert sorted(os.listdir(tmp_path)) == ["job.yaml", "s.csv", "train.csv"]


def test_check_does_not_take_a_sorted_head_for_one_class(tmp_path):
    (tmp_path / "train.csv").write_text("x,y\n" + "123456789,0\n" * 900_000 + "1,1\n")
    assert main(["check", str(write_job(tmp_path))]) == 0


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.increasing=amont", "not a feature. Did you mean 'amount'?"),
        ("model.loss=poisson", "the task is binary"),
        ("model.start_from=nowhere", "model.start_from: There is no model"),
        (f"model.start_from={ROOT}/tests/stored/rf-format-2", "of the algorithm rf, not gbt"),
    ],
)
def test_check_holds_the_model_keys_against_the_table(tmp_path, capsys, override, message):
    assert main(["check", str(write_job(tmp_path, make_table())), "--set", override]) == 2
    assert message in capsys.readouterr().err


@pytest.fixture(scope="module")
def published(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    table = make_table()
    table[:0].to_csv(folder / "empty.csv", index=False)
    table.assign(y="no").to_csv(folder / "one-class.csv", index=False)
    job = write_job(folder, table)
    assert shardfit("run", job).returncode == 0
    return job


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("data.train=absent.csv", "absent.csv does not exist"),
        pytest.param("data.target=churned", "no column 'churned'", marks=thorough),
        ("data.train=one-class.csv", "column 'y' has only one class"),
        pytest.param("data.train=empty.csv", "empty.csv is empty", marks=thorough),
        ("model.learning_rat=0.1", "model.learning_rat is not a known key"),
    ],
)
def test_bad_input_exits_2_at_once_and_harms_nothing(server, published, capsys, override, named):
    before, earlier_run = files_under(published.parent / "runs"), last_flow_run(server)
    failed = shardfit("run", published, "--json", "--set", override)
    assert (failed.returncode, failed.stdout) == (2, "")
    assert named in failed.stderr
    assert "Traceback" not in failed.stderr
    assert files_under(published.parent / "runs") == before
    if override.startswith("data."):
        (task,) = task_runs(server, last_flow_run(server), 1).values()
        assert (task["state_name"], task["run_count"]) == ("Failed", 1)
    else:
        assert last_flow_run(server) == earlier_run

    assert main(["check", str(published), "--set", override]) == 2
    assert named in capsys.readouterr().err


def test_a_server_that_is_down_is_named(tmp_path):
    url = f"http://127.0.0.1:{free_port()}/api"
    failed = shardfit(
        "run", write_job(tmp_path, make_table()), env=os.environ | {"PREFECT_API_URL": url}
    )
    assert failed.returncode == 1
    assert f"{url} cannot be reached" in failed.stderr
    assert "Traceback" not in failed.stderr


@thorough
def test_a_terminal_gets_a_progress_bar(server, tmp_path):
    ours, theirs = pty.openpty()
    command = shardfit_command("run", write_job(tmp_path, make_table()))
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    shown = b""
    with subprocess.Popen(command, stderr=theirs, stdout=subprocess.DEVNULL, env=env) as process:
        os.close(theirs)
        with suppress(OSError):  # how Linux reports the end of a terminal
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert "━" in shown.decode()
    assert b"10/10" in shown
    assert b"round 1/10" not in shown


def test_the_trainer_dies_with_a_killed_run(server, tmp_path):
    model = {"rounds": 1_000_000, "early_stopping": 0}
    command = shardfit_command("run", write_job(tmp_path, make_table(), model=model))
    log = tmp_path / "log"
    with log.open("w") as errors, background(command, stderr=errors) as process:
        wait_for(lambda: "round 1/" in log.read_text())
        (trainer,) = psutil.Process(process.pid).children()
        process.kill()
        wait_for(lambda: not is_alive(trainer), 20)
    assert not (tmp_path / "runs/job/published.json").exists()
