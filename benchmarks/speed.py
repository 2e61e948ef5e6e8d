"""Times `fit` against the peers: python benchmarks/speed.py [CASE] [--rows N] [--repeats N]

Each fit runs in a fresh process on all cores, so binning and compilation count.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import tables
from contenders import BOOSTERS, TWO_WORKERS, Trees, make_trainer
from turns import Turn, seconds_of, speed_of, take_turns, timed_fit

TOLERANCE = 0.002  # a trainer counts if its AUC is this near the best


@dataclass(frozen=True)
class Case:
    table: Callable[[Any], tables.Table]  # from a number of rows or, with none, the data folder
    rows: int | None
    test_rows: int
    trees: Trees
    peers: tuple[str, ...] = BOOSTERS
    times_second_fit: bool = False


CASES = {
    "dense": Case(tables.dense, 1_000_000, 200_000, Trees(100, depth=8)),
    "medium": Case(partial(tables.dense, n_features=36), 800_000, 200_000, Trees(100, depth=7)),
    "leafwise": Case(tables.dense, 1_000_000, 200_000, Trees(100, leaves=255)),
    "wide": Case(partial(tables.dense, n_features=1000), 100_000, 50_000, Trees(100, depth=6)),
    # scikit-learn's booster takes no sparse rows.
    "sparse": Case(tables.sparse, 200_000, 50_000, Trees(20, depth=6), BOOSTERS[:-1]),
    "reviews": Case(tables.reviews, None, 5000, Trees(100, depth=6), BOOSTERS[:-1]),
    "reviews-leafwise": Case(tables.reviews, None, 5000, Trees(20, leaves=63), BOOSTERS[:-1]),
    "counts": Case(tables.counts, 150_000, 50_000, Trees(100, depth=7), BOOSTERS[:-1]),
    "one-hot": Case(tables.one_hot_flights, None, 50_000, Trees(100, depth=8), BOOSTERS[:-1]),
    "tall-one-hot": Case(tables.one_hot, 300_000, 50_000, Trees(100, depth=6), BOOSTERS[:-1]),
    "classes": Case(tables.classes, 200_000, 100_000, Trees(100, depth=6)),
    "flights": Case(tables.flights, None, 50_000, Trees(100, depth=8)),
    "adult": Case(tables.adult, None, 16_281, Trees(200, depth=6), times_second_fit=True),
    "forest": Case(tables.dense, 500_000, 100_000, Trees(100), ("scikit-learn",)),
    "reviews-forest": Case(tables.reviews, None, 5000, Trees(100), ("scikit-learn",)),
    "reviews-forest-4": Case(tables.reviews_by_length, None, 5000, Trees(100), ("scikit-learn",)),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", choices=CASES, default="dense")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--depth", type=int)
    parser.add_argument("--data", type=Path, help="the folder of public data, for adult")
    parser.add_argument("--peers", nargs="+", choices=[*BOOSTERS, TWO_WORKERS])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--limit", type=float, help="seconds after which a fit is stopped")
    parser.add_argument("--fit", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case == "adult" and not options.data:
        parser.error("adult needs --data")
    return options


def fit(name: str, folder: Path, case: Case, trees: Trees) -> dict[str, Any]:
    train, test = tables.load(folder, "train"), tables.load(folder, "test")
    if case.times_second_fit:
        make_trainer(name, trees).fit(*train)
    return timed_fit(make_trainer(name, trees), *train, *test)


def report(names: list[str], turns: list[Turn]) -> None:
    aucs = {name: turns[0][name].get("auc") for name in names}
    least_auc = max(auc or 0 for auc in aucs.values()) - TOLERANCE
    print("| trainer | fit, median (range) | AUC | peak memory |\n|---|---|---|---|")
    for name, auc in aucs.items():
        if any("auc" not in turn[name] for turn in turns):
            print(f"| {name} | stopped after {max(t[name]['seconds'] for t in turns):.0f} s | | |")
            continue
        peak = max(turn[name]["peak_mb"] for turn in turns)
        note = ", too low to count" * (auc < least_auc)
        print(f"| {name} | {seconds_of(name, turns)} | {auc:.5f}{note} | {peak:,.0f} MB |")
    ours, *peers = names
    print(f"\nAgainst the fastest peer: {speed_of(ours, peers, turns)}.")
    counting = [name for name in peers if (aucs[name] or 1) >= least_auc]
    if counting and counting != peers:
        print(f"Against the fastest that counts: {speed_of(ours, counting, turns)}.")


def main() -> None:
    options = parse()
    case = CASES[options.case]
    if options.fit:
        changes = {key: value for key in ("rounds", "depth") if (value := getattr(options, key))}
        trees = replace(case.trees, **changes)
        print(json.dumps(fit(options.fit[0], Path(options.fit[1]), case, trees)))
        return

    names = ["shardfit", *(options.peers or case.peers)]
    with tempfile.TemporaryDirectory() as scratch:
        source = (options.rows or case.rows) + case.test_rows if case.rows else options.data
        tables.save(Path(scratch), *case.table(source), case.test_rows)
        report(names, take_turns(names, options.repeats, scratch, limit=options.limit))


if __name__ == "__main__":
    main()
