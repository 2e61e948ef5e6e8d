"""Decides which features a model learns from, and gives a reason for each that it drops."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from shardfit.errors import InputError
from shardfit.fields.bin_table import key_by
from shardfit.fields.coarse import NumberBins
from shardfit.fields.meta import Field
from shardfit.fields.rules import FieldRules
from shardfit.fields.tally import Piece

LEAST_PERIOD_ROWS = 100  # below which ten bins have a PSI of 0.1 by chance alone


def reasons_to_drop(
    features: Sequence[Field], rules: FieldRules, sample: Piece, period_rows: Mapping[str, int]
) -> dict[str, str]:
    params = rules.select
    forced = {name for name, role in rules.edits.roles.items() if role == "feature"}
    forced = forced - set(params.drop or []) | set(params.keep or [])
    reasons = rules.edits.reasons | dict.fromkeys(params.drop or [], "listed in select.drop")
    reasons = {name: reason for name, reason in reasons.items() if name not in forced}
    for field in features:
        is_open = field.name not in forced and field.name not in reasons
        if is_open and (fault := _fault(field, rules, period_rows)):
            reasons[field.name] = fault

    ranked = sorted(
        (field for field in features if field.name not in reasons),
        key=lambda field: (field.name not in forced, -_strength(field, rules)),
    )
    if params.max_correlation is not None:
        reasons |= _redundant(ranked, forced, sample, params.max_correlation)
    if params.top is not None:
        for field in [field for field in ranked if field.name not in reasons][params.top :]:
            if field.name not in forced:
                reasons[field.name] = f"not among the {params.top:,} of select.top"
    if all(field.name in reasons for field in features):
        shown = "; ".join(f"{field.name!r}: {reasons[field.name]}" for field in features[:5])
        raise InputError(f"select drops every column, so nothing can be learned. {shown}.")
    return reasons


def with_reasons(features: Sequence[Field], reasons: Mapping[str, str]) -> list[Field]:
    return [
        replace(field, role="dropped", reason=reasons[field.name])
        if field.name in reasons
        else field
        for field in features
    ]


def largest_psi(field: Field, period_rows: Mapping[str, int]) -> tuple[float, str] | None:
    """With the set or period that has it."""
    statistics = field.statistics or {}
    found = [(psi, name) for name, psi in statistics.get("psi", {}).items()]
    for period, psi in statistics.get("psi_by_period", {}).items():
        if period_rows.get(period, 0) >= LEAST_PERIOD_ROWS:
            found.append((psi, f"the period {period}"))
    return max(found, default=None)


def _fault(field: Field, rules: FieldRules, period_rows: Mapping[str, int]) -> str | None:
    params, statistics = rules.select, field.statistics or {}
    missing = statistics["missing_share"]
    if params.max_missing is not None and missing > params.max_missing:
        return f"missing share {missing:.4g} is above select.max_missing, {params.max_missing:g}"
    for measure, least in (("iv", params.min_iv), ("ks", params.min_ks)):
        if least is not None and (value := _measure(field, rules, measure)) < least:
            return f"{measure.upper()} {value:.4g} is below select.min_{measure}, {least:g}"
    psi, where = largest_psi(field, period_rows) or (0.0, "")
    if params.max_psi is not None and psi > params.max_psi:
        return f"PSI {psi:.4g} in {where} is above select.max_psi, {params.max_psi:g}"
    return None


def _measure(field: Field, rules: FieldRules, name: str) -> float:
    return (field.statistics or {})[key_by(rules.params_of(field.name).woe_by, name)]


def _strength(field: Field, rules: FieldRules) -> float:
    statistics = field.statistics or {}
    return (
        _measure(field, rules, rules.select.by) if "iv" in statistics else statistics["explained"]
    )


def _redundant(
    ranked: Sequence[Field], forced: set[str], sample: Piece, limit: float
) -> dict[str, str]:
    """Keeps each column unless it correlates with a stronger one that is kept."""
    standard = np.zeros((len(ranked), len(sample.target)), np.float32)
    for row, field in zip(standard, ranked, strict=True):
        row[:] = _standardised(field, sample)
    correlations = (standard @ standard.T).round(4)  # beyond which it depends on BLAS
    kept: list[int] = []
    reasons = {}
    for at, field in enumerate(ranked):
        sizes = np.abs(correlations[at, kept])
        if field.name in forced or not kept or sizes.max() <= np.float32(limit):
            kept.append(at)
            continue
        twin = kept[sizes.argmax()]
        reasons[field.name] = (
            f"correlation {correlations[at, twin]:.4g} with {ranked[twin].name!r} "
            f"is beyond select.max_correlation, {limit:g}"
        )
    return reasons


def _standardised(field: Field, sample: Piece) -> NDArray[np.float64]:
    """Centred, and of length 1. What has no value is the mean; a category is its bin's level."""
    column = sample.columns[field.name]
    if isinstance(field.coarse, NumberBins):
        values = np.where(field.coarse.is_special(column), np.nan, column)
    else:
        assert field.coarse is not None
        levels = [row.get("woe", row.get("mean_target")) for row in field.bins or []]
        values = np.array(levels, np.float64).take(field.coarse.assign(column))
    is_known = np.isfinite(values)
    known = values[is_known]
    if not len(known) or known.min() == known.max():
        return np.zeros(len(values))
    largest = np.abs(known).max()  # so that no square overflows
    centred = np.where(is_known, values / largest - (known / largest).mean(), 0)
    return centred / np.linalg.norm(centred)
