"""Exports of large models: written and proved a piece at a time, or refused."""

import json
from dataclasses import replace
from importlib import import_module

import numpy as np
import onnx
import onnxruntime
import pytest
from export_cases import prove, sparse_model, tree_model
from export_memory import make_table, measure
from helpers import features_and_target, thorough, write_job
from helpers import make_table as small_table

from shardfit import NetClassifier
from shardfit.errors import InputError, ShardfitError
from shardfit.export import limits
from shardfit.job.loading import load_job
from shardfit.steps.pipeline import Pipeline
from shardfit.trees.export import onnx_export, pmml_export
from shardfit.trees.export.single_trees import count_nodes
from shardfit.trees.records import LEFT

FORMATS = ["onnx", "pmml", "xgboost"]


def export(model, format_name="onnx"):
    writer = import_module(f"shardfit.trees.export.{format_name}_export")
    return writer.export(model._learned, model._fields)


def ensembles(document):
    nodes = [x for x in document.graph.node if x.op_type == "TreeEnsembleRegressor"]
    return [{x.name: x for x in node.attribute} for node in nodes]


@pytest.fixture
def an_ensemble_a_tree(monkeypatch):
    monkeypatch.setattr(onnx_export, "_ENSEMBLE_ENTRIES", 1)


@pytest.mark.parametrize(
    "case", ["multiclass", "multiclass bags", "multiclass forest", "poisson", "regression forest"]
)
def test_a_file_of_several_ensembles_loads_whole_and_scores_as_the_model(an_ensemble_a_tree, case):
    model, X = tree_model(case)
    exported = export(model)
    onnx.checker.check_model(exported, full_check=True)
    assert len(ensembles(onnx.load_from_string(exported))) == len(model._learned.spans)
    feed = {name: X[[name]].to_numpy(np.float32) for name in X if name != "city"}
    feed["city"] = X[["city"]].astype(object).fillna("").to_numpy()
    (found,) = onnxruntime.InferenceSession(exported).run(None, feed)
    np.testing.assert_allclose(found, model.score(X).select_dtypes("number"), rtol=0, atol=1e-5)
    assert prove("onnx", exported, model, X)["largest_difference"] < 1e-5


def test_sparse_rows_are_proved_through_several_ensembles(an_ensemble_a_tree):
    model, X = sparse_model()
    assert prove("onnx", export(model), model, X)["largest_difference"] < 1e-6


@pytest.mark.parametrize("at", [0, 1, 2])
def test_the_check_catches_a_wrong_ensemble_wherever_it_lies(an_ensemble_a_tree, at):
    model, X = tree_model("binary forest")
    wrong = onnx.load_from_string(export(model))
    weights = ensembles(wrong)[at]["target_weights_as_tensor"].t
    weights.raw_data = (onnx.numpy_helper.to_array(weights) * 0.999).tobytes()
    with pytest.raises(ShardfitError, match=r"differs from the model by 0\.000333"):
        prove("onnx", wrong.SerializeToString(), model, X)


def test_the_check_catches_a_wrong_sum_of_the_ensembles(an_ensemble_a_tree):
    model, X = tree_model("binary forest")
    wrong = onnx.load_from_string(export(model))
    [node for node in wrong.graph.node if node.op_type == "Add"][1].op_type = "Max"
    with pytest.raises(ShardfitError, match=r"differs from the model by 0\.333"):
        prove("onnx", wrong.SerializeToString(), model, X)


def test_a_leaf_keeps_only_its_weights_that_are_not_zero():
    model, _ = tree_model("multiclass forest")
    leaves = model._learned.values[model._learned.nodes[:, LEFT] == 0]
    (only,) = ensembles(onnx.load_from_string(export(model)))
    weights = onnx.numpy_helper.to_array(only["target_weights_as_tensor"].t)
    assert len(weights) < leaves.size / 2
    np.testing.assert_array_equal(weights, leaves[leaves != 0])


