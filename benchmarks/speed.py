"""Times `fit` against LightGBM and XGBoost: python benchmarks/speed.py [--rows N] [--repeats N]

Each fit runs in a fresh process on all cores, so binning and compilation count. The trainers take
turns, and each ratio compares fits of the same turn.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

TRAINERS = "shardfit", "lightgbm", "xgboost"
FEATURES, BINS, DEPTH, TEST_ROWS = 28, 255, 8, 200_000


def make_data(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Linear terms, curves, interactions and eight columns of noise, with noisy labels."""
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, FEATURES), dtype=np.float32)
    margin = X[:, :14] @ random.normal(scale=0.3, size=14)
    margin += np.sin(2 * X[:, 14]) + np.abs(X[:, 17]) - 1
    # Off centre, because greedy trees find a centred product only by luck: with one, each
    # trainer's AUC moves by 0.002 from seed to seed, which would hide any real difference.
    margin += (X[:, 15] + 0.5) * (X[:, 16] + 0.5)
    margin += X[:, 18] * (X[:, 19] > 0)
    return X, (margin + random.logistic(size=n_rows) > 0).astype(np.int8)


def make_trainer(name: str, rounds: int) -> Any:
    """The same bins, depth, rate and rounds; all else is each library's default."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    shared = {"learning_rate": 0.1, "max_depth": DEPTH}
    if name == "shardfit":
        from shardfit import GBTClassifier

        return GBTClassifier(rounds=rounds, max_bins=BINS, **shared)
    shared |= {"n_estimators": rounds, "max_bin": BINS, "n_jobs": cores}
    if name == "lightgbm":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(num_leaves=2**DEPTH, verbose=-1, **shared)
    from xgboost import XGBClassifier

    return XGBClassifier(tree_method="hist", **shared)


def fit_here(name: str, folder: Path, rounds: int) -> dict[str, float]:
    X, y = np.load(folder / "X.npy"), np.load(folder / "y.npy")
    trainer = make_trainer(name, rounds)
    started = time.perf_counter()
    trainer.fit(X[TEST_ROWS:], y[TEST_ROWS:])
    seconds = time.perf_counter() - started
    peak = peak_megabytes()
    auc = roc_auc_score(y[:TEST_ROWS], trainer.predict_proba(X[:TEST_ROWS])[:, 1])
    return {"seconds": seconds, "peak_mb": peak, "auc": auc}


def peak_megabytes() -> float:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # On Linux, getrusage would count the parent's peak as this process's own.
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def fit_in_fresh_process(name: str, folder: str, rounds: int) -> dict[str, float]:
    command = [sys.executable, __file__, "--fit", name, folder, "--rounds", str(rounds)]
    env = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    result = json.loads(subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout)
    print(f"{name}: {result['seconds']:.2f} s", file=sys.stderr)
    return result


def report(turns: list[dict[str, dict[str, float]]]) -> None:
    print("| trainer | fit, median (range) | AUC | peak memory |\n|---|---|---|---|")
    for name in TRAINERS:
        seconds = [turn[name]["seconds"] for turn in turns]
        peak = max(turn[name]["peak_mb"] for turn in turns)
        print(
            f"| {name} | {statistics.median(seconds):.1f} s ({min(seconds):.1f} to "
            f"{max(seconds):.1f}) | {turns[0][name]['auc']:.5f} | {peak:.0f} MB |"
        )
    ratios = [
        min(turn[peer]["seconds"] for peer in TRAINERS[1:]) / turn["shardfit"]["seconds"]
        for turn in turns
    ]
    print(
        f"\nshardfit is {statistics.median(ratios):.2f}x as fast as the faster peer "
        f"({min(ratios):.2f}x to {max(ratios):.2f}x over {len(turns)} turns)."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--fit", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.fit:
        print(json.dumps(fit_here(options.fit[0], Path(options.fit[1]), options.rounds)))
        return
    with tempfile.TemporaryDirectory() as folder:
        for name, array in zip("Xy", make_data(options.rows + TEST_ROWS), strict=True):
            np.save(Path(folder, name), array)
        turns = []
        for turn in range(options.repeats):
            order = np.roll(TRAINERS, turn).tolist()
            turns.append({n: fit_in_fresh_process(n, folder, options.rounds) for n in order})
    report(turns)


if __name__ == "__main__":
    main()
