"""What PCA learns, and the projection onto it."""

import hashlib
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from shardfit.pca.matrix import Block, Matrix

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Basis:
    mean: Floats
    scale: Floats  # by which each column is divided
    components: Floats  # (components, columns), by falling variance
    variances: Floats  # along each component, with the divisor rows - 1
    total_variance: float
    n_rows: int
    is_whitened: bool
    is_uncentred: bool

    @property
    def digest(self) -> str:
        parts = (array.tobytes() for array in self.arrays().values())
        return hashlib.sha256(b"".join(parts)).hexdigest()

    @property
    def shares(self) -> Floats:
        return self.variances / (self.total_variance or 1.0)

    @property
    def origin(self) -> Floats:
        """The row whose outputs are all 0."""
        return np.zeros_like(self.mean) if self.is_uncentred else self.mean

    @cached_property
    def weights(self) -> Floats:
        """The outputs are (rows - origin) @ weights."""
        return np.ascontiguousarray(self.components.T / self.scale[:, None] / self._spreads)

    def transform(self, rows: Block, dtype: Any = np.float64) -> NDArray[Any]:
        """Whatever the `dtype` of the result, it is worked out in float64."""
        outputs, start = np.empty((rows.shape[0], len(self.variances)), dtype), 0
        for block in Matrix.of(rows).blocks(slice(0, len(outputs))):
            outputs[start : start + block.shape[0]] = projected(block, self.origin, self.weights)
            start += block.shape[0]
        return outputs

    def inverse_transform(self, outputs: Floats) -> Floats:
        """The point of the fitted plane that has these outputs."""
        about_mean = outputs - (self.mean - self.origin) @ self.weights
        return (about_mean * self._spreads) @ self.components * self.scale + self.mean

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {spec.name: np.asarray(getattr(self, spec.name)) for spec in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Any) -> "Basis":
        stored = (arrays[spec.name] for spec in fields(cls))
        return cls(*(array if array.ndim else array.item() for array in stored))

    @property
    def _spreads(self) -> Floats:
        """What each output is divided by. One with no variance is left as it is."""
        return np.sqrt(np.where(self.is_whitened & (self.variances > 0), self.variances, 1.0))


def projected(block: Block, origin: Floats, weights: Floats) -> Floats:
    if issparse(block):
        return block @ weights - origin @ weights
    return (block - origin) @ weights


def output_names(count: int, output_column: str | None) -> list[str]:
    prefix = "pc" if output_column is None else f"{output_column}_"
    return [f"{prefix}{number}" for number in range(1, count + 1)]
