"""A forest as ONNX's TreeEnsembleRegressors, in float64 so that long sums keep their precision."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from shardfit.data.settings import Task
from shardfit.export.limits import require_onnx_room
from shardfit.export.onnx_graph import Graph
from shardfit.fields.meta import Field, FieldMeta
from shardfit.trees.encodings import Encoding
from shardfit.trees.export.single_trees import limits_of
from shardfit.trees.export.sizes import REMEDY, require_room
from shardfit.trees.forest import Forest, starts_of
from shardfit.trees.links import Link
from shardfit.trees.records import FEATURE, LEFT, MISSING_LEFT, SET_SIZE, SET_START

_MODES = np.array([b"BRANCH_LEQ", b"BRANCH_EQ", b"LEAF"], object)
# Sizes are in entries: one for each leaf weight, and two for each node, which takes twice as much.
_ENSEMBLE_ENTRIES = 1 << 19
_ENTRY_BYTES, _LOADED_ENTRY_BYTES = 20, 250


def export(forest: Forest, fields: FieldMeta) -> bytes:
    groups, counts = _groups(forest)
    require_onnx_room(_ENTRY_BYTES * int(counts.sum()), f"{len(forest.nodes):,} nodes", REMEDY)
    require_room("onnx", forest, counts, _ENTRY_BYTES, _LOADED_ENTRY_BYTES)
    graph = Graph(fields)
    margins = _margins(graph, groups, fields)
    task, link = fields.target.task, forest.link_for(fields.target.task)
    if factor := forest.odds_factor:
        margins = _with_odds_scaled(graph, margins, factor)
    predict = _chances_in_full if fields.calibration else _predictions
    if forest.n_bags == 1:
        return graph.finish(predict(graph, margins, link, task))
    shape = graph.constant([-1, forest.n_bags, len(forest.base) // forest.n_bags])
    by_bag = predict(graph, graph.add("Reshape", margins, shape), link, task)
    return graph.finish(graph.add("ReduceMean", by_bag, axes=[1], keepdims=0))


def _groups(forest: Forest) -> tuple[list[Forest], NDArray[np.int64]]:
    """Runs of trees that are small enough to write and to prove at once, and their entries."""
    if not len(forest.spans):
        return [forest], np.zeros(1, np.int64)
    trees = (forest.trees(at, at + 1) for at in range(len(forest.spans)))
    counts = np.array([2 * _chain_lengths(x).sum() + _kept_weights(x).sum() for x in trees])
    starts = np.unique(starts_of(counts) // _ENSEMBLE_ENTRIES, return_index=True)[1]
    groups = [forest.trees(*ends) for ends in pairwise([*starts, len(counts)])]
    return groups, np.add.reduceat(counts, starts)


def _margins(graph: Graph, groups: list[Forest], fields: FieldMeta) -> str:
    """Several ensembles add to one running total, which is what `OnnxReader` hands on."""
    inputs = graph.inputs()
    inputs += [_encoded(graph, own, inputs, fields) for own in groups[0].encodings]
    features = graph.add("Cast", graph.add("Concat", *inputs, axis=1), to=TensorProto.DOUBLE)

    def ensemble(group: Forest, base: NDArray[np.float64]) -> str:
        attributes = _ensemble_attributes(replace(group, base=base), fields)
        return graph.add("ai.onnx.ml.TreeEnsembleRegressor", features, **attributes)

    base = groups[0].base
    if len(groups) == 1:
        return ensemble(groups[0], base)
    total = graph.constant(base)  # as an ensemble may have no weight for some output
    for group in groups:
        own = graph.add("Cast", ensemble(group, np.zeros_like(base)), to=TensorProto.DOUBLE)
        total = graph.add("Add", total, own)
    return graph.add("Cast", total, to=TensorProto.FLOAT)


def _encoded(graph: Graph, encoding: Encoding, inputs: list[str], fields: FieldMeta) -> str:
    """As `Encoding.look_up`."""
    keys = graph.constant(np.int64(0))
    for source, size in zip(encoding.sources, encoding.sizes, strict=True):
        bins = _bins(graph, inputs[source], fields.input_fields[source])
        keys = graph.add("Add", graph.add("Mul", keys, graph.constant(np.int64(size))), bins)
    known = encoding.keys
    places = graph.add(
        "ai.onnx.ml.LabelEncoder",
        graph.add("Reshape", keys, graph.constant([-1])),
        keys_int64s=known,
        values_int64s=np.arange(len(known)),
        default_int64=len(known),
    )
    found = graph.add("Gather", graph.constant(encoding.table), places)
    return graph.add("Cast", found, to=TensorProto.FLOAT)


def _bins(graph: Graph, column: str, field: Field) -> str:
    if field.is_categorical:
        return graph.add("Cast", column, to=TensorProto.INT64)
    passed = graph.add("Greater", column, graph.constant(field.edge_array))
    tests = graph.add("Concat", graph.add("Not", graph.add("IsNaN", column)), passed, axis=1)
    counted = graph.add("Cast", tests, to=TensorProto.INT64)
    return graph.add("ReduceSum", counted, graph.constant([1]))


def _with_odds_scaled(graph: Graph, shares: str, factor: float) -> str:
    scaled = graph.add("Mul", shares, graph.constant(np.float32(factor)))
    rest = graph.add("Sub", graph.constant(np.float32(1)), shares)
    return graph.add("Div", scaled, graph.add("Add", rest, scaled))


def _predictions(graph: Graph, margins: str, link: Link, task: Task) -> str:
    """As `shardfit.trees.links.predictions`."""
    if link == "logistic":
        return graph.add(
            "Sigmoid", graph.add("Concat", graph.add("Neg", margins), margins, axis=-1)
        )
    if link == "softmax":
        return graph.add("Softmax", margins, axis=-1)
    if task == "regression":
        return graph.add("Exp", margins) if link == "exp" else margins
    zero, one = graph.constant(np.float32(0)), graph.constant(np.float32(1))
    shares = graph.add("Clip", margins, zero, one)
    if task == "multiclass":
        return shares
    return graph.add("Concat", graph.add("Sub", one, shares), shares, axis=-1)


def _chances_in_full(graph: Graph, margins: str, link: Link, _: Task) -> str:
    """Of two classes, as doubles."""
    margin = graph.as_term(margins)
    chance = margin.sigmoid() if link == "logistic" else margin.clip(0, 1)
    return graph.add("Concat", (1 - chance).value, chance.value, axis=-1)


def _chain_lengths(forest: Forest) -> NDArray[np.int32]:
    return np.maximum(forest.nodes[:, SET_SIZE], 1)


def _kept_weights(forest: Forest) -> NDArray[np.bool_]:
    """(leaves, outputs): those that are not zero, and the zeros that onnxruntime needs.

    It misreads a leaf with no weight, and loses the base of an output for which a row meets none.
    """
    kept = (forest.values != 0)[forest.nodes[:, LEFT] == 0] | forest.base.any()
    kept[:, 0] |= ~kept.any(axis=1)
    return kept


def _ensemble_attributes(forest: Forest, fields: FieldMeta) -> dict[str, Any]:
    """A split on a set becomes a chain of equality tests that share their true branch."""
    tree_of = np.repeat(np.arange(len(forest.spans)), forest.spans[:, 1])
    root_of = forest.spans[tree_of, 0]
    lengths = _chain_lengths(forest)
    chain_starts = np.cumsum(lengths) - lengths
    first_id = chain_starts - chain_starts[root_of]  # ONNX counts from 0 in each tree

    # From here on, arrays have an entry for each link of each chain.
    origin = np.repeat(np.arange(len(lengths)), lengths)
    link = np.arange(len(origin)) - chain_starts[origin]
    nodes, ids = forest.nodes[origin], first_id[origin] + link
    is_leaf, is_set = nodes[:, LEFT] == 0, nodes[:, SET_SIZE] > 0
    left = root_of[origin] + nodes[:, LEFT]
    if_false = np.where(link + 1 < lengths[origin], ids + 1, first_id[left + ~is_leaf])
    tested = limits_of(nodes, fields).astype(np.float64)
    tested[is_set] = forest.sets[(nodes[:, SET_START] + link)[is_set]]
    # onnxruntime merges equality tests whose true branches look alike, and of a leaf it compares
    # only this and the first output. So no two leaves may have the same.
    tested[is_leaf] = ids[is_leaf]

    leaf, output = np.nonzero(_kept_weights(forest))
    leaves = origin[is_leaf][leaf]  # one for each weight
    return {
        "nodes_treeids": tree_of[origin],
        "nodes_nodeids": ids,
        "nodes_featureids": nodes[:, FEATURE],
        "nodes_modes": _MODES[is_set + 2 * is_leaf],
        "nodes_truenodeids": first_id[left] * ~is_leaf,
        "nodes_falsenodeids": if_false * ~is_leaf,
        "nodes_missing_value_tracks_true": nodes[:, MISSING_LEFT],
        "target_treeids": tree_of[leaves],
        "target_nodeids": first_id[leaves],
        "target_ids": forest.spans[tree_of[leaves], 2] + output,
        "n_targets": len(forest.base),
        "base_values_as_tensor": numpy_helper.from_array(forest.base),
        "nodes_values_as_tensor": numpy_helper.from_array(tested),
        "target_weights_as_tensor": numpy_helper.from_array(forest.values[leaves, output]),
    }
