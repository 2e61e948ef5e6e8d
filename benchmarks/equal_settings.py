"""Scores shardfit, LightGBM and XGBoost at one setting: python benchmarks/equal_settings.py FOLDER

docs/performance.md says which files the folder holds.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble
from sklearn.metrics import accuracy_score, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import StratifiedKFold
from xgboost import XGBClassifier, XGBRegressor

from shardfit import GBTClassifier, GBTRegressor, RandomForestClassifier

TRAINERS = "shardfit", "lightgbm", "xgboost"


class DataSet(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    test_masks: list[np.ndarray]  # one for each fold
    metric: str


def adult(folder: Path) -> DataSet:
    options = {"header": None, "skipinitialspace": True, "na_values": "?"}
    train = pd.read_csv(folder / "adult/adult.data.gz", **options)
    test = pd.read_csv(folder / "adult/adult.test.gz", skiprows=1, **options)
    X = pd.concat([train, test], ignore_index=True)
    y = X.pop(14).str.startswith(">").to_numpy(int)
    return DataSet(with_categories(X), y, [X.index >= len(train)], "AUC")


def letter(folder: Path) -> DataSet:
    X = pd.read_csv(folder / "letter/letter-recognition.data", header=None)
    y = pd.factorize(X.pop(0), sort=True)[0]
    return DataSet(with_categories(X), y, [X.index >= 16_000], "accuracy")


def housing(folder: Path) -> DataSet:
    X = pd.read_csv(folder / "housing/housing.csv")
    y = X.pop("median_house_value").to_numpy()
    return DataSet(with_categories(X), y, [X.index % 4 == 3], "RMSE")


def higgs(folder: Path) -> DataSet:
    parts = [folder / f"higgs/binary.{part}" for part in ("train", "test")]
    X = pd.concat([pd.read_csv(part, header=None, sep="\t") for part in parts], ignore_index=True)
    y = X.pop(0).to_numpy()
    folds = StratifiedKFold(5, shuffle=True, random_state=0).split(X, y)
    return DataSet(with_categories(X), y, [X.index.isin(test) for _, test in folds], "AUC")


DATA_SETS: dict[str, Callable[[Path], DataSet]] = {
    load.__name__: load for load in (adult, letter, housing, higgs)
}


def with_categories(X: pd.DataFrame) -> pd.DataFrame:
    texts = X.select_dtypes(exclude="number").columns
    return X.astype(dict.fromkeys(texts, "category")).rename(columns=str)


def make_trainer(name: str, is_regression: bool) -> Any:
    """200 rounds at depth 6, rate 0.1 and 255 bins; all else is each library's default."""
    shared = {"learning_rate": 0.1, "max_depth": 6}
    if name == "shardfit":
        return (GBTRegressor if is_regression else GBTClassifier)(rounds=200, **shared)
    shared |= {"n_estimators": 200, "max_bin": 255, "n_jobs": 1, "random_state": 0}
    if name == "lightgbm":
        kind = LGBMRegressor if is_regression else LGBMClassifier
        return kind(num_leaves=63, verbose=-1, **shared)
    kind = XGBRegressor if is_regression else XGBClassifier
    return kind(tree_method="hist", enable_categorical=True, **shared)


def score(trainer: str, data: DataSet) -> float:
    scores = []
    for is_test in data.test_masks:
        model = make_trainer(trainer, data.metric == "RMSE").fit(data.X[~is_test], data.y[~is_test])
        X, y = data.X[is_test], data.y[is_test]
        if data.metric == "AUC":
            scores.append(roc_auc_score(y, model.predict_proba(X)[:, 1]))
        else:
            measure = root_mean_squared_error if data.metric == "RMSE" else accuracy_score
            scores.append(measure(y, model.predict(X)))
    return float(np.mean(scores))


def forest_aucs(data: DataSet) -> tuple[float, float]:
    """Ours, then scikit-learn's, at their defaults. Both get the categories as codes."""
    texts = data.X.select_dtypes("category").columns
    X, (is_test,) = (
        data.X.assign(**{name: data.X[name].cat.codes for name in texts}),
        data.test_masks,
    )
    ours, theirs = (
        roc_auc_score(
            data.y[is_test],
            model.fit(X[~is_test], data.y[~is_test]).predict_proba(X[is_test])[:, 1],
        )
        for model in (RandomForestClassifier(), ensemble.RandomForestClassifier(random_state=0))
    )
    return ours, theirs


def main(folder: Path) -> None:
    print(f"| data | metric | {' | '.join(TRAINERS)} |\n|---|---|---|---|---|")
    for name, load in DATA_SETS.items():
        data = load(folder)
        form = ",.0f" if data.metric == "RMSE" else ".4f"
        cells = [format(score(trainer, data), form) for trainer in TRAINERS]
        print(f"| {name} | {data.metric} | {' | '.join(cells)} |", flush=True)
    print(
        "\nForests on adult, AUC: shardfit {:.4f}, scikit-learn {:.4f}.".format(
            *forest_aucs(adult(folder))
        )
    )


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
