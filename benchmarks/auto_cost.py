"""Times `auto` beside the default `gbt` on a large table: python benchmarks/auto_cost.py"""

import argparse
import json
import statistics

from tables import dense
from turns import seconds_of, take_turns, timed_fit

import shardfit

_TEST_ROWS = 100_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--fit", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.fit:
        X, y = dense(options.rows + _TEST_ROWS, 30)
        model = shardfit.AutoClassifier() if options.fit == "auto" else shardfit.GBTClassifier()
        train, test = slice(_TEST_ROWS, None), slice(_TEST_ROWS)
        print(json.dumps(timed_fit(model, X[train], y[train], X[test], y[test])))
        return
    turns = take_turns(["gbt", "auto"], options.repeats)
    for name, first in turns[0].items():
        print(
            f"{name}: {seconds_of(name, turns)}, AUC {first['auc']:.4f}, {first['peak_mb']:.0f} MB"
        )
    ratios = [turn["auto"]["seconds"] / turn["gbt"]["seconds"] for turn in turns]
    print(f"{statistics.median(ratios):.1f}x the time ({min(ratios):.1f} to {max(ratios):.1f})")


if __name__ == "__main__":
    main()
