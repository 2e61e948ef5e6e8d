"""A card as SQL: a CASE for each feature, whose sum is `points`."""

import numpy as np

from shardfit.export.raw_values import coarse_bins
from shardfit.export.sql_query import Query, at_most
from shardfit.fields.coarse import CategoryBins
from shardfit.fields.meta import FieldMeta
from shardfit.fields.transforms import parts_of
from shardfit.parallel.threads import runs_of
from shardfit.scorecard.card import Card, chance_of

_MOST_TERMS = 100  # of one sum, since a database limits how deep an expression may be


def export(card: Card, fields: FieldMeta) -> bytes:
    query = Query(fields)
    parts = [_points(query, fields, at, own.points.tolist()) for at, own in card.used.items()]
    sums = [f"({' + '.join(parts[run])})" for run in runs_of(len(parts), _MOST_TERMS)]
    points = query.named(f"CAST({' + '.join([str(card.base_points), *sums])} AS INTEGER)")
    chance = chance_of(query.term(f"CAST({points} AS DOUBLE PRECISION)"), card.scale)
    return query.finish([chance], {"points": points})


def _points(query: Query, fields: FieldMeta, feature: int, points: list[int]) -> str:
    field = fields.features[feature]
    if isinstance(bins := parts_of(field)[1], CategoryBins):
        table = {text: points[at] for text, at in coarse_bins(bins, field, fields).items()}
        return query.look_up(feature, table, points[len(bins.groups)], points[-1])
    value, special = query.number(feature), points[bins.n_ranges :]
    below = np.nextafter(np.array(bins.edges, np.float32), np.float32(-np.inf))
    cases = [(f"{value} IS NULL", points[-1])]
    cases += zip((query.equals(feature, code) for code in bins.special), special, strict=False)
    cases += zip((at_most(value, last) for last in below), points, strict=False)
    spelt = " ".join(f"WHEN {test} THEN {own}" for test, own in cases)
    return query.named(f"CASE {spelt} ELSE {points[bins.n_ranges - 1]} END")
