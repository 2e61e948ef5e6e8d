"""A forest as ONNX's TreeEnsembleRegressor, in float64 so that long sums keep their precision."""

from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from shardfit.export.onnx_graph import Graph
from shardfit.fields.meta import FieldMeta
from shardfit.trees.forest import Forest
from shardfit.trees.records import FEATURE, LEFT, MISSING_LEFT, SET_SIZE, SET_START, THRESHOLD


def export(forest: Forest, fields: FieldMeta) -> bytes:
    graph = Graph(fields)
    features = graph.add("Cast", graph.feature_matrix(), to=TensorProto.DOUBLE)
    attributes = _ensemble_attributes(forest, fields)
    return graph.finish(graph.add("ai.onnx.ml.TreeEnsembleRegressor", features, **attributes))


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
    tested = _thresholds(nodes, fields)
    tested[is_set] = forest.sets[(nodes[:, SET_START] + link)[is_set]]

    leaves, width = origin[is_leaf], forest.values.shape[1]
    outputs = forest.spans[tree_of[leaves], 2, None] + np.arange(width)
    lists = {
        "nodes_treeids": tree_of[origin],
        "nodes_nodeids": ids,
        "nodes_featureids": nodes[:, FEATURE],
        "nodes_modes": np.select([is_leaf, is_set], ["LEAF", "BRANCH_EQ"], "BRANCH_LEQ"),
        "nodes_truenodeids": first_id[left] * ~is_leaf,
        "nodes_falsenodeids": if_false * ~is_leaf,
        "nodes_missing_value_tracks_true": nodes[:, MISSING_LEFT],
        "target_treeids": np.repeat(tree_of[leaves], width),
        "target_nodeids": np.repeat(ids[is_leaf], width),
        "target_ids": outputs.ravel(),
    }
    return {name: values.tolist() for name, values in lists.items()} | {
        "n_targets": len(forest.base),
        "base_values_as_tensor": numpy_helper.from_array(forest.base),
        "nodes_values_as_tensor": numpy_helper.from_array(tested),
        "target_weights_as_tensor": numpy_helper.from_array(forest.values[leaves].ravel()),
    }


def _thresholds(nodes: Any, fields: FieldMeta) -> Any:
    """The largest value that goes left: the upper edge of the threshold's bin."""
    upper_edges = [np.concatenate([[0], field.edge_array, [np.inf]]) for field in fields.features]
    starts = np.cumsum([0, *map(len, upper_edges)])
    return np.concatenate(upper_edges)[starts[nodes[:, FEATURE]] + nodes[:, THRESHOLD]]
