"""One trained net, which scores in NumPy and in float64."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

LEAK = 0.01  # the slope of `leaky_relu` below zero
PENALTY = 0.25  # the factor on `ptanh` below zero


def _sigmoid(x: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


def _softmax(x: Floats) -> Floats:
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.maximum(x, LEAK * x),
    "swish": lambda x: x * _sigmoid(x),
    "tanh": np.tanh,
    "ptanh": lambda x: np.tanh(x) * np.where(x > 0, 1, PENALTY),
    "sigmoid": _sigmoid,
    "log": lambda x: np.sign(x) * np.log1p(np.abs(x)),
    "sin": np.sin,
    "linear": lambda x: x,
    "softmax": _softmax,
}


@dataclass(frozen=True, eq=False)
class Layer:
    weights: Floats  # (units, inputs)
    biases: Floats  # (units,)
    activation: str


@dataclass(frozen=True, eq=False)
class Net:
    layers: tuple[Layer, ...]  # the hidden ones, then the output

    @property
    def sizes(self) -> list[int]:
        """The number of inputs, then each layer's units."""
        return [self.layers[0].weights.shape[1], *(len(layer.biases) for layer in self.layers)]

    def outputs(self, inputs: NDArray[np.floating]) -> Floats:
        """From (rows, inputs) to (rows, outputs)."""
        first = self.layers[0]
        sums = inputs.astype(np.float64, copy=False) @ first.weights.T + first.biases
        return self.outputs_from(sums)

    def outputs_from(self, sums: Floats) -> Floats:
        """From the first layer's weighted sums."""
        values = ACTIVATIONS[self.layers[0].activation](sums)
        for layer in self.layers[1:]:
            values = ACTIVATIONS[layer.activation](values @ layer.weights.T + layer.biases)
        return values

    def reach(self) -> Floats:
        """For each input, the sum over its paths to the outputs of their weights' product."""
        sizes = (np.abs(layer.weights) for layer in reversed(self.layers))
        return reduce(np.matmul, sizes).sum(axis=0)
