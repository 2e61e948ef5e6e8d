"""PMML exports, validated against the schema and scored by JPMML from raw rows."""

import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pmml_evaluators
import pytest
from export_cases import (
    MISSING,
    ODD_CATEGORIES,
    ODD_NAMES,
    TREES,
    TREES_BEYOND_XGBOOST,
    as_model,
    assert_scores,
    hard_matrix,
    hard_rows,
    prove,
    sparse_model,
    stored_model,
    tree_model,
)
from helpers import THOROUGH, make_table, run_steps, write_job

from shardfit import GBTRegressor
from shardfit.errors import ShardfitError
from shardfit.export.pmml_elements import xml_text
from shardfit.fields.meta import FieldMeta
from shardfit.fields.transforms import transformed_names
from shardfit.model import Model
from shardfit.nets import pmml_export as net_export
from shardfit.nets.ensemble import Ensemble
from shardfit.nets.net import Layer, Net
from shardfit.trees.export import pmml_export as tree_export

EVALUATORS = ["jpmml", "pmml4s"] if THOROUGH else ["jpmml"]


@pytest.fixture(scope="module", params=EVALUATORS)
def evaluate(request):
    if not shutil.which("java"):
        pytest.skip("there is no Java to run a PMML evaluator")
    if request.param == "pmml4s":
        pytest.importorskip("pypmml", reason="PMML4S needs `pip install pypmml`")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:

        def run(document, rows):
            if isinstance(rows, pd.DataFrame):
                rows = rows.rename(columns=xml_text).to_dict("records")
                rows = [{name: x for name, x in row.items() if x == x} for row in rows]
            evaluator = getattr(pmml_evaluators, request.param)
            return pd.DataFrame(pool.submit(evaluator, document, rows).result(timeout=300))

        run.is_jpmml = request.param == "jpmml"
        yield run


def export(model):
    module = net_export if model._algorithm == "nn" else tree_export
    return module.export(model._learned, model._fields)


def assert_exported(evaluate, model, X, scale=1.0):
    document, rows = export(model), hard_rows(model, X)
    if model._algorithm == "nn" and not evaluate.is_jpmml:  # the docs ask this of PMML4S's users
        numbers = list(rows.select_dtypes(float))
        rows[numbers] = rows[numbers].astype(np.float32).astype(float)
    found, expected = evaluate(document, rows), model.score(rows)
    names = [xml_text(name) + "_2" * (name in rows) for name in expected.select_dtypes("number")]
    assert_scores(found[names], model, rows, scale)
    if "label" in expected:
        is_clear = np.diff(np.sort(found[names])[:, -2:]).ravel() > 1e-9
        assert (found.label == expected.label.map(xml_text))[is_clear].all()
    prove("pmml", document, model, X)


@pytest.mark.parametrize("case", TREES | TREES_BEYOND_XGBOOST)
def test_trees_score_raw_rows_as_the_model_does(evaluate, case):
    assert_exported(evaluate, *tree_model(case))


@pytest.mark.parametrize("name", ["gbt-format-1", "nn-format-1"])
def test_models_of_earlier_releases(evaluate, name):
    assert_exported(evaluate, *stored_model(name))


def test_a_net_with_two_targets_of_unlike_sizes(evaluate):
    model, X = stored_model("nn-targets-format-1")
    targets = [field.statistics for field in model._fields.fields if field.role == "target"]
    assert_exported(evaluate, model, X, np.array([max(-x["min"], x["max"]) for x in targets]))


@pytest.mark.parametrize("case", ["binary", "multiclass"])
def test_odd_names_categories_and_labels_stay_text(evaluate, case):
    assert_exported(evaluate, *tree_model(case, odd=True))


def test_cells_may_be_the_texts_of_a_file(evaluate):
    model, X = tree_model("binary")
    texts = X[:60].map(str).mask(X[:60].isna(), "")
    texts.loc[:20, "amount"] = np.resize(["-999.0", "NA", "gone", "?", "NaN", "1e1", ""], 21)
    texts.loc[10:30, "active"] = np.resize(["TRUE", "false", "1", "0", "", "null"], 21)
    assert_scores(evaluate(export(model), texts).score, model, texts)


