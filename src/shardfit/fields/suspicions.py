"""Warns of columns that look like leaks, identifiers or constants, or that lose detail."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.data.identity import FLOAT32_WHOLES, by_value
from shardfit.data.target import Target
from shardfit.data.values import Column
from shardfit.data.vectors import as_float32
from shardfit.fields.coarse import OTHER
from shardfit.fields.meta import Field
from shardfit.fields.tally import Piece

_LEAK = 0.9  # of the target, explained by one column
_LEAK_IV, _LEAK_KS = 3, 80
_LEAST_ROWS = 30
_LEAST_CLASS_ROWS = 20
_WIDEST_RANGE = 1e5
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
    elif measures := _leaking_measures(field):
        found["leak"] = f"may be a leak: alone, it has {measures}"
    if "pooled_iv" in statistics:
        found["pooled"] = (
            f"has signal in the rare categories that {OTHER} pools: its IV is "
            f"{statistics['iv']:.3g}, but a net or a WOE gets only {statistics['pooled_iv']:.3g}"
        )
    return found | lost_detail(field, sample.columns[field.name])


def lost_detail(field: Field, sample: Column) -> dict[str, str]:
    """Where the model tells values apart otherwise than the user may think."""
    if field.categories is not None:
        firsts: dict[str, str] = {}
        for text in field.categories:
            if (first := firsts.setdefault(by_value(text), text)) != text:
                return {"spelling": f"has both {first!r} and {text!r}, which are two categories"}
        return {}
    if field.type != "number" or sample.dtype == np.float32:
        return {}
    wide = sample[np.abs(sample) >= FLOAT32_WHOLES]
    wide = np.setdiff1d(wide[np.isfinite(as_float32(wide))], field.exact_codes)
    if not len(merged := np.flatnonzero(np.diff(as_float32(wide)) == 0)) or (wide % 1).any():
        return {}
    low, high = wide[merged[0] : merged[0] + 2]
    return {
        "rounding": f"has whole numbers, such as {low:.0f} and {high:.0f}, that the model cannot "
        "tell apart, as it rounds them to float32. If they are codes or dates, read them as such"
    }


def has_wide_range(role: str, values: NDArray[np.float64]) -> bool:
    return _range_ratio(role, values) > _WIDEST_RANGE


def _range_ratio(role: str, values: NDArray[np.float64]) -> float:
    centre = np.median(values) if role == "target" else 0
    gaps = np.abs(values - centre)
    gaps = gaps[gaps > 1e-12 * abs(centre)]  # less is a rounding error
    # The quartile, as the far values may be most of those that differ from the median.
    ratio = float(gaps.max() / np.quantile(gaps, 0.25)) if len(gaps) else 1.0
    return max(ratio, _cluster_ratio(np.sort(values))) if role == "target" else ratio


def _cluster_ratio(ordered: NDArray[np.float64]) -> float:
    """The whole range over that of the narrowest cluster, which may lie far from the median."""
    span = ordered[-1] - ordered[0]
    clusters = np.split(ordered, np.flatnonzero(np.diff(ordered) > span / 100) + 1)
    widths = [
        width
        for own in clusters
        if len(own) >= max(len(ordered) / 100, _LEAST_ROWS)
        and (width := own[-1] - own[0]) > 1e-6 * abs(own[0])  # less is a rounding error
    ]
    return float(span / min(widths)) if widths else 1.0


def range_warning(role: str, values: NDArray[np.float64]) -> dict[str, str] | None:
    """Of a regression's target, or of the weights."""
    if (ratio := _range_ratio(role, values)) <= _WIDEST_RANGE:
        return None
    what = "as far apart as many others" if role == "target" else "as large as most"
    return {
        "range": f"has values {ratio:.0e} times {what}. Those rows rule the fit, and "
        "differences among the others may be lost. Cap them, or leave them out"
    }


def _leaking_measures(field: Field) -> str | None:
    statistics, counts = field.statistics or {}, [row["rows"] for row in field.bins or []]
    if "iv" not in statistics or np.sum(counts, axis=0).min() < _LEAST_CLASS_ROWS:
        return None
    iv, ks = statistics["iv"], statistics["ks"]
    return f"an IV of {iv:.3g} and a KS of {ks:.0f}" if iv >= _LEAK_IV or ks >= _LEAK_KS else None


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
