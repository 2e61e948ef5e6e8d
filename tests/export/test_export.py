"""ONNX exports, scored by onnxruntime from raw columns."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import TASKS, features_and_target

from shardfit import GBTClassifier, GBTRegressor, RandomForestClassifier
from shardfit.trees.export.onnx_export import export
from shardfit.trees.forest import Forest


def onnx_scores(model, X):
    session = onnxruntime.InferenceSession(export(model._learned, model._fields))
    assert [tensor.name for tensor in session.get_inputs()] == list(X)
    feed = {
        tensor.name: X[[tensor.name]].astype(object).fillna("").to_numpy()
        if tensor.type == "tensor(string)"
        else X[[tensor.name]].to_numpy(np.float32)
        for tensor in session.get_inputs()
    }
    (scores,) = session.run(None, feed)
    return scores


def assert_parity(model, X, scale=1.0):
    expected = model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)[:, None]
    np.testing.assert_allclose(onnx_scores(model, X), expected, atol=1e-5 * scale, rtol=0)


@pytest.mark.parametrize("task", TASKS)
def test_raw_rows_thresholds_and_unseen_categories_score_as_in_the_model(task):
    X, y = features_and_target(task)
    model = (GBTRegressor if task == "regression" else GBTClassifier)(rounds=60).fit(X, y)
    probes = [X, X.assign(city="unseen"), X.assign(amount=np.nan, age=np.inf, gappy=-np.inf)]
    for field in model._fields.features:
        edges = field.edge_array
        for values in (edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)):
            if len(values):
                probes.append(X.assign(**{field.name: np.resize(values, len(X))}))
    for rows in probes:
        assert_parity(model, rows, y.abs().max() if task == "regression" else 1)


def test_neighbours_in_float32_are_told_apart_and_equals_are_not():
    X = pd.DataFrame({"x": np.repeat([16777215.0, 16777216.0, 16777217.0, 16777218.0], 30)})
    y = np.repeat([0.0, 1.0, 3.0, 5.0], 30)
    model = GBTRegressor(rounds=1, learning_rate=1, l2=0).fit(X, y)
    for scores in (model.predict(X), onnx_scores(model, X)[:, 0]):
        np.testing.assert_allclose(scores[::30], [0, 2, 2, 5], atol=1e-6)


def test_large_category_sets_in_deep_trees():
    random = np.random.default_rng(0)
    codes = random.integers(600, size=(20_000, 2))
    X = pd.DataFrame(codes.astype(str), columns=["a", "b"]).mask(codes < 30)
    y = random.normal(size=600)[codes].sum(axis=1) > 0
    assert_parity(GBTClassifier(rounds=10, max_depth=10).fit(X, y), X)


def test_any_column_name_and_category_text_is_kept():
    X, y = features_and_target("binary")
    X["city"] = X.city.replace({"a": 'Zürich "<&>"', "e": " 東京\n"})
    X.columns = ["probabilities", "step_1", "größe (€)/m²", "a b", "step_2"]
    assert_parity(GBTClassifier(rounds=10).fit(X, y), X)


def test_other_spellings_of_a_category_score_as_in_the_model():
    X = pd.DataFrame({"code": ["1.0", "02", "TRUE", "x"] * 50})
    model = GBTRegressor(rounds=1, learning_rate=1, l2=0, category_smoothing=0).fit(
        X, [1, 2, 3, 4] * 50
    )
    respelt = pd.DataFrame({"code": ["1", "2.0", "true"]})
    np.testing.assert_allclose(onnx_scores(model, respelt)[:, 0], [1, 2, 3], atol=1e-6)
    assert_parity(model, respelt)


def test_a_model_with_no_split_and_no_category():
    X = pd.DataFrame({"x": [1.0, 2.0, 3.0], "c": pd.array([None] * 3, "string")})
    model = GBTRegressor(rounds=2).fit(X, [1.0, 2.0, 6.0])
    np.testing.assert_allclose(onnx_scores(model, X), [[3.0]] * 3, rtol=1e-6)


@pytest.mark.parametrize(
    ("task", "model"),
    [
        ("binary", RandomForestClassifier(trees=5)),
        ("multiclass", RandomForestClassifier(trees=5)),  # many leaves share their first value
        ("multiclass", GBTClassifier(rounds=5, multiclass="vector", bags=2)),
        ("binary", GBTClassifier(rounds=5, bags=2)),
        ("regression", GBTRegressor(rounds=5, loss="poisson")),
    ],
)
def test_forests_bags_and_links_are_exported_and_stored(task, model):
    X, y = features_and_target(task)
    model.fit(X, y.clip(0) if task == "regression" else y)
    fitted = model._predict(X)
    model._learned = Forest.from_bytes(model._learned.to_bytes())
    np.testing.assert_array_equal(model._predict(X), fitted)
    assert_parity(model, features_and_target(task, seed=1)[0])
