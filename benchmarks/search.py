"""Times a search against the same fits in a plain loop: python benchmarks/search.py [--repeats N]

The search is a whole `shardfit run` on a running Prefect server, with an empty cache. The loop is
a fresh process that fits the estimator with the same settings on the same folds.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd
import tables
from overhead import SHARDFIT, interleaved, median_of, output_of, prefect_server
from sklearn.metrics import log_loss
from turns import speed_of

import shardfit
from shardfit.data.shards import PreparedTable
from shardfit.storage.store import Folder

SPACE = {
    "learning_rate": {"low": 0.02, "high": 0.3, "log": True},
    "max_depth": [3, 4, 6],
    "min_rows": {"low": 5, "high": 100, "log": True},
}


def write_job(folder: Path) -> Path:
    X, y = tables.dense(5000)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(folder / "train.parquet")
    job = {"data": {"train": "train.parquet", "target": "y"}, "model": {"algorithm": "gbt"}}
    (folder / "job.json").write_text(json.dumps(job | {"search": {"space": SPACE, "trials": 20}}))
    return folder / "job.json"


def search(job: Path) -> None:
    """Leaves its fits and folds for the loop."""
    shutil.rmtree(job.with_name("runs"), ignore_errors=True)
    board = json.loads(output_of(*SHARDFIT, "run", job, "--json"))["leaderboard"]
    held = {}
    for folder in map(Folder, map(str, job.parent.glob("runs/cache/fold/*/"))):
        shards = PreparedTable.open(folder).read("valid")
        number = folder.manifest()["recipe"]["settings"]["fold"]
        held[number] = [row for rows in shards for row in rows.numbers.tolist()]
    job.with_name("fits.json").write_text(json.dumps([board, [held[x] for x in sorted(held)]]))


def loop(folder: Path) -> None:
    X = pd.read_parquet(folder / "train.parquet")
    y, (board, folds) = X.pop("y"), json.loads((folder / "fits.json").read_text())
    differences = []
    for row in board:
        keys = {key: value for key, value in row["model"].items() if key != "algorithm"}
        for expected, numbers in zip(row["folds"], folds, strict=False):
            held = X.index.isin(numbers)
            model = shardfit.GBTClassifier(**keys)
            # By weight, so that the rows keep their numbers, from which the rounding is drawn.
            model.fit(X, y, ~held, eval_set=(X[held], y[held]))
            differences.append(abs(log_loss(y[held], model.predict_proba(X[held])) - expected))
    print(f"The {len(differences)} losses differ by at most {max(differences):.1e}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--loop", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.loop:
        loop(options.loop)
        return
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    with tempfile.TemporaryDirectory() as scratch, prefect_server(Path(scratch, "prefect")):
        job, said = write_job(Path(scratch)), []
        search(job)
        contenders = {
            "search": lambda: search(job),
            "loop": lambda: said.append(output_of(sys.executable, __file__, "--loop", scratch)),
        }
        turns = interleaved(contenders, options.repeats)
    print("| search | plain loop | times as long |\n|---|---|---|")
    ratio = speed_of("loop", ["search"], turns)
    print(f"| {median_of('search', turns)} | {median_of('loop', turns)} | {ratio} |")
    print(said[-1].decode())


if __name__ == "__main__":
    main()
