"""Models to export, and raw rows that are hard on them."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from helpers import features_and_target
from scipy.sparse import csr_array

import shardfit
from shardfit import GBTClassifier, GBTRegressor, RandomForestClassifier, RandomForestRegressor
from shardfit.data.labelled import Rows
from shardfit.data.vectors import vector_array
from shardfit.export.parity import check_parity
from shardfit.fields.meta import Field
from shardfit.model import Model

STORED = Path(__file__).parents[1] / "stored"
MISSING = ["-999", "gone"]
ODD_NAMES = ['=1+1 <b a="x">&amp;', "score", "it's\t[a]\r\n", "ctrl\x01%01\x1fx", "größe ]]> 東京"]
ODD_CATEGORIES = {
    "a": '=cmd|" <x>&amp;',
    "b": "back\\slash\\",
    "e": " 東京\r\n",
    "i": "bell\x07",
    "j": "bell%07",
    "k": "]]>\ufffe",
}

ENCODED = {"target_statistics": True, "crosses": 3, "date_parts": True}
TREES = {
    "binary": ("binary", GBTClassifier(rounds=30)),
    "multiclass": ("multiclass", GBTClassifier(rounds=5)),
    "vector leaves": ("multiclass", GBTClassifier(rounds=5, multiclass="vector")),
    "regression bags": ("regression", GBTRegressor(rounds=5, bags=2)),
    "quantile": ("regression", GBTRegressor(rounds=5, loss="quantile", quantile=0.8)),
    "poisson": ("regression", GBTRegressor(rounds=5, loss="poisson")),
    "encoded": ("binary", GBTClassifier(rounds=20, **ENCODED)),
    "encoded multiclass": ("multiclass", GBTClassifier(rounds=5, **ENCODED)),
    "encoded bags": ("regression", GBTRegressor(rounds=5, bags=2, **ENCODED)),
    "binary forest": ("binary", RandomForestClassifier(trees=3)),
    "multiclass forest": ("multiclass", RandomForestClassifier(trees=3)),
    "regression forest": ("regression", RandomForestRegressor(trees=2)),
}
TREES_BEYOND_XGBOOST = {
    "binary bags": ("binary", GBTClassifier(rounds=5, bags=2)),
    "multiclass bags": ("multiclass", GBTClassifier(rounds=3, bags=2)),
    "clipped": ("binary", GBTClassifier(rounds=30, loss="squared")),
}


@cache
def tree_model(case, odd=False):
    """A model with missing codes, and its training rows."""
    task, estimator = (TREES | TREES_BEYOND_XGBOOST)[case]
    X, y = features_and_target(task)
    if case.startswith("encoded"):
        X = with_cross_and_date(X, y)
    if odd:
        X = X.assign(city=X.city.replace(ODD_CATEGORIES)).set_axis(ODD_NAMES, axis=1)
        y = y.replace({"low": "<low> & \x02", "mid": '="mid"'})
    estimator.fit(X, y.clip(0) if case == "poisson" else y)
    if "day" in X:  # as a number, which is how exports take it
        fields = [
            replace(x, type="number") if x.date_parts else x for x in estimator._fields.fields
        ]
        estimator._fields = replace(estimator._fields, fields=fields)
        X = X.assign(day=(X.day - pd.Timestamp(0)) / pd.Timedelta(days=1))
        assert max(len(x.sources) for x in estimator._learned.encodings) > 1
    return as_model(estimator, y), X


def with_cross_and_date(X, y):
    """The target shows in a cross of `city` and `floor`, and in each part of `day`."""
    random, is_high = np.random.default_rng(0), y.rank(method="dense", pct=True).to_numpy() > 0.5
    shown = [is_high ^ (random.random(len(y)) < noise) for noise in (0.05, 0.3, 0.3, 0.3, 0.3)]
    floors = (pd.factorize(X.city)[0] + 3 * shown[0] + random.integers(3, size=len(y))) % 6
    days = pd.Series(pd.date_range("1965", "2040", freq="7h"))
    parts = days.dt.day_of_week > 3, days.dt.day > 15, days.dt.month > 6, days.dt.hour > 11
    moments = days.groupby(np.dot([1, 2, 4, 8], parts))
    picked = [random.choice(moments.get_group(x)) for x in np.dot([1, 2, 4, 8], shown[1:])]
    return X[["amount", "city"]].assign(floor=np.where(X.age < 20, np.nan, floors), day=picked)


@cache
def sparse_model():
    """Column 2 tells the class by being missing, and column 0 has no entry."""
    random = np.random.default_rng(0)
    X = random.normal(size=(1001, 6)).round(1) * (random.random((1001, 6)) < 0.4)
    y = X[:, 1] - X[:, 3] + X[:, 5] + random.normal(scale=0.3, size=len(X)) > 0.3
    X[:, 0], X[~y & (random.random(len(X)) < 0.3), 2] = 0, np.nan
    return as_model(GBTClassifier(rounds=20).fit(csr_array(X), y), y), X


def as_model(estimator, y):
    """As a job would store it."""
    fields = replace(estimator._fields, missing=MISSING)
    if fields.target.task == "regression":
        target = Field(fields.target.name, "target", statistics={"min": y.min(), "max": y.max()})
        fields = replace(fields, fields=[*fields.fields, target])
    return Model(estimator._algorithm, fields, estimator._learned)


def hard_rows(model, X, n_rows=400):
    """Half of the cells are on or beside an edge, missing, infinite or unseen."""
    random = np.random.default_rng(0)
    rows = X[model._fields.feature_names].sample(n_rows, replace=True, random_state=0)
    rows = rows.reset_index(drop=True).astype(object)
    for field in model._fields.features:
        if field.is_categorical:
            cases = np.array([None, "unseen", *MISSING, *field.lookup.bins], object)
        elif field.type == "boolean":
            cases = np.array([None, True, False], object)
        else:
            coarse = [*field.coarse.edges, *field.coarse.special] if field.coarse else []
            cases = hard_numbers(np.array(coarse or field.edges, np.float32), random)
        rows.loc[random.permutation(n_rows)[: n_rows // 2], field.name] = np.resize(
            cases, n_rows // 2
        )
    return rows.infer_objects()


def hard_numbers(edges, random):
    """Among them are doubles that float32 rounds to an edge, or just does not."""
    above, below = (np.nextafter(edges, np.float32(end)).astype(float) for end in (np.inf, -np.inf))
    near = [edges, above, below, edges + (above - edges) * 0.4, edges + (above - edges) * 0.6]
    others = [np.nan, np.inf, -np.inf, 0, -0.0, -999, 1e30] * 3
    return np.append(others, random.permutation(np.concatenate(near)))


def hard_matrix(model, X):
    random, X = np.random.default_rng(0), X[:400].copy()
    for feature, index in enumerate(model._fields.vector.indices):
        cases = hard_numbers(model._fields.vector.edges_of(feature), random)
        X[random.permutation(len(X))[:200], index] = np.resize(cases, 200)
    return csr_array(X)


def assert_scores(found, model, rows, scale=1.0):
    """`found` has the columns of `model.score` that are numbers. `scale` may have one for each."""
    expected = model.score(rows).select_dtypes("number").to_numpy()
    assert np.ptp(expected) > 0.1
    found = np.reshape(found, expected.shape)
    np.testing.assert_allclose(found / scale, expected / scale, rtol=0, atol=1e-5)


def prove(format_name, exported, model, X):
    """The run's own check."""
    if model._fields.vector:
        entries = csr_array(X)
        columns = [vector_array(entries.data, entries.indices, entries.indptr)]
    else:
        columns = [
            pa.array(X[f.name], from_pandas=True).cast("string" if f.is_categorical else "double")
            for f in model._fields.features
        ]
    rows = Rows(np.arange(len(X)), pa.table(columns, model._fields.feature_names))
    return check_parity(format_name, exported, model._learned, model._fields, rows)


def stored_model(name):
    rows = pd.read_csv(STORED / "rf-format-2.csv", keep_default_na=False, na_values="")
    return shardfit.load(STORED / name), rows


def documented(function):
    """A function that docs/models.md gives its readers."""
    page = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
    (code,) = (x for x in re.findall(r"```python\n(.*?)```", page, re.S) if f"def {function}(" in x)
    exec(code, names := {})
    return names[function]
