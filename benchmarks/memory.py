"""Sets the memory check for trees beside what fits take: python benchmarks/memory.py

A job bins each table. A fresh process then reads it and boosts five rounds, as a worker does.
"""

import json
import logging
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pandas as pd
import tables
from turns import peak_megabytes

from shardfit import load_job
from shardfit.algorithms import training
from shardfit.parallel.checkpoints import Checkpoints
from shardfit.parallel.compute import Compute
from shardfit.parallel.launching import WorkerContext
from shardfit.steps import bin as bin_step
from shardfit.steps import prepare
from shardfit.storage.cache import run_cached
from shardfit.trees import forecast

TABLES = {
    "2,000,000 x 28": lambda: tables.dense(2_000_000),
    "8,000,000 x 28": lambda: tables.dense(8_000_000),
    "1,000,000 x 200": lambda: tables.dense(1_000_000, 200),
    "2,000,000 x 28, 10 classes": lambda: tables.classes(2_000_000),
}


def binned_url(table: tables.Table, folder: Path) -> str:
    pd.DataFrame(table[0]).add_prefix("x").assign(y=table[1]).to_parquet(folder / "rows.parquet")
    data = {"train": "rows.parquet", "target": "y", "valid": 0}
    (folder / "job.json").write_text(json.dumps({"data": data, "model": {"algorithm": "gbt"}}))
    job = load_job(folder / "job.json")
    prepared = run_cached(prepare.plan(job), job.cache_folder, job.name)
    return run_cached(bin_step.plan(job, prepared), job.cache_folder, job.name).folder.url


def measure(url: str) -> None:
    worker, before = WorkerContext(Compute(), Checkpoints(), None, print), peak_megabytes()
    with mock.patch.object(forecast, "require_memory") as check:
        training._fit(worker, "gbt", [url, url], {"rounds": 5, "parallel": "data"}, 0)
    print(f"{check.call_args.args[1] / 1e9:.2f} GB | {(peak_megabytes() - before) / 1e3:.2f} GB")


def main() -> None:
    logging.disable()
    print("| table | the check says | the process's peak grew by |\n|---|---|---|")
    for name, make in TABLES.items():
        with tempfile.TemporaryDirectory() as scratch:
            command = [sys.executable, __file__, binned_url(make(), Path(scratch))]
            print(f"| {name} | {subprocess.check_output(command, text=True).strip()} |")


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
