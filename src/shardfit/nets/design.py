"""A net in training: one flat vector of weights, and the loss that it gives a batch.

Values are (units, rows), since XLA's CPU products then need no transposes and take a quarter less.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from shardfit.hashing import row_uniforms
from shardfit.nets.net import LEAK, PENALTY
from shardfit.nets.params import Loss

Layers = list[tuple[Any, Any]]  # each one's (units, inputs) weights, and its biases

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "leaky_relu": lambda x: jax.nn.leaky_relu(x, LEAK),
    "swish": jax.nn.swish,
    "tanh": jnp.tanh,
    "ptanh": lambda x: jnp.where(x > 0, jnp.tanh(x), PENALTY * jnp.tanh(x)),
    "sigmoid": jax.nn.sigmoid,
    "log": lambda x: jnp.where(x < 0, -1, 1) * jnp.log1p(jnp.where(x < 0, -x, x)),
    "sin": jnp.sin,
    "linear": lambda x: x,
    "softmax": lambda x: jax.nn.softmax(x, axis=0),
}


@dataclass(frozen=True)
class Design:
    sizes: tuple[int, ...]  # the inputs, then each layer's units
    activations: tuple[str, ...]  # the output's is last
    loss: Loss
    flat_spot: float

    def layers(self, flat: Any) -> Layers:
        layers, start = [], 0
        for n_inputs, n_units in pairwise(self.sizes):
            middle = start + n_units * n_inputs
            weights = flat[start:middle].reshape(n_units, n_inputs)
            layers.append((weights, flat[middle : (start := middle + n_units)]))
        return layers

    def first_weights(self, seed: int, output_biases: NDArray[np.float64]) -> NDArray[np.float32]:
        """Glorot's uniform weights."""
        count = sum((n_inputs + 1) * n_units for n_inputs, n_units in pairwise(self.sizes))
        flat = 2 * row_uniforms(seed, "weights", np.arange(count)) - 1
        for weights, biases in self.layers(flat):
            weights *= np.sqrt(6 / sum(weights.shape))
            biases[:] = 0
        flat[-self.sizes[-1] :] = output_biases
        return flat.astype(np.float32)

    def penalty(self, flat: Array, l1: Array, l2: Array) -> tuple[Array, Array]:
        """Its value and its gradient. Biases go free."""
        is_weight = np.zeros(flat.shape, np.float32)
        for weights, _ in self.layers(is_weight):
            weights[:] = 1
        penalised = flat * is_weight
        value = jnp.sum(l1 * jnp.abs(penalised) + l2 / 2 * penalised**2)
        return value, l1 * jnp.sign(penalised) + l2 * penalised

    def losses(self, layers: Layers, inputs: Array, target: Array, kept: list[Array]) -> Array:
        """(outputs, rows) losses. `kept` has dropout's factors for each hidden layer, or none."""
        values = inputs
        for at, layer in enumerate(layers[:-1]):
            values = self._activate(self.activations[at], _weighted_sums(*layer, values))
            values = values * kept[at] if kept else values
        margins, output = _weighted_sums(*layers[-1], values), self.activations[-1]
        if self.loss == "squared":
            return (self._activate(output, margins) - target) ** 2 / 2
        if output == "softmax":
            return -target * jax.nn.log_softmax(margins, axis=0)
        return jax.nn.softplus(margins) - target * margins

    def _activate(self, name: str, sums: Array) -> Array:
        values = _ACTIVATIONS[name](sums)
        if name == "sigmoid" and self.flat_spot:
            return values + self.flat_spot * (sums - lax.stop_gradient(sums))  # only the slope
        return values


def _weighted_sums(weights: Array, biases: Array, values: Array) -> Array:
    # Unless asked for this, a GPU would keep only 10 bits of each factor.
    return jnp.matmul(weights, values, precision=lax.Precision.HIGHEST) + biases[:, None]
