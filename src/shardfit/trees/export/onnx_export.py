"""A forest as ONNX's TreeEnsembleRegressor, in float64 so that long sums keep their precision."""

from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from shardfit.data.settings import Task
from shardfit.errors import InputError
from shardfit.export.onnx_graph import Graph
from shardfit.fields.meta import FieldMeta
from shardfit.trees.export.single_trees import limits_of
from shardfit.trees.forest import Forest
from shardfit.trees.links import Link
from shardfit.trees.records import FEATURE, LEFT, MISSING_LEFT, SET_SIZE, SET_START

_MODES = np.array(["BRANCH_LEQ", "BRANCH_EQ", "LEAF"], object)
_MAX_BYTES = 2**31  # of a protocol buffer
_NODE_BYTES, _VALUE_BYTES = 40, 20


def export(forest: Forest, fields: FieldMeta) -> bytes:
    n_nodes = np.maximum(forest.nodes[:, SET_SIZE], 1).sum()
    if n_nodes * _NODE_BYTES + forest.values.size // 2 * _VALUE_BYTES > _MAX_BYTES:
        raise InputError(
            f"The model's {len(forest.nodes):,} nodes would pass ONNX's limit of 2 GB. "
            "Limit model.max_depth or model.min_rows, or set `export: []`."
        )
    graph = Graph(fields)
    features = graph.add("Cast", graph.feature_matrix(), to=TensorProto.DOUBLE)
    attributes = _ensemble_attributes(forest, fields)
    margins = graph.add("ai.onnx.ml.TreeEnsembleRegressor", features, **attributes)
    task, link = fields.target.task, forest.link_for(fields.target.task)
    if factor := forest.odds_factor:
        margins = _with_odds_scaled(graph, margins, factor)
    if forest.n_bags == 1:
        return graph.finish(_predictions(graph, margins, link, task))
    shape = graph.constant([-1, forest.n_bags, len(forest.base) // forest.n_bags])
    by_bag = _predictions(graph, graph.add("Reshape", margins, shape), link, task)
    return graph.finish(graph.add("ReduceMean", by_bag, axes=[1], keepdims=0))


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


def _ensemble_attributes(forest: Forest, fields: FieldMeta) -> dict[str, Any]:
    """A split on a set becomes a chain of equality tests that share their true branch."""
    tree_of = np.repeat(np.arange(len(forest.spans)), forest.spans[:, 1])
    root_of = forest.spans[tree_of, 0]
    lengths = np.maximum(forest.nodes[:, SET_SIZE], 1)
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

    leaves, width = origin[is_leaf], forest.values.shape[1]
    outputs = forest.spans[tree_of[leaves], 2, None] + np.arange(width)
    return {
        "nodes_treeids": tree_of[origin],
        "nodes_nodeids": ids,
        "nodes_featureids": nodes[:, FEATURE],
        "nodes_modes": _MODES[is_set + 2 * is_leaf],
        "nodes_truenodeids": first_id[left] * ~is_leaf,
        "nodes_falsenodeids": if_false * ~is_leaf,
        "nodes_missing_value_tracks_true": nodes[:, MISSING_LEFT],
        "target_treeids": np.repeat(tree_of[leaves], width),
        "target_nodeids": np.repeat(ids[is_leaf], width),
        "target_ids": outputs.ravel(),
        "n_targets": len(forest.base),
        "base_values_as_tensor": numpy_helper.from_array(forest.base),
        "nodes_values_as_tensor": numpy_helper.from_array(tested),
        "target_weights_as_tensor": numpy_helper.from_array(forest.values[leaves].ravel()),
    }
