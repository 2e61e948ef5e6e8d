"""XGBoost exports, scored and explained by XGBoost from rows encoded as the docs say."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xgboost
from export_cases import (
    ODD_CATEGORIES,
    ODD_NAMES,
    STORED,
    TREES,
    as_model,
    assert_scores,
    documented,
    hard_matrix,
    hard_rows,
    prove,
    sparse_model,
    stored_model,
    tree_model,
)
from scipy.sparse import csr_array

from shardfit import GBTRegressor
from shardfit.data.frames import frame_batch
from shardfit.errors import ShardfitError
from shardfit.trees.explain.contributions import contributions
from shardfit.trees.export.xgboost_export import export


def booster_of(model):
    return xgboost.Booster(
        {"nthread": 1}, model_file=bytearray(export(model._learned, model._fields))
    )


def shares_of_columns(encoding):
    """(inputs + 1, raw columns + 1): where the docs say that each contribution goes."""
    names = list(dict.fromkeys(rule["name"] for rule in encoding["columns"]))
    own = np.eye(len(names) + 1)
    shares = [own[names.index(rule["name"])] for rule in encoding["columns"]]
    for table in encoding.get("tables", []):
        of_table = np.mean([shares[source["column"]] for source in table["sources"]], axis=0)
        shares += [of_table] * len(table["other"])
    return np.array([*shares, own[-1]])


def assert_contributions(booster, matrix, model, columns):
    expected = contributions(model._learned, model._fields, columns)
    found = booster.predict(matrix, pred_contribs=True).reshape(*expected.shape[:2], -1)
    if vector := model._fields.vector:
        found = found[..., [*vector.indices, -1]]
    else:
        found = found @ shares_of_columns(json.loads(booster.attr("encoding")))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


def assert_exported(model, X):
    booster, rows, fields = booster_of(model), hard_rows(model, X), model._fields
    matrix = documented("encode")(booster, rows)
    assert_scores(booster.predict(matrix), model, rows)
    assert_contributions(booster, matrix, model, fields.columns_of(frame_batch(rows, list(rows))))
    prove("xgboost", export(model._learned, fields), model, X)


@pytest.mark.parametrize("case", TREES)
def test_scores_and_contributions_are_the_models(case):
    assert_exported(*tree_model(case))


@pytest.mark.parametrize("name", ["gbt-format-1", "rf-format-2"])
def test_models_of_earlier_releases(name):
    assert_exported(*stored_model(name))


def test_a_model_with_no_tree():
    model, X = tree_model("multiclass")
    assert_exported(replace(model, _learned=model._learned.first_rounds(0)), X)


def test_odd_names_and_categories_stay_text():
    model, X = tree_model("multiclass", odd=True)
    assert_exported(model, X)
    saved_again = xgboost.Booster(model_file=booster_of(model).save_raw("ubj"))
    columns = json.loads(saved_again.attr("encoding"))["columns"]
    assert [column["name"] for column in columns] == ODD_NAMES
    assert set(ODD_CATEGORIES.values()) < set(columns[3]["codes"])


def test_a_stored_export_is_still_encoded_as_the_docs_say():
    model, X = stored_model("gbt-format-1")
    booster = xgboost.Booster(model_file=STORED / "encoding-format-1.xgboost.json")
    rows = hard_rows(model, X)
    assert booster.feature_names == model._fields.feature_names
    assert_scores(booster.predict(documented("encode")(booster, rows)), model, rows)


def test_splits_on_being_missing_alone():
    X = pd.DataFrame({"x": [1.0, 2.0, None, 1.0] * 50, "c": ["a", "b", "a", None] * 50})
    y = X.x.isna() + 2.0 * X.c.isna()
    assert_exported(as_model(GBTRegressor(rounds=5).fit(X, y), y), X)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_sparse_rows():
    model, X = sparse_model()
    booster, rows = booster_of(model), hard_matrix(model, X)
    matrix = documented("encode_sparse")(booster, rows)
    assert_scores(booster.predict(matrix), model, rows)
    rows.data[rows.data == -999] = np.nan
    assert_contributions(booster, matrix, model, [rows])
    assert_scores(booster.inplace_predict(X), model, csr_array(X))  # dense rows need no encoding
    prove("xgboost", export(model._learned, model._fields), model, X)


def test_the_runs_own_check_catches_a_threshold_that_is_one_float_off():
    model, X = tree_model("binary")
    wrong = json.loads(export(model._learned, model._fields))
    tree = wrong["learner"]["gradient_booster"]["model"]["trees"][0]
    at = tree["split_indices"].index(0)
    tree["split_conditions"][at] = edge = np.nextafter(
        np.float32(tree["split_conditions"][at]), 0
    ).item()
    with pytest.raises(ShardfitError, match=f"The xgboost export differs .*'amount' is {edge}"):
        prove("xgboost", json.dumps(wrong).encode(), model, X)