@pytest.mark.parametrize("case", ["binary forest", "multiclass forest", "vector leaves"])
def test_a_leaf_of_zeros_alone_adds_nothing(case):
    model, X = tree_model(case)
    values = model._learned.values.copy()
    values[::2] = 0
    values[:, 2:] = 0  # so that a class has its base alone
    model = replace(model, _learned=replace(model._learned, values=values))
    assert prove("onnx", export(model), model, X)["largest_difference"] < 1e-6


def test_the_nodes_that_are_counted_beforehand_are_those_written():
    model, _ = tree_model("multiclass forest")
    counts = count_nodes(model._learned).ravel().tolist()
    trees = json.loads(export(model, "xgboost"))["learner"]["gradient_booster"]["model"]["trees"]
    assert [len(tree["parents"]) for tree in trees] == counts
    assert export(model, "pmml").count(b"<Node") == sum(counts) + 3  # and each class's base


@pytest.mark.parametrize("format_name", FORMATS)
def test_one_tree_too_large_to_prove_is_refused_before_it_is_written(format_name):
    model, _ = tree_model("regression forest")
    n_nodes = 2**22 - 1
    nodes = np.zeros((n_nodes, 6), np.int32)
    nodes[: n_nodes // 2, LEFT] = np.arange(1, n_nodes, 2)
    huge = replace(
        model._learned,
        spans=np.array([[0, n_nodes, 0]], np.int32),
        nodes=nodes,
        values=np.arange(n_nodes, dtype=float)[:, None],
        statistics=np.broadcast_to(1.0, (n_nodes, 3)),
    )
    message = f"4,194,303 nodes would take .* GB of memory as {format_name}.*model.max_depth"
    with pytest.raises(InputError, match=message):
        export(replace(model, _learned=huge), format_name)


def test_the_limits_of_the_formats_are_refused_by_name(monkeypatch):
    model, _ = tree_model("binary forest")
    monkeypatch.setattr(limits, "_MAX_ONNX_BYTES", len(export(model)) // 2)
    monkeypatch.setattr(pmml_export, "_MAX_NODES", 100)
    with pytest.raises(InputError, match=r"nodes would pass ONNX's limit.*leave 'onnx' out"):
        export(model)
    with pytest.raises(InputError, match=r"too many for PMML, which takes 100\..*leave 'pmml' out"):
        export(model, "pmml")


@pytest.mark.parametrize("format_name", ["onnx", "pmml"])
def test_a_net_is_refused_where_the_machine_has_no_room(monkeypatch, format_name):
    net = NetClassifier(hidden=[4], epochs=1).fit(*features_and_target("binary"))
    n_weights = sum(x.weights.size + x.biases.size for x in net._learned.nets[0].layers)
    monkeypatch.setattr(limits, "machine_memory", lambda: 16 * n_weights)
    with pytest.raises(InputError, match=f"{n_weights} weights .* this machine has room for"):
        import_module(f"shardfit.nets.{format_name}_export").export(net._learned, net._fields)


def test_a_refused_export_publishes_nothing_and_keeps_the_training(
    tmp_path, monkeypatch, quick_fits
):
    job_file = write_job(tmp_path, small_table())
    monkeypatch.setattr(limits, "machine_memory", lambda: 1)
    with pytest.raises(InputError, match=r"`export: \[\]` writes none"):
        Pipeline().run(load_job(job_file))
    assert not list(tmp_path.rglob("published.json"))
    result = Pipeline().run(load_job(job_file, ["export=[]"]))
    assert [x["name"] for x in result["steps"] if x["cached"]][:3] == ["prepare", "bin", "train"]


@thorough
@pytest.mark.parametrize(
    ("table", "trees", "formats"), [("regression", 12, FORMATS), ("classes", 25, ["onnx"])]
)
def test_a_run_with_exports_peaks_under_twice_one_without(table, trees, formats):
    rows, model = make_table(table), {"algorithm": "rf", "trees": trees}
    (without, _), (peak, size) = measure(rows, model, []), measure(rows, model, formats)
    assert size > 5_000_000  # so it was not refused
    assert peak < 2 * without
