"""A run's peak memory with each export, and with none: python benchmarks/export_memory.py

Each run does every step afresh in its own process, without Prefect. The peak is the largest sum
of the resident memory of that process and its children, sampled at pauses of 10 ms.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

TABLES = {"regression": (100_000, 5), "classes": (10_000, 10)}
RUN = """
import sys
from shardfit import InputError, load_job
from shardfit.steps.pipeline import Pipeline
try:
    print(*Pipeline().run(load_job(sys.argv[1]))["exports"].values(), sep="\\n")
except InputError as refusal:
    print(refusal, file=sys.stderr)
"""


def make_table(name: str) -> pd.DataFrame:
    """With a noisy target, so that trees grow until each leaf has a row."""
    random = np.random.default_rng(0)
    X = random.normal(size=TABLES[name])
    y = X[:, 0] + X[:, 1] * X[:, 2] + random.normal(size=len(X))
    labels = pd.qcut(y, 100, [f"c{at}" for at in range(100)]) if name == "classes" else y
    return pd.DataFrame(X).add_prefix("x").assign(y=labels)


def measure(table: pd.DataFrame, model: dict[str, object], export: list[str]) -> tuple[int, int]:
    """The peak, and the size of the exports: 0 if there are none, or one was refused."""
    with tempfile.TemporaryDirectory() as scratch:
        table.to_parquet(Path(scratch, "rows.parquet"))
        job = {"data": {"train": "rows.parquet", "target": "y"}, "model": model, "export": export}
        (job_file := Path(scratch, "job.json")).write_text(json.dumps(job))
        run, peak = psutil.Popen([sys.executable, "-c", RUN, job_file], stdout=subprocess.PIPE), 0
        while run.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(x.memory_info().rss for x in [run, *run.children(True)]))
            time.sleep(0.01)
        files = run.communicate()[0].decode().splitlines()
        if run.returncode:
            raise RuntimeError(f"The run ended with status {run.returncode}.")
        return peak, sum(Path(file).stat().st_size for file in files if file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--exports", nargs="+", default=["none", "onnx", "pmml", "xgboost"])
    parser.add_argument("--model", type=json.loads, default={"algorithm": "rf"})
    options = parser.parse_args()
    print("| table | export | peak | file |\n|---|---|---|---|")
    for name in options.tables:
        for export in options.exports:
            peak, size = measure(make_table(name), options.model, [export] * (export != "none"))
            print(f"| {name} | {export} | {peak / 1e9:.2f} GB | {size / 1e6:,.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
