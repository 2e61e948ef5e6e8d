"""Times `fit` against the peers: python benchmarks/speed.py [dense | sparse | forest] [--rows N]

Each fit runs in a fresh process on all cores, so binning and compilation count. Depth, bins, rate
and rounds are the same for all; the rest is each library's default.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import tables
from turns import all_cores, seconds_of, speed_of, take_turns, timed_fit

BINS = 255


@dataclass(frozen=True)
class Case:
    table: Callable[[int], Any]
    rows: int
    test_rows: int
    rounds: int
    depth: int | None  # None for a forest
    peers: tuple[str, ...] = ("lightgbm", "xgboost")


CASES = {
    "dense": Case(tables.dense, 1_000_000, 200_000, rounds=100, depth=8),
    "sparse": Case(tables.sparse, 200_000, 50_000, rounds=20, depth=6),
    "forest": Case(tables.dense, 500_000, 100_000, rounds=100, depth=None, peers=("scikit-learn",)),
}


def make_trainer(name: str, case: Case, rounds: int) -> Any:
    depth = case.depth
    shared = {"learning_rate": 0.1, "max_depth": depth}
    if name == "shardfit":
        from shardfit import GBTClassifier, RandomForestClassifier

        if depth is None:
            return RandomForestClassifier(trees=rounds)
        return GBTClassifier(rounds=rounds, max_bins=BINS, **shared)
    if depth is None:
        import sklearn.ensemble

        return sklearn.ensemble.RandomForestClassifier(rounds, n_jobs=all_cores(), random_state=0)
    shared |= {"n_estimators": rounds, "max_bin": BINS, "n_jobs": all_cores()}
    if name == "lightgbm":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(num_leaves=2**depth, verbose=-1, **shared)
    from xgboost import XGBClassifier

    return XGBClassifier(tree_method="hist", **shared)


def save(folder: Path, X: Any, y: np.ndarray, test_rows: int) -> None:
    for name, rows in (("train", slice(test_rows, None)), ("test", slice(test_rows))):
        np.save(folder / f"{name}-y.npy", y[rows])
        if scipy.sparse.issparse(X):
            scipy.sparse.save_npz(folder / f"{name}.npz", X[rows], compressed=False)
        else:
            np.save(folder / f"{name}.npy", X[rows])


def load(folder: Path, name: str) -> tuple[Any, np.ndarray]:
    sparse_file = folder / f"{name}.npz"
    X = (
        scipy.sparse.load_npz(sparse_file)
        if sparse_file.exists()
        else np.load(folder / f"{name}.npy")
    )
    return X, np.load(folder / f"{name}-y.npy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", choices=CASES, default="dense")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--limit", type=float, help="seconds after which a fit is stopped")
    parser.add_argument("--fit", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    case = CASES[options.case]
    if options.fit:
        name, folder = options.fit[0], Path(options.fit[1])
        trainer = make_trainer(name, case, options.rounds or case.rounds)
        print(json.dumps(timed_fit(trainer, *load(folder, "train"), *load(folder, "test"))))
        return

    names = "shardfit", *case.peers
    with tempfile.TemporaryDirectory() as scratch:
        n_rows = (options.rows or case.rows) + case.test_rows
        save(Path(scratch), *case.table(n_rows), case.test_rows)
        turns = take_turns(names, options.repeats, scratch, limit=options.limit)
    print("| trainer | fit, median (range) | AUC | peak memory |\n|---|---|---|---|")
    for name in names:
        if any("auc" not in turn[name] for turn in turns):
            print(f"| {name} | stopped after {options.limit:.0f} s | | |")
            continue
        auc, peak = turns[0][name]["auc"], max(turn[name]["peak_mb"] for turn in turns)
        print(f"| {name} | {seconds_of(name, turns)} | {auc:.5f} | {peak:,.0f} MB |")
    print(
        f"\nAgainst the fastest peer, shardfit's speed is {speed_of(names[0], case.peers, turns)}."
    )


if __name__ == "__main__":
    main()
