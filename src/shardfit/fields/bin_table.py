"""Turns a tally into the table of bins, and the measures, that the field meta stores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardfit.fields import evidence
from shardfit.fields.drift_bins import psi_shown
from shardfit.fields.params import ColumnParams
from shardfit.fields.tally import Floats, Tally

_PREFIXES = {"rows": "", "weight": "weighted_"}


def key_by(measure: str, name: str) -> str:
    """Such as `woe` or `weighted_woe`."""
    return _PREFIXES[measure] + name


def bin_table(labels: Sequence[str], tally: Tally, params: ColumnParams) -> list[dict[str, Any]]:
    columns: dict[str, Any] = {"rows": tally.rows.astype(np.int64), "weights": tally.weights}
    is_filled = tally.rows.any(axis=1)
    if tally.rows.shape[1] == 1:
        columns["mean_target"] = np.ma.array(tally.rates("weight"), mask=~is_filled)
    if tally.rows.shape[1] == 2:
        pad = evidence.padding(tally.rows, params.smoothing)
        for measure in _PREFIXES:
            rates = np.ma.array(tally.rates(measure), mask=~is_filled)
            measured = evidence.woe(evidence.shares(tally.by(measure)), pad)
            chosen = [params.woe.get(*pair) for pair in zip(labels, measured, strict=True)]
            columns[key_by(measure, "positive_rate")] = rates
            columns[key_by(measure, "woe")] = np.array(chosen, np.float64)
        columns["one_class"] = is_filled & ~tally.rows.all(axis=1)
    cells = zip(labels, *(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(["label", *columns], row, strict=True)) for row in cells]


def strength(tally: Tally, params: ColumnParams, is_ordered: bool) -> dict[str, float]:
    """IV and KS, which only a binary task has."""
    if tally.rows.shape[1] != 2:
        return {}
    pad, found = evidence.padding(tally.rows, params.smoothing), {}
    for measure in _PREFIXES:
        class_shares = evidence.shares(tally.by(measure))
        found[key_by(measure, "iv")] = float(evidence.information(class_shares, pad).sum())
        found[key_by(measure, "ks")] = evidence.ks(class_shares, is_ordered)
    return found | {"smoothing": params.smoothing}


def drift(
    tally: Tally, finer: Tally, periods: Sequence[str], kept_share: float
) -> dict[str, dict[str, float]]:
    """The PSI of each other set, and of each period, against the training rows.

    Down-sampling has kept `kept_share` of some rows, whose counts are that much less sure.
    """
    train, finer_train = tally.by_set["train"], finer.by_set["train"] * kept_share

    def psi(rows: Floats, finer_rows: Floats) -> float:
        return psi_shown(evidence.psi(train, rows), finer_train, finer_rows)

    by_set = {x: psi(own, finer.by_set[x]) for x, own in tally.by_set.items() if x != "train"}
    counts = zip(periods, tally.by_period.T, finer.by_period.T * kept_share, strict=False)
    by_period = {name: psi(rows, finer_rows) for name, rows, finer_rows in counts if rows.any()}
    return {key: found for key, found in (("psi", by_set), ("psi_by_period", by_period)) if found}
