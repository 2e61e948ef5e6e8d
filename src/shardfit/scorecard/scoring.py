"""Scores with points and, for `--explain`, each feature's points and the reasons."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardfit.algorithms.interface import ScoreOptions
from shardfit.data.values import Column
from shardfit.fields.meta import FieldMeta
from shardfit.model.scorers import Scorer
from shardfit.scorecard.card import Card


class PointsScorer(Scorer):
    def __init__(self, fields: FieldMeta, card: Card, options: ScoreOptions) -> None:
        super().__init__(fields, card, options)
        self._card, self._explains = card, options.explain
        self._names = pa.array([own.name for own in card.used.values()], pa.string())
        more = [("points", pa.int64())]
        if options.explain:
            more += [(f"reason_{n + 1}", pa.string()) for n in range(card.n_reasons)]
            more += [("base_points", pa.int64())]
            more += [(f"points_{own.name}", pa.int64()) for own in card.used.values()]
        self.schema = pa.schema([*self.schema, *more])

    def _score(self, columns: list[Column], malformed: Sequence[int] = ()) -> pa.RecordBatch:
        scores = super()._score(columns, malformed)
        is_malformed = np.isin(np.arange(len(scores)), list(malformed))
        base = np.full(len(scores), self._card.base_points)
        parts = list(self._card.parts(self._fields, columns))
        arrays = [*scores.columns, pa.array(sum(parts, base), mask=is_malformed)]
        if self._explains:
            for places in self._card.reasons(parts):
                arrays.append(self._names.take(pa.array(places, mask=is_malformed | (places < 0))))
            arrays += [pa.array(own, mask=is_malformed) for own in (base, *parts)]
        return pa.record_batch(arrays, self.schema)
