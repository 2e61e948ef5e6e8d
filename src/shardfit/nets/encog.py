"""Encog 3.0's text format for one net, in which Shifu keeps each bag: `model1.nn` and so on.

It holds no names and no transforms. Every list in it runs from the output layer to the inputs.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise

import numpy as np

from shardfit.data.formats.text import encoding_of
from shardfit.errors import InputError
from shardfit.nets.net import LEAK, Layer, Net

_ENCOG_ACTIVATIONS = {
    "linear": ("ActivationLinear",),
    "sigmoid": ("ActivationSigmoid",),
    "tanh": ("ActivationTANH",),
    "log": ("ActivationLOG",),
    "sin": ("ActivationSIN",),
    "softmax": ("ActivationSoftMax",),
}
_SHIFU_ACTIVATIONS = {  # with their parameters; they load only in Shifu's own class of net
    "relu": ("ActivationReLU", 0, 0),
    "leaky_relu": ("ActivationLeakyReLU", 0, LEAK),
    "swish": ("ActivationSwish",),
    "ptanh": ("ActivationPTANH",),
}
_ACTIVATIONS = _ENCOG_ACTIVATIONS | _SHIFU_ACTIVATIONS
_ENCOG_CLASS, _SHIFU_CLASS = "BasicNetwork", "BasicFloatNetwork"

Sections = dict[str, list[str]]


def write_net(net: Net) -> bytes:
    layers, feeds = net.layers[::-1], net.sizes[::-1]
    counts = [feeds[0], *(feed + 1 for feed in feeds[1:])]  # with the bias units
    blocks = [np.column_stack([layer.weights, layer.biases]).ravel() for layer in layers]
    zeros = [0] * len(feeds)
    network: dict[str, Iterable[object]] = {
        "beginTraining": [0],
        "connectionLimit": [0],
        "contextTargetOffset": zeros,
        "contextTargetSize": zeros,
        "endTraining": [len(layers)],
        "hasContext": ["f"],
        "inputCount": feeds[-1:],
        "layerCounts": counts,
        "layerFeedCounts": feeds,
        "layerContextCount": zeros,
        "layerIndex": accumulate(counts[:-1], initial=0),
        "output": [0] * feeds[0] + [unit for feed in feeds[1:] for unit in [0] * feed + [1]],
        "outputCount": feeds[:1],
        "weightIndex": accumulate(map(len, blocks), initial=0),
        "weights": (repr(weight).upper() for weight in np.concatenate(blocks).tolist()),
        "biasActivation": [0] + [1] * len(layers),
    }
    activations = [_ACTIVATIONS[layer.activation] for layer in layers] + [_ACTIVATIONS["linear"]]
    needs_shifu = any(layer.activation in _SHIFU_ACTIVATIONS for layer in layers)
    kind = _SHIFU_CLASS if needs_shifu else _ENCOG_CLASS
    lines = [
        f"encog,{kind},java,3.0.0,1,0",  # with no time, so that one net always gives one file
        "[BASIC]",
        "[BASIC:PARAMS]",
        "[BASIC:NETWORK]",
        *(f"{key}={','.join(map(str, values))}" for key, values in network.items()),
        "[BASIC:ACTIVATION]",
        *(",".join([f'"{name}"', *map(str, settings)]) for name, *settings in activations),
        *(["[BASIC:SUBSET]", "SUBSETFEATURES="] if needs_shifu else []),
    ]
    return "".join(f"{line}\n" for line in lines).encode()


def read_net(content: bytes, name: str) -> Net:
    """`name` is the file's, for messages."""
    with _faults_of(name):
        return _net(_sections(content))


def read_input_columns(content: bytes, name: str) -> list[int]:
    """The inputs' numbers in Shifu's ColumnConfig, or none if the file does not list them."""
    with _faults_of(name):
        listed = _keys(_sections(content).get("[BASIC:SUBSET]", [])).get("SUBSETFEATURES")
        return [int(number) for number in listed.split(",")] if listed else []


@contextmanager
def _faults_of(name: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"{name} is not a whole Encog net: it lacks {error.args[0]}.") from None
    except ValueError as error:
        raise InputError(f"{name} cannot be read as an Encog net: {error}.") from None


def _sections(content: bytes) -> Sections:
    text = content.decode(encoding_of(content), errors="replace")
    header, *lines = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    if header.split(",")[:2] not in (["encog", _ENCOG_CLASS], ["encog", _SHIFU_CLASS]):
        raise ValueError(f"it does not start with 'encog,{_ENCOG_CLASS}'")
    sections: Sections = {}
    current: list[str] = []
    for line in lines:
        if line.startswith("["):
            current = sections.setdefault(line, [])
        else:
            current.append(line)
    return sections


def _keys(lines: list[str]) -> dict[str, str]:
    return {key.strip(): value.strip() for key, _, value in (x.partition("=") for x in lines)}


def _net(sections: Sections) -> Net:
    network = _keys(sections["[BASIC:NETWORK]"])
    if network["hasContext"] != "f":
        raise ValueError("it is recurrent")
    if network["weights"].startswith("##"):
        raise ValueError("its weights are in the blocks of a later Encog than Shifu's")
    feeds, counts = (
        [int(count) for count in network[key].split(",")]
        for key in ("layerFeedCounts", "layerCounts")
    )
    weights, bias_inputs = (
        np.array(network[key].split(","), np.float64) for key in ("weights", "biasActivation")
    )
    activations = [_activation(line) for line in sections["[BASIC:ACTIVATION]"]]
    if not 2 <= len(feeds) == len(counts) == len(bias_inputs) == len(activations):
        raise ValueError("its lists disagree on the number of layers")
    if any(
        feed < 1 or count - feed not in (0, 1) for feed, count in zip(feeds, counts, strict=True)
    ):
        raise ValueError("its layerCounts do not fit its layerFeedCounts")
    shapes = list(zip(feeds[:-1], counts[1:], strict=True))
    starts = list(accumulate(map(math.prod, shapes), initial=0))
    if len(weights) != starts[-1]:
        raise ValueError(f"it has {len(weights):,} weights, but its layers need {starts[-1]:,}")
    if not (np.isfinite(weights).all() and np.isfinite(bias_inputs).all()):
        raise ValueError("some of its weights are not finite")

    layers = []
    for at, (start, stop) in enumerate(pairwise(starts)):
        block, n_inputs = weights[start:stop].reshape(shapes[at]), feeds[at + 1]
        biases = block[:, n_inputs:].sum(axis=1) * bias_inputs[at + 1]  # 0 with no bias unit
        layers.append(Layer(block[:, :n_inputs], biases, activations[at]))
    return Net(tuple(layers[::-1]))


def _activation(line: str) -> str:
    name, *settings = line.split(",")
    found = name.strip('" '), *map(float, settings)
    for ours, theirs in _ACTIVATIONS.items():
        if found in (theirs, theirs[:1]):
            return ours
    raise ValueError(f"shardfit has no activation {line}")
