"""Warns of columns that look like leaks, identifiers or constants."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.data.target import Target
from shardfit.fields.meta import Field
from shardfit.fields.tally import Piece

_LEAK = 0.9  # of the target, explained by one column
_LEAST_ROWS = 30
_ROWS_A_BIN = 10
_UNIQUE_SHARE = 0.95  # low enough for an estimate of the distinct count
_LIKE_A_KEY = re.compile(r"(?i:(^|[\W_])(id|key|no|nr|number))$|[a-z](Id|ID)$")


def with_warnings(
    features: Sequence[Field], fine_bins: Any, sample: Piece, target: Target
) -> list[Field]:
    """Also adds the statistic `explained`. `fine_bins` are those of the sample."""
    outcome = sample.classes if target.classes else _ranks(sample.target)
    warned = []
    for field, bins in zip(features, fine_bins.T, strict=True):
        explained = _explained(_few_enough(bins, field), outcome, len(target.classes))
        field = replace(field, statistics=(field.statistics or {}) | {"explained": explained})
        warned.append(replace(field, warnings=_warnings(field, sample) or None))
    return warned


def _warnings(field: Field, sample: Piece) -> dict[str, str]:
    statistics, found = field.statistics or {}, {}
    filled = statistics["rows"] - statistics["missing"]
    if statistics["distinct"] + (statistics["missing"] > 0) <= 1:
        found["constant"] = "has the same value in every row" if filled else "is always missing"
    if filled >= _LEAST_ROWS and _is_identifier(field, sample, filled):
        found["identifier"] = "looks like an identifier: its values hardly ever repeat"
    if statistics["rows"] >= _LEAST_ROWS and statistics["explained"] >= _LEAK:
        found["leak"] = (
            f"may be a leak: alone, it explains {statistics['explained']:.0%} of the target"
        )
    return found


def _is_identifier(field: Field, sample: Piece, filled: int) -> bool:
    statistics = field.statistics or {}
    if statistics["distinct"] < _UNIQUE_SHARE * filled:
        return False
    if field.is_categorical:
        return True
    if field.type != "number" or "min" not in statistics:
        return False
    values = sample.columns[field.name]
    are_whole = not (np.floor(values) < values).any()
    is_counter = statistics["max"] - statistics["min"] < 2 * filled
    return are_whole and (is_counter or bool(_LIKE_A_KEY.search(field.name)))


def _few_enough(bins: NDArray[Any], field: Field) -> NDArray[np.intp]:
    """In a small table, merges neighbouring bins of numbers, or each row would have its own."""
    bins, most = bins.astype(np.intp), max(len(bins) // _ROWS_A_BIN, 2)
    if field.is_categorical or field.n_bins - 1 <= most:
        return bins
    return np.where(bins == 0, 0, 1 + (bins - 1) * most // (field.n_bins - 1))


def _explained(bins: NDArray[np.intp], outcome: NDArray[Any], n_classes: int) -> float:
    """The adjusted R² of predicting, from a row's bin, its class or the rank of its target."""
    sizes = np.bincount(bins)
    sums: NDArray[Any]
    if n_classes:
        cells = np.bincount(bins * n_classes + outcome, minlength=len(sizes) * n_classes)
        sums, squares = cells.reshape(-1, n_classes).astype(np.float64), float(len(bins))
    else:
        sums, squares = np.bincount(bins, outcome)[:, None], float(np.square(outcome).sum())
    within = squares - (np.square(sums).sum(axis=1) / np.maximum(sizes, 1)).sum()
    total = squares - np.square(sums.sum(axis=0)).sum() / len(bins)
    freedom = len(bins) - np.count_nonzero(sizes)
    if total <= 0 or freedom < len(bins) / 2:
        return 0.0
    return float(np.clip(1 - (within / freedom) / (total / (len(bins) - 1)), 0, 1))


def _ranks(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Centred. Equal values share their mean rank."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2 - len(values) / 2)[places]
