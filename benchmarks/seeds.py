"""Tells a real gap in AUC from chance: python benchmarks/seeds.py CASE [--seeds N]

Each seed makes a new table, or shuffles the real one, which we and the peer both fit. It is their
own seed too.
"""

import argparse
import statistics
from functools import cache, partial

import numpy as np
import tables
from contenders import BINS, Trees, make_trainer
from turns import auc_of

reviews = cache(tables.reviews)


def shuffled_reviews(seed: int) -> tables.Table:
    X, y = reviews()
    order = np.random.default_rng(seed).permutation(len(y))
    return X[order], y[order]


CASES = {  # a seed's table, how many of its rows train, the trees and the peer
    "boosting": (partial(tables.dense, 180_000, 600), 80_000, Trees(100, depth=6), "lightgbm"),
    "forest": (partial(tables.dense, 150_000, 28), 50_000, Trees(50), "scikit-learn"),
    "reviews-leafwise": (shuffled_reviews, 20_000, Trees(20, leaves=63), "lightgbm-quantised"),
    "reviews-forest": (shuffled_reviews, 20_000, Trees(100), "scikit-learn"),
}


def binned(X: np.ndarray, n_rows: int) -> np.ndarray:
    """Each value's bin, by the quantiles of the first rows."""
    edges = np.quantile(X[:n_rows], np.arange(1, BINS) / BINS, axis=0)
    return np.column_stack([*map(np.searchsorted, edges.T, X.T)]).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--binned", action="store_true", help="give the peer bins, as we use")
    options = parser.parse_args()
    table, n_rows, trees, peer = CASES[options.case]
    gaps = []
    for seed in range(options.seeds):
        X, y = table(seed)
        aucs = []
        for name, own in (("shardfit", X), (peer, binned(X, n_rows) if options.binned else X)):
            model = make_trainer(name, trees).set_params(random_state=seed)
            aucs.append(auc_of(model.fit(own[:n_rows], y[:n_rows]), own[n_rows:], y[n_rows:]))
        ours, theirs = aucs
        gaps.append(ours - theirs)
        print(f"seed {seed}: {ours:.5f} against {theirs:.5f}", flush=True)
    error = statistics.stdev(gaps) / len(gaps) ** 0.5
    print(f"Ours less {peer}'s: {statistics.fmean(gaps):+.5f}, standard error {error:.5f}.")
    print(f"We are ahead on {sum(gap > 0 for gap in gaps)} of {len(gaps)}.")


if __name__ == "__main__":
    main()
