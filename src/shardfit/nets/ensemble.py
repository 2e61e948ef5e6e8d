"""The bags' trained nets: what is stored, scored and exported."""

import hashlib
import io
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from shardfit.data.settings import Task
from shardfit.data.values import Column
from shardfit.fields.meta import Field, FieldMeta
from shardfit.fields.transforms import transformed, transformed_names
from shardfit.nets.net import Floats, Layer, Net
from shardfit.nets.params import Combine
from shardfit.parallel.threads import runs_of
from shardfit.storage.store import check_format

FORMAT = 1
TINY = 1e-300  # added before scores are made to sum to 1, in case all of them are 0
_RUN_CELLS = 1 << 18

_COMBINATIONS: dict[Combine, Callable[[Floats], Floats]] = {
    "mean": lambda by_bag: by_bag.mean(axis=1),
    "median": lambda by_bag: np.sort(by_bag, axis=1)[:, by_bag.shape[1] // 2],
    "min": lambda by_bag: by_bag.min(axis=1),
    "max": lambda by_bag: by_bag.max(axis=1),
}


@dataclass(frozen=True, eq=False)
class Ensemble:
    takes_transforms: ClassVar[bool] = True
    nets: tuple[Net, ...]  # one for each bag
    combine: Combine
    widths: tuple[int, ...]  # how many of the inputs each feature makes

    @classmethod
    def of(cls, nets: Sequence[Net], combine: Combine, features: Sequence[Field]) -> "Ensemble":
        widths = tuple(len(transformed_names([field])) for field in features)
        return cls(tuple(nets), combine, widths)

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.combine.encode())
        for layer in (layer for net in self.nets for layer in net.layers):
            digest.update(f"{layer.activation} {layer.weights.shape}".encode())
            digest.update(layer.weights.tobytes() + layer.biases.tobytes())
        return digest.hexdigest()

    @property
    def n_bags(self) -> int:
        return len(self.nets)

    @property
    def n_outputs(self) -> int:
        return self.nets[0].sizes[-1]

    def predict(self, fields: FieldMeta, columns: Sequence[Column]) -> Floats:
        """(rows, classes) probabilities, or (rows, targets) values or positive probabilities."""
        combined = _COMBINATIONS[self.combine](self._outputs(fields, columns))
        return fields.calibrated(_as_scores(combined, fields.target.task))

    def predict_bags(self, fields: FieldMeta, columns: Sequence[Column]) -> Floats:
        """What `predict` would give for each bag alone, along axis 1."""
        return _as_scores(self._outputs(fields, columns), fields.target.task)

    def predict_from(self, sums: Iterable[Floats], task: Task) -> Floats:
        """As `predict`, from the weighted sums of each bag's first layer."""
        outputs = [net.outputs_from(own) for net, own in zip(self.nets, sums, strict=True)]
        return _as_scores(_COMBINATIONS[self.combine](np.stack(outputs, axis=1)), task)

    def _outputs(self, fields: FieldMeta, columns: Sequence[Column]) -> Floats:
        outputs = np.empty((len(columns[0]), len(self.nets), self.n_outputs))
        for rows in runs_of(len(outputs), max(_RUN_CELLS // max(self.nets[0].sizes), 1024)):
            inputs = transformed(fields.features, [column[rows] for column in columns])
            outputs[rows] = np.stack([net.outputs(inputs) for net in self.nets], axis=1)
        return outputs

    def importances(self, n_features: int) -> dict[str, NDArray[np.float64]]:
        """The root of the summed squares, so that a feature gains little from being one-hot."""
        reach = np.mean([net.reach() for net in self.nets], axis=0)
        feature_of_input = np.repeat(np.arange(n_features), self.widths)
        return {"reach": np.sqrt(np.bincount(feature_of_input, reach**2, n_features))}

    def to_bytes(self) -> bytes:
        activations = [[layer.activation for layer in net.layers] for net in self.nets]
        design = {"combine": self.combine, "widths": self.widths, "activations": activations}
        arrays: dict[str, Any] = {"format": FORMAT, "design": json.dumps(design)}
        for bag, net in enumerate(self.nets):
            for at, layer in enumerate(net.layers):
                arrays |= {f"weights_{bag}_{at}": layer.weights, f"biases_{bag}_{at}": layer.biases}
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Ensemble":
        with np.load(io.BytesIO(stored), allow_pickle=False) as arrays:
            check_format(arrays, FORMAT, "The file of nets")
            design = json.loads(arrays["design"].item())

            def layer(bag: int, at: int, activation: str) -> Layer:
                weights, biases = arrays[f"weights_{bag}_{at}"], arrays[f"biases_{bag}_{at}"]
                return Layer(weights, biases, activation)

            nets = tuple(
                Net(tuple(layer(bag, *named) for named in enumerate(activations)))
                for bag, activations in enumerate(design["activations"])
            )
        return cls(nets, design["combine"], tuple(design["widths"]))


def _as_scores(outputs: Floats, task: Task) -> Floats:
    if task == "multiclass":
        return (outputs + TINY) / (outputs + TINY).sum(axis=-1, keepdims=True)
    if task == "binary" and outputs.shape[-1] == 1:
        return np.concatenate([1 - outputs, outputs], axis=-1)
    return outputs
