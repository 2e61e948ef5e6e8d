"""Scorecards beside optbinning's: python benchmarks/scorecard.py FOLDER

It prints the test AUC on public tables, and then the time that bins and fit take together.
docs/performance.md says which files the folder holds.
"""

import argparse
import json
import logging
import os
import sys
import warnings
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.model_selection import RepeatedStratifiedKFold
from turns import all_cores, auc_of, seconds_of, speed_of, take_turns, timed_fit

TABLES = "mortgage", "lending", "telephone"
# By default optbinning also allows a peak or a valley, and bins on one core.
RIVALS = {
    "optbinning": ("auto", None),
    "optbinning on all cores": ("auto", all_cores()),
    "optbinning, monotone, on all cores": ("auto_asc_desc", all_cores()),
}
OURS = {"shardfit": "drop", "shardfit, keeping wrong signs": "flag"}  # as optbinning does
_TEST_ROWS = 100_000


def public_table(folder: Path, name: str) -> list[Any]:
    """X and y, of the training rows and then of the test rows."""
    (entry,) = (x for x in json.loads((folder / "index.json").read_text()) if x["name"] == name)
    found = []
    for part in ("train", "test"):
        X = pd.read_csv(folder / f"{name}.{part}.csv.gz", keep_default_na=False, na_values=[""])
        y = (X.pop(entry["target"]) == entry["positive"]).to_numpy(int)
        found += [X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), object)), y]
    return found


def made_table(n_rows: int, n_columns: int) -> list[Any]:
    """Correlated numbers, of which some are skewed, some have gaps, and a fifth tell nothing."""
    random, size = np.random.default_rng(0), n_rows + _TEST_ROWS
    values = random.normal(size=(n_columns, size)) + random.normal(size=size) / 2
    slopes = random.normal(scale=n_columns**-0.5, size=n_columns) * (np.arange(n_columns) % 5 > 0)
    y = (random.random(size) < expit(slopes @ values - 2.5)).astype(int)
    values[::3] = np.exp(values[::3])
    values[::4, random.random(size) < 0.05] = np.nan
    X = pd.DataFrame(values.T).add_prefix("x")
    return [X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]]


def make_model(name: str, X: pd.DataFrame) -> Any:
    if name in OURS:
        from shardfit import ScorecardClassifier

        return ScorecardClassifier(wrong_sign=OURS[name])
    from optbinning import BinningProcess, Scorecard
    from sklearn.linear_model import LogisticRegression

    trend, n_jobs = RIVALS[name]
    categories = list(X.select_dtypes(exclude="number"))
    keys = {column: {"monotonic_trend": trend} for column in X if column not in categories}
    binning = BinningProcess(
        list(X), categorical_variables=categories, binning_fit_params=keys, n_jobs=n_jobs
    )
    scale = {"pdo": 20, "odds": 50, "scorecard_points": 600}
    return Scorecard(binning, LogisticRegression(max_iter=1000), "pdo_odds", scale)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000, help="0 for no timing")
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tables", nargs="*", default=TABLES)
    parser.add_argument("--optbinning", help="its folder, if it is installed apart")
    parser.add_argument("--fit", help=argparse.SUPPRESS)
    parser.add_argument("--table", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.fit:
        return fit_one(options)

    names = [*OURS, "optbinning", "optbinning, monotone, on all cores"]
    print("| AUC of test rows (and of folds) |", *(f"{name} |" for name in names))
    print("|---" * (len(names) + 1) + "|")
    for table in options.tables:
        (turn,) = take_turns(names, 1, "--table", table)
        cells = (f"{turn[name]['auc']:.4f} ({turn[name]['folds']:.4f}) |" for name in names)
        print(f"| {table} |", *cells, flush=True)
    if options.rows:
        turns = take_turns([*OURS, *RIVALS], options.repeats)
        print(f"\n| {options.rows:,} x {options.columns} | time | peak | AUC |\n|---|---|---|---|")
        for name, own in turns[0].items():
            figures = seconds_of(name, turns), f"{own['peak_mb']:,.0f} MB", f"{own['auc']:.4f}"
            print(f"| {name} | {' | '.join(figures)} |")
        print(f"\nSpeed against the fastest of them: {speed_of('shardfit', [*RIVALS], turns)}")
    return None


def fit_one(options: argparse.Namespace) -> None:
    if options.fit in RIVALS and options.optbinning:
        search_path = os.environ.get("PYTHONPATH")
        if search_path != options.optbinning:  # start afresh, with its own NumPy and pandas
            env = os.environ | {"PYTHONPATH": options.optbinning}
            os.execve(sys.executable, [sys.executable, *sys.argv], env)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    if options.table:
        data = public_table(options.folder / "tables", options.table)
    else:
        data = made_table(options.rows, options.columns)
    figures = timed_fit(make_model(options.fit, data[0]), *data)
    if options.table:
        figures["folds"] = auc_over_folds(options.fit, *data[:2])
    print(json.dumps(figures))


def auc_over_folds(name: str, X: pd.DataFrame, y: Any) -> float:
    """Of the training rows. A small test set alone cannot tell such close models apart."""
    folds = RepeatedStratifiedKFold(n_splits=4, n_repeats=3, random_state=0).split(X, y)
    return fmean(
        auc_of(make_model(name, X).fit(X.iloc[train], y[train]), X.iloc[held], y[held])
        for train, held in folds
    )


if __name__ == "__main__":
    main()
