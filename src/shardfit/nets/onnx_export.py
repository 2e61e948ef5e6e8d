"""The bags' nets as one ONNX graph, in float64 as they are scored here."""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from shardfit.data.settings import Task
from shardfit.export.onnx_graph import Graph
from shardfit.export.onnx_transforms import transformed_matrix
from shardfit.fields.meta import FieldMeta
from shardfit.nets.checks import count_weights
from shardfit.nets.ensemble import TINY, Ensemble
from shardfit.nets.export_sizes import require_room
from shardfit.nets.net import LEAK, PENALTY, Net


def export(ensemble: Ensemble, fields: FieldMeta) -> bytes:
    require_room("onnx", sum(count_weights(net.sizes) for net in ensemble.nets))
    graph, task = Graph(fields), fields.target.task
    inputs = graph.add("Cast", transformed_matrix(graph, fields), to=TensorProto.DOUBLE)
    outputs = [_outputs(graph, net, inputs) for net in ensemble.nets]
    bag_axis = graph.constant([1])
    by_bag = graph.add("Concat", *(graph.add("Unsqueeze", x, bag_axis) for x in outputs), axis=1)
    is_one_chance = task == "binary" and ensemble.n_outputs == 1

    combined, each = (
        _as_scores(graph, x, task, is_one_chance)
        for x in (_combined(graph, by_bag, ensemble), by_bag)
    )
    return graph.finish(
        combined,
        n_scores=2 if is_one_chance else ensemble.n_outputs,
        by_bag=graph.add("Cast", each, to=TensorProto.FLOAT) if len(ensemble.nets) > 1 else None,
    )


def _outputs(graph: Graph, net: Net, values: str) -> str:
    for layer in net.layers:
        products = graph.add("MatMul", values, graph.constant(layer.weights.T))
        sums = graph.add("Add", products, graph.constant(layer.biases))
        values = _activated(graph, layer.activation, sums)
    return values


def _activated(graph: Graph, name: str, x: str) -> str:
    add, number = graph.add, graph.constant

    def leaky(values: str, factor: float) -> str:  # onnxruntime's LeakyRelu lacks float64
        return add("Max", values, add("Mul", values, number(factor)))

    nodes: dict[str, Callable[[], str]] = {
        "relu": lambda: add("Relu", x),
        "leaky_relu": lambda: leaky(x, LEAK),
        "swish": lambda: add("Mul", x, _activated(graph, "sigmoid", x)),
        "tanh": lambda: add("Tanh", x),
        "ptanh": lambda: leaky(add("Tanh", x), PENALTY),
        # Its Sigmoid rounds a small chance to 0, and multiclass scores are ratios of those.
        "sigmoid": lambda: add("Reciprocal", add("Add", add("Exp", add("Neg", x)), number(1.0))),
        "log": lambda: add(
            "Mul", add("Sign", x), add("Log", add("Add", add("Abs", x), number(1.0)))
        ),
        "sin": lambda: add("Sin", x),
        "linear": lambda: x,
        "softmax": lambda: add("Softmax", x, axis=-1),
    }
    return nodes[name]()


def _combined(graph: Graph, by_bag: str, ensemble: Ensemble) -> str:
    if ensemble.combine == "median":  # the largest of the lower half and the middle
        count = graph.constant([len(ensemble.nets) // 2 + 1])
        by_bag = graph.add("TopK", by_bag, count, axis=1, largest=0)
    operator = {"mean": "ReduceMean", "min": "ReduceMin"}.get(ensemble.combine, "ReduceMax")
    return graph.add(operator, by_bag, axes=[1], keepdims=0)


def _as_scores(graph: Graph, outputs: str, task: Task, is_one_chance: bool) -> str:
    if task == "multiclass":
        shares = graph.add("Add", outputs, graph.constant(TINY))
        return graph.add("Div", shares, graph.add("ReduceSum", shares, graph.constant([-1])))
    if is_one_chance:
        against = graph.add("Sub", graph.constant(np.float64(1)), outputs)
        return graph.add("Concat", against, outputs, axis=-1)
    return outputs
