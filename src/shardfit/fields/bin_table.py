"""Turns a tally into the table of bins, and the measures, that the field meta stores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardfit.fields import evidence
from shardfit.fields.params import ColumnParams
from shardfit.fields.tally import Tally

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


def drift(tally: Tally, periods: Sequence[str]) -> dict[str, dict[str, float]]:
    """The PSI of each other set, and of each period, against the training rows."""
    train = tally.by_set["train"]
    others = {name: rows for name, rows in tally.by_set.items() if name != "train"}
    by_period = dict(zip(periods, tally.by_period.T, strict=False))
    return {
        key: {name: evidence.psi(train, rows) for name, rows in counts.items()}
        for key, counts in (("psi", others), ("psi_by_period", by_period))
        if counts
    }
