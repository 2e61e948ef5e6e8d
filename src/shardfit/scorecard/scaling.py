"""Turns coefficients into a card of whole points."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from shardfit.fields.bin_table import key_by
from shardfit.fields.coarse import CategoryBins
from shardfit.fields.evidence import Floats, shares
from shardfit.fields.meta import Field
from shardfit.fields.transforms import parts_of
from shardfit.scorecard.card import Bin, Card, Estimate, Feature, offset_and_factor
from shardfit.scorecard.params import Scale

UNSEEN = "(unseen)"


def make_card(
    scale: Scale,
    fields: list[Field],
    intercept: Estimate,
    estimates: Mapping[int, Estimate],
    notes: Mapping[int, str],
) -> Card:
    """A bin with a WOE of 0 has no points. The base makes up for the others' mean rounding."""
    offset, factor = offset_and_factor(scale)
    base, features = offset - factor * intercept["coefficient"], []
    for at, field in enumerate(fields):
        bins = []
        if estimate := estimates.get(at):
            exact = -factor * estimate["coefficient"] * woe_of(field)
            bins = _bins(field, np.rint(exact))
            base += sum(x["share"] * (y - x["points"]) for x, y in zip(bins, exact, strict=False))
        features.append(Feature(field.name, iv_of(field), notes.get(at, ""), estimate, bins))
    return Card(scale, round(base), intercept, features)


def woe_of(field: Field) -> Floats:
    return np.array(parts_of(field)[0].values)


def iv_of(field: Field) -> float:
    """By weight, and of the very WOE that the card has."""
    by_class = shares(np.array([row["weights"] for row in field.bins or []]))
    return float(((by_class[:, 1] - by_class[:, 0]) * woe_of(field)).sum())


def _bins(field: Field, points: Floats) -> list[Bin]:
    coarse, table = parts_of(field)[1], field.bins or []
    if isinstance(coarse, CategoryBins):
        kinds = ["categories"] * len(coarse.groups) + ["other"] * coarse.other
    else:
        kinds = ["range"] * coarse.n_ranges + ["special"] * len(coarse.special)
    kinds.append("missing")
    total = sum(sum(row["weights"]) for row in table)
    bins = [
        Bin(
            kind=cast(Any, kind),
            bin=row["label"].removeprefix("= " if kind == "special" else ""),
            points=int(own),
            rows=sum(row["rows"]),
            share=sum(row["weights"]) / total,
            positive_rate=row[key_by("weight", "positive_rate")],
            woe=float(woe),
        )
        for kind, row, own, woe in zip(kinds, table, points, woe_of(field), strict=True)
    ]
    if isinstance(coarse, CategoryBins):
        unseen = bins[len(coarse.groups)].copy()
        unseen.update({"kind": "unseen", "bin": UNSEEN, "rows": 0, "share": 0.0})
        unseen["positive_rate"] = None
        bins.append(unseen)
    return bins
