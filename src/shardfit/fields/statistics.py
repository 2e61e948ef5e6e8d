"""Summarises a column piece by piece, in float64."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

from shardfit.data.values import Column
from shardfit.fields.coarse import special_places
from shardfit.fields.distinct import DistinctCounter

_PERCENTS = 1, 5, 25, 50, 75, 95, 99
_DISTINCT_HASHES = 1 << 22  # for all columns
_LEAST_DISTINCT_HASHES = 4096

Floats = NDArray[np.float64]


class ColumnSummary:
    """Moments and quantiles leave out the values that are missing, infinite or `special`."""

    def __init__(self, n_columns: int, special: Sequence[float] = ()) -> None:
        self._special = list(special)
        self._counts = {"rows": 0, "missing": 0}
        self._distinct = DistinctCounter(max(_DISTINCT_HASHES // n_columns, _LEAST_DISTINCT_HASHES))
        self._parts: list[tuple[float, ...]] = []  # count, min, max, mean, three central sums

    def add(self, column: Column) -> None:
        self._count("rows", column.shape[0] if isinstance(column, csr_array) else len(column))
        if isinstance(column, csr_array):  # the other figures are those of its stored entries
            column = column.data
            self._count("entries", len(column))
        if isinstance(column, pa.Array):
            self._count("missing", column.null_count)
            self._distinct.add_categories(column)
            return
        values = np.asarray(column, np.float64)
        is_finite = np.isfinite(values)
        odd = values[:0] if is_finite.all() else values.compress(~is_finite)
        infinite = odd[~np.isnan(odd)]
        self._count("missing", len(odd) - len(infinite))
        self._count("infinite", len(infinite))
        finite = values.compress(is_finite) if len(odd) else values
        self._distinct.add_numbers(np.concatenate([finite, infinite]) if len(infinite) else finite)
        usual = self._without_special(finite)
        if self._special:
            self._count("special", len(finite) - len(usual))
        if len(usual):
            self._parts.append(_central_sums(usual))

    def count_in(self, later: "ColumnSummary") -> None:
        """As if its pieces had been added here."""
        for what, count in later._counts.items():
            self._count(what, count)
        self._distinct.count_in(later._distinct)
        self._parts += later._parts

    def result(self, sample: Column | None = None) -> dict[str, Any]:
        """Quantiles are those of `sample`."""
        summary: dict[str, Any] = dict(self._counts)
        cells = summary.get("entries", summary["rows"])
        distinct, is_exact = self._distinct.result()
        summary["missing_share"] = summary["missing"] / max(cells, 1)
        summary["distinct"] = min(distinct, cells - summary["missing"])
        summary["distinct_is_exact"] = is_exact
        if self._parts:
            moments = _moments(np.array(self._parts))
            summary |= {key: x if math.isfinite(x) else None for key, x in moments.items()}
        if isinstance(sample, np.ndarray):
            usual = np.sort(self._without_special(sample[np.isfinite(sample)]))
            at = {f"{percent}%": len(usual) * percent // 100 for percent in _PERCENTS}
            summary["quantiles"] = {name: float(usual[at[name]]) for name in at if len(usual)}
        return summary

    def _count(self, what: str, count: int) -> None:
        self._counts[what] = self._counts.get(what, 0) + count

    def _without_special(self, values: NDArray[Any]) -> Floats:
        if not self._special:
            return values
        return values[special_places(values, self._special, exact=True) == 0]


def _central_sums(values: Floats) -> tuple[float, ...]:
    low, high = values.min(), values.max()
    with np.errstate(over="ignore", invalid="ignore"):
        mean = low if low == high else values.mean()
        gaps = values - mean
        squares = np.square(gaps)
        # Not BLAS, whose sums depend on its threads.
        cubes, fourths = (np.einsum("i,i", squares, other) for other in (gaps, squares))
        return len(values), low, high, mean, squares.sum(), cubes, fourths


def _moments(parts: Floats) -> dict[str, float]:
    """Shifts each part's sums to the common mean, which is accurate however large that is."""
    counts, lows, highs, means, squares, cubes, fourths = parts.T
    total = counts.sum()
    with np.errstate(all="ignore"):
        mean = means[0] + ((means - means[0]) * counts).sum() / total
        shift = means - mean
        second = (squares + counts * shift**2).sum() / total
        third = (cubes + 3 * shift * squares + counts * shift**3).sum() / total
        fourth = fourths + 4 * shift * cubes + 6 * shift**2 * squares + counts * shift**4
        moments = {
            "min": lows.min(),
            "max": highs.max(),
            "mean": mean,
            "std": np.sqrt(second * total / max(total - 1, 1)),
            "skewness": third / second**1.5,
            "kurtosis": fourth.sum() / total / second**2 - 3,
        }
    return {name: float(value) for name, value in moments.items()}
