"""Compares the parallel modes on four workers: python benchmarks/parallel.py [tall | wide]

Each fit runs in a fresh process. The workers are CPU devices of that process, so their bytes
travel through memory, not a network.
"""

import argparse
import json

import tables
from turns import seconds_of, speed_of, take_turns, timed_fit

WORKERS, TEST_ROWS = 4, 30_000
SHAPES = {"tall": (2_000_000, 28), "wide": (50_000, 2_000)}
MODES = "data", "feature", "voting"


def fit(shape: str, mode: str, rounds: int) -> dict:
    from shardfit import GBTClassifier

    n_rows, n_features = SHAPES[shape]
    X, y = tables.dense(n_rows + TEST_ROWS, n_features)
    model = GBTClassifier(rounds=rounds, workers=WORKERS, parallel=mode, top_k=20)
    figures = timed_fit(model, X[TEST_ROWS:], y[TEST_ROWS:], X[:TEST_ROWS], y[:TEST_ROWS])
    return figures | model.parallel_ | {"digest": model.digest_}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--fit", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.fit:
        rounds = 1 if options.fit == "auto" else options.rounds  # only its choice is wanted
        print(json.dumps(fit(options.shape, options.fit, rounds)))
        return

    turns = take_turns(MODES, options.repeats, JAX_NUM_CPU_DEVICES=str(WORKERS))
    print("| mode | fit, median (range) | bytes a tree | AUC | digest |\n|---|---|---|---|---|")
    for mode in MODES:
        first = turns[0][mode]
        figures = f"{first['bytes_per_tree']:,} | {first['auc']:.5f} | {first['digest'][:8]}"
        print(f"| {mode} | {seconds_of(mode, turns)} | {figures} |")
    (turn,) = take_turns(["auto"], 1, JAX_NUM_CPU_DEVICES=str(WORKERS))
    chosen = turn["auto"]["mode"]
    others = [mode for mode in ("data", "feature") if mode != chosen]
    print(f"\nauto chose {chosen}. Against {others[0]}, that is {speed_of(chosen, others, turns)}.")


if __name__ == "__main__":
    main()
