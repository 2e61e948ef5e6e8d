"""Scores with each feature's contribution, and the reasons that count most, for `--explain`."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.algorithms.interface import ScoreOptions
from shardfit.algorithms.problem import Learned
from shardfit.data.values import Column
from shardfit.fields.meta import FieldMeta
from shardfit.model.scorers import Scorer
from shardfit.parallel.threads import runs_of
from shardfit.trees.encodings import n_encoded
from shardfit.trees.explain.contributions import contributions
from shardfit.trees.forest import Forest

_N_REASONS = 4  # as many as lenders usually give
_BLOCK_CELLS = 1 << 22
_ROUNDING = 1e-12  # of a row's largest contribution; one below it is no reason


class Explainer(Scorer):
    """With several classes, it explains the likeliest."""

    def __init__(self, fields: FieldMeta, learned: Learned, options: ScoreOptions) -> None:
        super().__init__(fields, learned, options)
        self._forest, names = (
            cast(Forest, learned),
            fields.inputs.names if fields.vector else fields.feature_names,
        )
        self._forest = self._forest.with_calibration(fields) or self._forest
        self._shown: NDArray[Any] = np.arange(len(names))
        if fields.vector:  # most of whose features no tree uses
            self._shown = np.flatnonzero(self._forest.importances(len(names))["count"])
        self._names = pa.array([names[at] for at in self._shown.tolist()], pa.string())
        self._n_reasons = min(_N_REASONS, len(self._shown))
        reasons = [(f"reason_{n + 1}", pa.string()) for n in range(self._n_reasons)]
        parts = [(f"contribution_{name}", pa.float64()) for name in self._names.to_pylist()]
        self.schema = pa.schema([*self.schema, *reasons, ("base_value", pa.float64()), *parts])

    def _score(self, columns: list[Column], malformed: Sequence[int] = ()) -> pa.RecordBatch:
        scores = super()._score(columns, malformed)
        parts = self._contributions(columns, self._explained_outputs(scores))
        parts[list(malformed)] = np.nan
        return pa.record_batch(
            [*scores.columns, *self._reasons(parts[:, 1:]), *parts.T], self.schema
        )

    def _explained_outputs(self, scores: pa.RecordBatch) -> NDArray[np.intp]:
        if self._fields.target.task != "multiclass":
            return np.zeros(len(scores), np.intp)
        return np.argmax([np.asarray(chances) for chances in scores.columns[1:]], axis=0)

    def _contributions(self, columns: list[Column], outputs: NDArray[np.intp]) -> NDArray[Any]:
        """(rows, 1 + shown features), with the base value first."""
        kept = np.append(-1, self._shown)
        parts = np.empty((len(outputs), len(kept)), order="F")
        n_inputs = len(self._fields.inputs.names) + n_encoded(self._forest.encodings)
        row_cells = len(self._forest.base) * (n_inputs + 1)
        for rows in runs_of(len(outputs), _BLOCK_CELLS // row_cells):
            found = contributions(self._forest, self._fields, [x[rows] for x in columns])
            parts[rows] = found[np.arange(len(found)), outputs[rows]][:, kept]
        return parts

    def _reasons(self, parts: NDArray[np.float64]) -> list[pa.Array]:
        """The features that raise each row's score most. One that does not raise it is none."""
        order = np.argsort(-parts, axis=1, kind="stable")[:, : self._n_reasons]
        least = _ROUNDING * np.abs(parts).max(axis=1, keepdims=True, initial=0)
        raises = np.take_along_axis(parts, order, axis=1) > least
        pairs = zip(order.T, raises.T, strict=True)
        return [self._names.take(pa.array(places, mask=~is_reason)) for places, is_reason in pairs]
