"""Summarises a column shard by shard, in float64."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.data.vectors import VECTOR, as_matrix


class ColumnSummary:
    def __init__(self) -> None:
        self._rows = self._missing = self._infinite = self._finite = 0
        self._mean = self._squares = 0.0
        self._min, self._max = math.inf, -math.inf
        self._bin_rows: Any = None
        self._entries: int | None = None

    def add(self, column: pa.Array) -> None:
        self._rows += len(column)
        if column.type == VECTOR:  # the other figures are then those of its stored entries
            column = pa.array(as_matrix(column).data.astype(np.float64), from_pandas=True)
            self._entries = (self._entries or 0) + len(column)
        self._missing += column.null_count
        if pa.types.is_floating(column.type):
            values = column.drop_null().to_numpy()
            finite = values[np.isfinite(values)]
            self._infinite += len(values) - len(finite)
            if len(finite):
                self._merge_moments(finite)

    def add_bins(self, bins: NDArray[Any], n_bins: int) -> None:
        counts = np.bincount(bins, minlength=n_bins)
        self._bin_rows = counts if self._bin_rows is None else self._bin_rows + counts

    def result(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"rows": self._rows, "missing": self._missing}
        if self._entries is not None:
            summary["entries"] = self._entries
        if self._finite or self._infinite:
            summary["infinite"] = self._infinite
        if self._finite:
            std = math.sqrt(self._squares / max(self._finite - 1, 1))
            moments = {"min": self._min, "max": self._max, "mean": self._mean, "std": std}
            summary |= {key: x if math.isfinite(x) else None for key, x in moments.items()}
        if self._bin_rows is not None:
            summary["bin_rows"] = self._bin_rows.tolist()
        return summary

    def _merge_moments(self, values: NDArray[np.float64]) -> None:
        """Chan's update, which stays accurate when the mean dwarfs the spread."""
        with np.errstate(over="ignore", invalid="ignore"):
            mean = float(values.mean())
            squares = float(np.square(values - mean).sum())
        total, shift = self._finite + len(values), mean - self._mean
        self._squares += squares + shift * (shift * self._finite * len(values) / total)
        self._mean += shift * len(values) / total
        self._finite = total
        self._min = min(self._min, float(values.min()))
        self._max = max(self._max, float(values.max()))
