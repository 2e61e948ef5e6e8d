"""How one column becomes the inputs of an engine that needs plain numbers."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.data.values import Column
from shardfit.data.vectors import as_float32
from shardfit.fields.coarse import CoarseBins, NumberBins
from shardfit.fields.params import Kind


@dataclass(frozen=True)
class Transform:
    """With `values`, a row gets that of its coarse bin. Otherwise, unless it is `onehot`:

    `zscore` gives (number - mean) / std within the cutoff, and `none` the number itself.
    A missing or special value stands for the mean, as does an infinite one without a cutoff.
    """

    kind: Kind
    cutoff: float | None = None
    mean: float | None = None
    std: float | None = None  # 0 for a constant, which becomes 0
    values: list[float] | None = None

    def width(self, bins: CoarseBins) -> int:
        return len(bins) if self.kind == "onehot" else 1

    def write(self, column: Column, bins: CoarseBins, out: NDArray[np.float32]) -> None:
        """Fills `out`, which is (rows, width) zeros."""
        if self.kind == "onehot":
            out[np.arange(len(out)), bins.assign(column)] = 1
        elif self.values is not None:
            out[:, 0] = np.array(self.values, np.float32).take(bins.assign(column))
        else:
            assert isinstance(bins, NumberBins)
            out[:, 0] = self._scaled(column, bins)

    def to_stored(self) -> dict[str, Any]:
        stored = {spec.name: getattr(self, spec.name) for spec in fields(self)}
        return {key: value for key, value in stored.items() if value is not None}

    def _scaled(self, column: Column, bins: NumberBins) -> NDArray[np.float64]:
        values = as_float32(column).astype(np.float64)
        is_unknown = ~np.isfinite(values) if self.kind == "none" else np.isnan(values)
        if bins.special:
            is_unknown |= bins.is_special(column)
        values[is_unknown] = self.mean
        if self.kind == "none":
            return values
        return zscores(values, self.mean or 0, self.std or 0, self.cutoff or 0)


def zscores(values: NDArray[Any], mean: float, std: float, cutoff: float) -> NDArray[np.float64]:
    return ((values - mean) / std).clip(-cutoff, cutoff) if std else np.zeros(len(values))
