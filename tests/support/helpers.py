"""Tables, job files and processes for tests."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest

# What the optimiser does to floats is under test too, wherever this is passed to `jax.jit`.
OPTIMISED = {"xla_backend_optimization_level": 3}
SUPPORT = Path(__file__).parent
TASKS = ["binary", "multiclass", "regression"]
STEPS = ["prepare", "bin", "train", "evaluate", "export", "publish"]

THOROUGH = bool(os.environ.get("SHARDFIT_THOROUGH"))
thorough = pytest.mark.skipif(not THOROUGH, reason="slow; set SHARDFIT_THOROUGH=1")


def make_table(task="binary", n_rows=1001, seed=0):
    """Numbers, categories and booleans, with missing values that carry signal. The target is y."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "amount": random.lognormal(size=n_rows).round(3),
            "age": random.integers(18, 90, n_rows),
            "gappy": np.where(random.random(n_rows) < 0.2, np.nan, random.normal(size=n_rows)),
            "city": random.choice([*"abcdefghijk", "NA", None], n_rows),
            "active": random.random(n_rows) < 0.4,
        }
    ).round(4)
    signal = (
        np.log(table.amount)
        + table.gappy.fillna(2)
        + 2 * table.city.isin(["a", "e", "i", "NA"])
        + table.active * (table.age - 50) / 15
        + random.normal(scale=0.5, size=n_rows)
    )
    targets = {
        "binary": np.where(signal > 1, "yes", "no"),
        "multiclass": np.array(["low", "mid", "high"])[np.digitize(signal, [0, 2])],
        "regression": signal.round(4),
    }
    return table.assign(y=targets[task])


def features_and_target(task, **options):
    table = make_table(task, **options)
    return table.drop(columns="y"), table.y


def write_job(folder, table=None, data=None, model=None, **keys):
    """Writes job.yaml, and train.csv if there is a table."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if table is not None:
        table.to_csv(folder / "train.csv", index=False)
    job = {
        "data": {"train": "train.csv", "target": "y", **(data or {})},
        "model": {"algorithm": "gbt", "rounds": 10, **(model or {})},
        **keys,
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml"


def run_steps(job_file, *overrides, until="bin"):
    """Runs the steps up to `prepare` or `bin` without Prefect, and returns that one's result."""
    from shardfit.job.loading import load_job
    from shardfit.steps import bin as bin_step
    from shardfit.steps import prepare
    from shardfit.storage.cache import run_cached

    job = load_job(job_file, overrides)
    prepared = run_cached(prepare.plan(job), job.cache_folder, job.name)
    if until == "prepare":
        return prepared
    return run_cached(bin_step.plan(job, prepared), job.cache_folder, job.name)


def trained(job_file, *overrides, report=None):
    """The train step's summary. Only that step runs on a cluster, if the job names one."""
    from shardfit.job.loading import load_job
    from shardfit.steps import train
    from shardfit.storage.cache import run_cached

    job = load_job(job_file, overrides)
    step = train.plan(job, run_steps(job_file, *overrides), report)
    return run_cached(step, job.cache_folder, job.name).summary


def field_meta(folder, table, data=None, **keys):
    """The fields of a job, by name. Unless `data` says otherwise, all rows train."""
    from shardfit.fields.meta import FieldMeta

    binned = run_steps(write_job(folder, table, {"valid": 0, **(data or {})}, **keys))
    return {f.name: f for f in FieldMeta.from_json(binned.folder.read("fields.json")).fields}


def recomputed(result):
    """The steps that ran, apart from publish, which always does."""
    assert [step["name"] for step in result["steps"]] == STEPS
    return [step["name"] for step in result["steps"][:-1] if not step["cached"]]


def shardfit_command(*arguments):
    return [sys.executable, "-m", "shardfit", *map(str, arguments)]


def shardfit(*arguments, **options):
    command = shardfit_command(*arguments)
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def copy_of_package(folder, with_kernels=True):
    """Copies the installed package, and returns the command that runs Python code on the copy."""
    import shardfit

    roots = [Path(root) for root in shardfit.__path__]
    for root in roots:
        ignored = shutil.ignore_patterns("__pycache__", *([] if with_kernels else ["*.so"]))
        shutil.copytree(root, folder / "shardfit", dirs_exist_ok=True, ignore=ignored)
    for part in ("flows", "tasks"):
        if not (folder / "shardfit" / part).exists():
            shutil.copytree(Path(__file__).parents[2] / part, folder / "shardfit" / part)
    # An editable install's import hook would win over the search path, in child processes too.
    (folder / "sitecustomize.py").write_text(
        "import sys\n"
        "sys.meta_path[:] = [f for f in sys.meta_path if 'ScikitBuild' not in type(f).__name__]\n"
    )
    start = ["env", f"PYTHONPATH={folder}", "PYTHONDONTWRITEBYTECODE=1", sys.executable, "-c"]
    return lambda code, *arguments: [*start, f"import sys\n{code}", *map(str, arguments)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return result


@contextmanager
def background(command, **options):
    """A process that is asked to stop at the end, and must leave none of its children behind."""
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        family = []
        with suppress(psutil.NoSuchProcess):
            family = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(40)
        process.kill()
        survivors = [child for child in psutil.wait_procs(family, 10)[1] if is_alive(child)]
        for child in survivors:
            child.kill()
    assert not survivors


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def api(server, path, **body):
    response = httpx.post(f"{server}/{path}", json=body, timeout=60, trust_env=False)
    return response.raise_for_status().json()


def last_flow_run(server):
    return api(server, "flow_runs/filter", sort="START_TIME_DESC", limit=1)[0]["id"]


def task_runs(server, flow_run, count):
    """Task runs reach the server a moment after they end."""

    def finished():
        runs = api(server, "task_runs/filter", flow_runs={"id": {"any_": [flow_run]}})
        runs = [run for run in runs if run["state_type"] in ("COMPLETED", "FAILED")]
        return len(runs) == count and {run["name"].partition("-")[0]: run for run in runs}

    return wait_for(finished)
