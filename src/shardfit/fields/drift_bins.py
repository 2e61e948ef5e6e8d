"""Finer bins for drift alone, which show a shift that stays inside one coarse bin."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfit.data.values import Column
from shardfit.data.vectors import as_float32
from shardfit.fields import evidence
from shardfit.fields.categories import CategoryLookup
from shardfit.fields.coarse import CategoryBins, CoarseBins, NumberBins
from shardfit.fields.distinct import text_hashes

_MOST_BUCKETS = 1024
_BUCKETS_A_CATEGORY = 8
_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class HashedBins:
    """A bin for each category, then buckets for the hashes of all others, then one for missing."""

    categories: list[str]
    buckets: int

    def __len__(self) -> int:
        return len(self.categories) + self.buckets + 1

    @cached_property
    def _lookup(self) -> CategoryLookup:
        return CategoryLookup(self.categories)

    def assign(self, column: pa.Array) -> NDArray[Any]:
        encoded = pc.dictionary_encode(column)
        bins = self._lookup.find(texts := encoded.dictionary) - 1
        if (is_rare := bins < 0).any():
            hashes = text_hashes(texts.filter(is_rare))
            bins[is_rare] = len(self.categories) + hashes % self.buckets
        codes = encoded.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        return np.append(bins, len(self) - 1).take(codes)

    def to_stored(self) -> dict[str, Any]:
        return {"categories": self.categories, "buckets": self.buckets}


DriftBins = NumberBins | HashedBins


@dataclass(frozen=True)
class DriftCounts:
    bins: DriftBins
    rows: list[float]  # of the training set, before any down-sampling

    def to_stored(self) -> dict[str, Any]:
        return self.bins.to_stored() | {"rows": self.rows}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "DriftCounts":
        keys = {key: value for key, value in stored.items() if key != "rows"}
        return cls(HashedBins(**keys) if "buckets" in keys else NumberBins(**keys), stored["rows"])


def refined(draft: CoarseBins, usual: CoarseBins, sample: Column) -> tuple[DriftBins, NDArray[Any]]:
    """Bins that part all that `draft` or `usual` does, and the draft's bin for each of them.

    Numbers also get a bin for each side of the sample's range.
    """
    if isinstance(draft, CategoryBins):
        assert isinstance(usual, CategoryBins)
        named = sorted({text for group in draft.groups + usual.groups for text in group})
        n_rare = len({*pc.unique(sample).drop_null().to_pylist()} - {*named})
        bins = HashedBins(named, min(1 + n_rare * _BUCKETS_A_CATEGORY, _MOST_BUCKETS))
        rest = [len(draft.groups)] * bins.buckets + [len(draft) - 1]
        return bins, np.append(draft.assign(pa.array(named, pa.string())), rest)
    assert isinstance(usual, NumberBins)
    values = as_float32(sample)
    values = values[np.isfinite(values) & ~draft.is_special(sample)]
    ends = [values.min(), _above(values.max())] if len(values) else []
    edges = np.unique(np.array([*draft.edges, *usual.edges, *ends], np.float32))
    edges = edges[np.isfinite(edges)]
    ranges = np.searchsorted(np.array(draft.edges, np.float32), edges, side="right")
    places = np.concatenate([[0], ranges, np.arange(draft.n_ranges, len(draft))])
    return replace(draft, edges=[float(str(edge)) for edge in edges]), places


def psi_shown(coarse: float, expected: NDArray[Any], actual: NDArray[Any]) -> float:
    """The PSI of the coarse bins, unless these counts of the finer ones show far more."""
    fine = min(evidence.psi(expected, actual), _beyond_chance(expected, actual))
    return fine if fine > 3 * coarse + 0.05 else coarse


def _beyond_chance(expected: NDArray[Any], actual: NDArray[Any]) -> float:
    """The chi-squared statistic less what chance could give, on the scale of a PSI.

    With few rows in each bin, the PSI itself is large even if nothing has changed.
    """
    n_expected, n_actual = expected.sum(), actual.sum()
    share, is_filled = n_actual / (n_expected + n_actual), expected + actual > 0
    totals, spread = (expected + actual)[is_filled], share * (1 - share)
    statistic = ((actual[is_filled] - totals * share) ** 2 / (totals * spread)).sum()
    variance = (2 + (1 - 6 * spread) / (np.maximum(totals, 1) * spread)).sum()
    by_chance = len(totals) + _STANDARD_ERRORS * np.sqrt(max(variance, 0))
    return float((statistic - by_chance) * (1 / n_expected + 1 / n_actual))


def _above(value: np.float32) -> np.float32:
    with np.errstate(over="ignore"):
        return max(np.nextafter(value, np.float32(np.inf)), value + np.finfo(np.float32).tiny)