def test_sparse_rows_need_only_their_entries(evaluate):
    model, X = sparse_model()
    document, matrix = export(model), hard_matrix(model, X)
    if not evaluate.is_jpmml:  # PMML4S cannot tell NaN from an absent entry, as the docs say
        matrix.data[np.isnan(matrix.data)] = -999
    names = [f"{model._fields.vector.prefix}{index}" for index in matrix.indices]
    entries = list(zip(names, matrix.data.tolist(), strict=True))
    rows = [dict(entries[start:stop]) for start, stop in pairwise(matrix.indptr)]
    assert_scores(evaluate(document, rows).score, model, matrix)
    prove("pmml", document, model, X)


def test_whole_numbers_that_float32_rounds(evaluate):
    X = pd.DataFrame({"x": np.repeat(2.0**24 + np.arange(-1, 9), 30)})
    model = as_model(GBTRegressor(rounds=1, learning_rate=1).fit(X, X.x - 2**24), X.x)
    assert_scores(evaluate(export(model), X[::30]).score, model, X[::30])


def test_a_model_with_no_tree(evaluate):
    model, X = tree_model("multiclass")
    assert_exported(evaluate, replace(model, _learned=model._learned.first_rounds(0)), X)


def untrained_nets(folder, table, hidden, output, combine, target="y", **fields):
    data = {"target": target, "missing": MISSING[1:]}
    job = write_job(folder, table, data, fields={"special": [-999, 0.7], **fields})
    job.write_text(job.read_text().replace('"gbt", "rounds": 10', '"nn"'))
    meta = FieldMeta.from_json(run_steps(job).folder.read("fields.json"))
    n_outputs = len(meta.target.each) if meta.target.task == "binary" else meta.target.n_scores
    sizes = len(transformed_names(meta.features)), *[4] * len(hidden), n_outputs
    random = np.random.default_rng(0)

    def layer(activation, n_inputs, n_units):
        return Layer(
            random.normal(size=(n_units, n_inputs)), random.normal(size=n_units), activation
        )

    nets = [Net(tuple(map(layer, [*hidden, output], sizes, sizes[1:]))) for _ in range(4)]
    return Model("nn", meta, Ensemble.of(nets, combine, meta.features))


BUILT_IN = ["sin", "relu", "tanh", "linear", "sigmoid"]


@pytest.mark.parametrize(
    ("task", "hidden", "output", "combine", "fields"),
    [
        ("binary", [], "sigmoid", "median", {"transform": "woe"}),
        ("multiclass", BUILT_IN, "softmax", "min", {"transform": "onehot"}),
        ("multiclass", ["tanh"], "sigmoid", "max", {"transform": "none"}),
        ("binary", ["ptanh", "relu"], "sigmoid", "mean", {"transform": "woe_zscore"}),
        ("regression", [*BUILT_IN, "leaky_relu", "swish", "log"], "linear", "mean", {"cutoff": 2}),
        ("binary", ["relu"], "sigmoid", "mean", {"target": ["y", "old"], "transform": "rate"}),
    ],
)
def test_every_transform_activation_and_combination(
    evaluate, tmp_path, task, hidden, output, combine, fields
):
    table = make_table(task).assign(constant=3.5, old=lambda rows: rows.age > 60)
    table = table.assign(city=table.city.replace(ODD_CATEGORIES), far=1e6 + table.amount)
    table = table.rename(columns={"amount": ODD_NAMES[0], "city": ODD_NAMES[3]})
    table.loc[::7, "age"], table.loc[:2, ODD_NAMES[3]] = -999, "rare"
    assert_exported(
        evaluate, untrained_nets(tmp_path, table, hidden, output, combine, **fields), table
    )


@pytest.mark.parametrize(
    ("right", "wrong", "culprit"),
    [
        (b'<Value value="-999', b'<Value value="-998', "is -999.0"),
        (b"<category>NA<", b"<category>N/A<", "'city' is 'NA'"),
        (b'dataType="integer" defaultValue="0"', b'dataType="integer" defaultValue="1"', "'city'"),
    ],
)
def test_the_runs_own_check_catches_a_wrong_document(right, wrong, culprit):
    model, X = tree_model("binary")
    with pytest.raises(ShardfitError, match=f"The pmml export differs .*{culprit}"):
        prove("pmml", export(model).replace(right, wrong), model, X)
