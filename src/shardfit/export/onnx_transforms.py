"""The features' transforms as ONNX nodes."""

import numpy as np
from onnx import TensorProto

from shardfit.export.onnx_graph import Graph
from shardfit.export.raw_values import coarse_bins
from shardfit.fields.coarse import CategoryBins, CoarseBins, NumberBins
from shardfit.fields.meta import Field, FieldMeta
from shardfit.fields.transform import Transform
from shardfit.fields.transforms import parts_of


def transformed_matrix(graph: Graph, fields: FieldMeta) -> str:
    """(rows, width) floats: what `transformed` gives."""
    columns = [_transformed(graph, field, fields) for field in fields.features]
    return graph.add("Concat", *columns, axis=1)


def _transformed(graph: Graph, field: Field, fields: FieldMeta) -> str:
    transform, bins = parts_of(field)
    if transform.kind != "onehot" and transform.values is None:
        assert isinstance(bins, NumberBins)
        return _scaled(graph, field, transform, bins.special)
    found = _bins(graph, field, bins, fields)
    if transform.kind == "onehot":
        is_own = graph.add("Equal", found, graph.constant(np.arange(len(bins))))
        return graph.add("Cast", is_own, to=TensorProto.FLOAT)
    return graph.add("Gather", graph.constant(np.array(transform.values, np.float32)), found)


def _bins(graph: Graph, field: Field, bins: CoarseBins, fields: FieldMeta) -> str:
    """(rows, 1) bin numbers."""
    if isinstance(bins, CategoryBins):
        by_text = coarse_bins(bins, field, fields)
        return graph.add(
            "ai.onnx.ml.LabelEncoder",
            field.name,
            keys_strings=list(by_text),
            values_int64s=list(by_text.values()),
            default_int64=len(bins.groups),
        )
    # Every number reaches minus infinity, which keeps the list of edges from being empty.
    edges = graph.constant(np.array([-np.inf, *bins.edges], np.float32))
    values = graph.number(field)
    reached = graph.add("Cast", graph.add("GreaterOrEqual", values, edges), to=TensorProto.INT64)
    found = graph.add("ReduceSum", reached, graph.constant([1]))
    found = graph.add("Sub", found, graph.constant(1))
    for number, value in enumerate(bins.special, bins.n_ranges):
        found = graph.add("Where", graph.is_code(field, value), graph.constant(number), found)
    return graph.add("Where", graph.add("IsNaN", values), graph.constant(len(bins) - 1), found)


def _scaled(graph: Graph, field: Field, transform: Transform, special: list[float]) -> str:
    name = graph.number(field)
    is_unknown = graph.add("IsNaN", name)
    for value in [*special, *([-np.inf, np.inf] if transform.kind == "none" else [])]:
        is_unknown = graph.add("Or", is_unknown, graph.is_code(field, value))
    if transform.kind == "none":
        return graph.add("Where", is_unknown, graph.constant(np.float32(transform.mean)), name)
    # In float64, since the mean may dwarf the spread.
    values = graph.add("Cast", name, to=TensorProto.DOUBLE)
    values = graph.add("Sub", values, graph.constant(np.float64(transform.mean)))
    values = graph.add("Div", values, graph.constant(np.float64(transform.std or 1)))
    limit = np.float64(transform.cutoff if transform.std else 0)
    values = graph.add("Clip", values, graph.constant(-limit), graph.constant(limit))
    values = graph.add("Cast", values, to=TensorProto.FLOAT)
    return graph.add("Where", is_unknown, graph.constant(np.float32(0)), values)
