"""`auto` beside the defaults of CatBoost and LightGBM: python benchmarks/quality.py FOLDER

docs/performance.md says which files the folder holds.
"""

import argparse
import json
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, geometric_mean, median
from typing import Any, NamedTuple

import pandas as pd
from equal_settings import DATA_SETS, DataSet, with_categories
from sklearn.metrics import log_loss, root_mean_squared_error
from turns import all_cores

import shardfit

CONTENDERS = "catboost", "lightgbm", "gbt", "quick", "normal", "thorough"
# These helped to choose the portfolio. The others only confirm it.
CHOSEN_ON = "telephone", "diamonds", "deliveries", "computers", "saratoga", "delays"


class Result(NamedTuple):
    loss: float
    seconds: float


def tables(folder: Path) -> Iterator[tuple[str, DataSet]]:
    for entry in json.loads((folder / "tables/index.json").read_text()):
        paths = (folder / f"tables/{entry['name']}.{part}.csv.gz" for part in ("train", "test"))
        train, test = (pd.read_csv(path, keep_default_na=False, na_values=[""]) for path in paths)
        X = pd.concat([train, test], ignore_index=True)
        y, is_regression = X.pop(entry["target"]), entry["task"] == "regression"
        y = y.to_numpy(float) if is_regression else pd.factorize(y, sort=True)[0]
        metric = "RMSE" if is_regression else "log loss"
        yield entry["name"], DataSet(with_categories(X), y, [X.index >= len(train)], metric)
    yield from ((name, load(folder)) for name, load in DATA_SETS.items())


def make_model(name: str, is_regression: bool, categories: list[str]) -> Any:
    kind = "Regressor" if is_regression else "Classifier"
    if name == "catboost":
        import catboost

        quiet = {"verbose": 0, "allow_writing_files": False}
        make = getattr(catboost, f"CatBoost{kind}")
        return make(cat_features=categories, thread_count=all_cores(), **quiet)
    if name == "lightgbm":
        import lightgbm

        return getattr(lightgbm, f"LGBM{kind}")(n_jobs=all_cores(), verbose=-1)
    if name == "gbt":
        return getattr(shardfit, f"GBT{kind}")()
    return getattr(shardfit, f"Auto{kind}")(effort=name)


def measure(name: str, data: DataSet) -> Result:
    """The mean over the test sets. The time is that of `fit`, with any compiling."""
    X, is_regression, results = data.X, data.metric == "RMSE", []
    categories = list(X.select_dtypes("category"))
    if name == "catboost":  # which takes no missing category
        X = X.astype(dict.fromkeys(categories, object)).fillna(dict.fromkeys(categories, ""))
    for is_test in data.test_masks:
        model, started = make_model(name, is_regression, categories), time.perf_counter()
        model.fit(X[~is_test], data.y[~is_test])
        seconds, y = time.perf_counter() - started, data.y[is_test]
        if is_regression:
            loss = root_mean_squared_error(y, model.predict(X[is_test]))
        else:
            loss = log_loss(y, model.predict_proba(X[is_test]), labels=model.classes_)
        results.append((loss, seconds))
    return Result(*map(fmean, zip(*results, strict=True)))


def print_row(*cells: Any) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_summary(results: dict[str, dict[str, Result]], names: list[str]) -> None:
    def ratios(name: str, among: Any) -> list[float]:
        return [results[x][name].loss / results[x]["catboost"].loss for x in among]

    def seconds(name: str) -> float:
        return sum(own[name].seconds for own in results.values())

    confirming = [table for table in results if table not in CHOSEN_ON] or list(results)
    for title, summarise, among in [
        ("geometric mean", geometric_mean, results),
        ("median", median, results),
        ("worst", max, results),
        (f"geometric mean of the {len(confirming)} that confirm", geometric_mean, confirming),
        ("their median", median, confirming),
    ]:
        print_row(title, "", *(f"{summarise(ratios(name, among)):.3f}" for name in names))
    print_row("wins", "", *(sum(x < 1 for x in ratios(name, results)) for name in names))
    shares = (f"{seconds(name) / seconds('catboost'):.2f}" for name in names)
    print_row("time of all fits", f"{seconds('catboost'):.0f} s", *shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", help="by default, all")
    parser.add_argument("--thorough", action="store_true", help="also try that effort")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # of unseen categories
    names, results = list(CONTENDERS[1 : None if options.thorough else -1]), {}

    print("After CatBoost's loss and seconds, each loss is over CatBoost's.\n")
    print_row("table", "catboost", *names)
    print_row(*["---"] * (len(names) + 2))
    for table, data in tables(options.folder):
        if table in (options.tables or [table]):
            results[table] = own = {name: measure(name, data) for name in ("catboost", *names)}
            bar = own["catboost"]
            cells = (f"{own[x].loss / bar.loss:.3f} ({own[x].seconds:.1f} s)" for x in names)
            print_row(table, f"{bar.loss:.5g} ({bar.seconds:.1f} s)", *cells)
    print_summary(results, names)


if __name__ == "__main__":
    main()
