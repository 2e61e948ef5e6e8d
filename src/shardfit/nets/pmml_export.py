"""The bags' nets as PMML: a NeuralNetwork for each bag and target, then their combination."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from shardfit.data.target import Target
from shardfit.export.pmml_document import Document
from shardfit.export.pmml_elements import (
    apply,
    derived_field,
    element,
    mining_schema,
    output_field,
    ref,
    sigmoid,
    xml_text,
)
from shardfit.export.pmml_transforms import transformed_fields
from shardfit.fields.meta import FieldMeta
from shardfit.nets.checks import count_weights
from shardfit.nets.ensemble import TINY, Ensemble
from shardfit.nets.export_sizes import require_room
from shardfit.nets.net import LEAK, PENALTY, Layer, Net
from shardfit.nets.params import Combine

# The activations that a NeuralNetwork has, under its names.
_BUILT_IN = {
    "relu": "rectifier",
    "tanh": "tanh",
    "sigmoid": "logistic",
    "sin": "sine",
    "linear": "identity",
    "softmax": "identity",
}


def export(ensemble: Ensemble, fields: FieldMeta) -> bytes:
    _check_size(ensemble.nets, len(fields.target.each))
    document, target = Document(fields), fields.target
    inputs = transformed_fields(document, fields)
    by_bag = []
    for net in ensemble.nets:
        n_derived, values = _count_derived(net), inputs
        for layer in net.layers[:n_derived]:
            values = _derive_layer(document, layer, values)
        *hidden, last = net.layers[n_derived:]
        scores = []
        for at, (own, name) in enumerate(zip(target.each, document.targets, strict=True)):
            layers = [*hidden, _output_layer(last, own, at)]
            scores += _add_network(document, values, layers, own, name)
        by_bag.append(scores)
    combined = [_combined(own, ensemble.combine) for own in zip(*by_bag, strict=True)]
    is_shared_out = target.task == "multiclass"
    return document.finish([apply("+", x, TINY) if is_shared_out else x for x in combined])


def _check_size(nets: Sequence[Net], n_targets: int) -> None:
    """Each target's network repeats the hidden layers that are not derived."""
    n_weights = sum(count_weights(net.sizes) for net in nets)
    n_derived = sum(count_weights(net.sizes[: _count_derived(net) + 1]) for net in nets)
    n_hidden = sum(count_weights(net.sizes[:-1]) for net in nets)
    require_room("pmml", n_weights + (n_targets - 1) * (n_hidden - n_derived), n_derived)


def _count_derived(net: Net) -> int:
    """The first layers, up to the last whose activation a NeuralNetwork lacks."""
    numbered = enumerate(net.layers[:-1], 1)
    return max((at for at, layer in numbered if layer.activation not in _BUILT_IN), default=0)


def _output_layer(layer: Layer, target: Target, number: int) -> Layer:
    """The units of one of the targets: one for each class, as PMML wants."""
    if target.task == "multiclass":
        return layer
    signs = np.array([-1, 1] if target.classes else [1])
    weights, biases = np.outer(signs, layer.weights[number]), signs * layer.biases[number]
    return replace(layer, weights=weights, biases=biases)


def _add_network(
    document: Document, inputs: Sequence[str], layers: Sequence[Layer], target: Target, name: str
) -> list[str]:
    """Returns references to its scores. Of two classes, only the positive has one."""
    ids = [f"0.{unit}" for unit in range(len(inputs))]
    named = zip(ids, inputs, strict=True)
    entries = (element("NeuralInput", derived_field(ref(x)), id=own) for own, x in named)
    parts = [element("NeuralInputs", *entries)]
    for depth, layer in enumerate(layers, 1):
        sources, ids = ids, [f"{depth}.{unit}" for unit in range(len(layer.biases))]
        parts.append(_neural_layer(layer, sources, ids))

    classes = [xml_text(label) for label in target.classes]
    meanings = [element("NormDiscrete", field=name, value=label) for label in classes]
    exits = (
        element("NeuralOutput", derived_field(meaning), outputNeuron=own)
        for own, meaning in zip(ids, meanings or [ref(name)], strict=True)
    )
    labels: Sequence[str | None] = classes[1:] if target.task == "binary" else classes
    labels = labels or [None]
    results = {document.free_name("output"): label for label in labels}
    feature = "probability" if classes else "predictedValue"
    outputs = (output_field(x, feature, value=results[x], isFinalResult="false") for x in results)
    network = element(
        "NeuralNetwork",
        mining_schema(inputs, name),
        element("Output", *outputs),
        *parts,
        element("NeuralOutputs", *exits),
        functionName="classification" if classes else "regression",
        activationFunction="identity",
    )
    document.add_model(network, list(results))
    return [ref(result) for result in results]


def _neural_layer(layer: Layer, sources: Sequence[str], ids: Sequence[str]) -> str:
    def neuron(own: str, weights: list[float], bias: float) -> str:
        links = (f'<Con from="{x}" weight="{w}"/>' for x, w in zip(sources, weights, strict=True))
        return element("Neuron", *links, id=own, bias=bias)

    return element(
        "NeuralLayer",
        *map(neuron, ids, layer.weights.tolist(), layer.biases.tolist()),
        activationFunction=_BUILT_IN[layer.activation],
        normalizationMethod="softmax" if layer.activation == "softmax" else None,
    )


def _derive_layer(document: Document, layer: Layer, inputs: Sequence[str]) -> list[str]:
    """A layer as derived fields, which can have any activation. Returns its units' names."""
    units, references = [], [ref(name) for name in inputs]
    for weights, bias in zip(layer.weights.tolist(), layer.biases.tolist(), strict=True):
        terms = (apply("*", *pair) for pair in zip(weights, references, strict=True))
        total = document.derive("sum", apply("sum", bias, *terms))
        units.append(document.derive("unit", _activated(layer.activation, ref(total))))
    return units


def _activated(name: str, x: str) -> str:
    def leaky(values: str, factor: float) -> str:
        return apply("max", values, apply("*", values, factor))

    def signed(size: str) -> str:
        return apply("*", apply("if", apply("lessThan", x, 0), -1, 1), size)

    expressions: dict[str, Callable[[], str]] = {
        "relu": lambda: apply("max", x, 0),
        "leaky_relu": lambda: leaky(x, LEAK),
        "swish": lambda: apply("*", x, sigmoid(x)),
        "tanh": lambda: apply("tanh", x),
        "ptanh": lambda: leaky(apply("tanh", x), PENALTY),
        "sigmoid": lambda: sigmoid(x),
        "log": lambda: signed(apply("ln", apply("+", apply("abs", x), 1))),
        "sin": lambda: apply("sin", x),
        "linear": lambda: x,
    }
    return expressions[name]()


def _combined(scores: Sequence[str], combine: Combine) -> str:
    if len(scores) == 1:
        return scores[0]
    if combine == "median":
        return _median(scores)
    return apply("avg" if combine == "mean" else combine, *scores)


def _median(scores: Sequence[str]) -> str:
    """The largest score that exceeds at most half of them. JPMML lacks PMML's own function."""

    def if_low_enough(score: str) -> str:
        n_exceeded = apply("sum", *(apply("threshold", score, other) for other in scores))
        is_low = apply("lessOrEqual", n_exceeded, len(scores) // 2)
        return apply("if", is_low, score, apply("min", *scores))

    return apply("max", *map(if_low_enough, scores))
