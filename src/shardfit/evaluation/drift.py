"""Drift: the PSI of each field, and of the score, of new rows against a model's own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardfit.data.labelled import Rows
from shardfit.data.shards import PreparedTable
from shardfit.data.values import Column, as_column
from shardfit.data.vectors import vector_array
from shardfit.evaluation.baseline import Baseline, score_values
from shardfit.evaluation.ranking import Floats
from shardfit.fields.drift_bins import psi_shown
from shardfit.fields.evidence import psi
from shardfit.fields.meta import FILE_NAME as META_FILE
from shardfit.fields.meta import Field, FieldMeta
from shardfit.storage.store import Folder

# JSON: `rows`; `fields`, with the largest PSI first; `score`; and the `largest` of all, by name.
Drift = dict[str, Any]

SCORE = "(score)"
NOTABLE, LARGE = 0.1, 0.25  # the usual limits of a PSI
LEAST_ROWS = 200  # with fewer, chance alone often gives a notable PSI


class Tally(ABC):
    """Sums over rows, from which their drift follows."""

    _sums: list[Floats]

    def to_json(self) -> list[list[float]]:
        return [total.tolist() for total in self._sums]

    def merge(self, other: list[list[float]]) -> None:
        """Adds another tally of the same model, as its `to_json` gave it."""
        for total, sums in zip(self._sums, other, strict=True):
            total += sums

    @abstractmethod
    def result(self) -> Drift | None:
        """None if there were no rows, or the model holds nothing to compare them with."""


class OutputTally(Tally):
    """With no target, drift is told from a model's outputs. This base measures none."""

    def __init__(self) -> None:
        self._sums = []

    def add(self, scores: pa.RecordBatch) -> None:
        pass

    def result(self) -> Drift | None:
        return None

    @staticmethod
    def _sound_rows(columns: list[pa.Array]) -> Floats:
        """(rows, numbers), without the malformed rows. A column may hold an array for each."""
        blocks = [
            np.reshape(x.flatten(), (len(x), x.type.list_size))
            if pa.types.is_fixed_size_list(x.type)
            else np.asarray(x)
            for x in columns
        ]
        rows = np.column_stack(blocks)
        return rows[~np.isnan(rows[:, -1])]


class DriftTally(Tally):
    """Counts rows by the baseline's bins, a batch at a time."""

    def __init__(self, meta: FieldMeta, baseline: Baseline, kept_share: float = 1.0) -> None:
        """`kept_share` is that of any down-sampling of the rows to come."""
        self._meta, self._baseline, self._kept_share = meta, baseline, kept_share
        self._histograms = [*baseline.fields.values(), *baseline.finer.values(), *baseline.scores]
        self._sums = [np.zeros(len(own.rows)) for own in self._histograms]

    def add(self, columns: Sequence[Column], predicted: Floats, counts: Floats | None) -> None:
        """`counts` are the rows of the input that each stands for, if that is not always 1."""
        by_name = dict(zip(self._meta.feature_names, columns, strict=True))
        watched = [by_name[name] for name in (*self._baseline.fields, *self._baseline.finer)]
        if self._baseline.scores:
            watched += score_values(self._meta.target, predicted)
        for total, own, column in zip(self._sums, self._histograms, watched, strict=True):
            total += np.bincount(own.bins.assign(column), counts, len(total))

    def result(self) -> Drift | None:
        if not self._sums or not (n_rows := round(self._sums[0].sum())):
            return None
        baseline, sums = self._baseline, iter(self._sums)
        fields = {name: psi(own.rows, next(sums)) for name, own in baseline.fields.items()}
        for name, own in baseline.finer.items():
            fields[name] = psi_shown(fields[name], own.rows, next(sums) * self._kept_share)
        scores = [psi(own.rows, next(sums)) for own in baseline.scores]
        return as_drift(n_rows, fields, max(scores, default=None))


def as_drift(n_rows: int, fields: dict[str, float], score: float | None) -> Drift:
    ranked = sorted(fields.items(), key=lambda x: -x[1])
    rivals = ranked[:1] + ([] if score is None else [(SCORE, score)])
    name, value = max(rivals, key=lambda x: x[1])
    largest = {"name": name, "psi": value}
    return {"rows": n_rows, "fields": dict(ranked), "score": score, "largest": largest}


def drift_of_table(model_folder: Folder, table: PreparedTable) -> Drift | None:
    """Of the columns of all a prepared table's rows. It scores none, so the score has no PSI."""
    meta = FieldMeta.from_json(model_folder.read(META_FILE))
    baseline = replace(Baseline.read(model_folder, meta), scores=[])

    def count(rows: Rows) -> list[list[float]]:
        own = DriftTally(meta, baseline)
        columns = meta.from_raw([_column(field, table, rows) for field in meta.raw_fields])
        own.add(columns, np.empty(0), table.stand_for(rows))
        return own.to_json()

    tally = DriftTally(meta, baseline, table.negative_sample)
    for set_name in table.shards:
        for counts in table.map(count, set_name):
            tally.merge(counts)
    return tally.result()


def describe(drift: Drift) -> str:
    clauses = [] if drift["score"] is None else [f"{drift['score']:.3f} for the score"]
    for name, largest in list(drift["fields"].items())[:1]:
        clauses.append(f"at most {largest:.3f} for a column, which is {name!r}")
    return f"The PSI against training is {', and '.join(clauses)}."


def is_alarming(drift: Drift) -> bool:
    return drift["rows"] >= LEAST_ROWS and drift["largest"]["psi"] > LARGE


def _column(field: Field, table: PreparedTable, rows: Rows) -> Column:
    """A feature that the table lacks, or holds as another type, is missing in every row."""
    if table.types.get(field.name) == field.type:
        return as_column(rows.column(field.name))
    if field.vector:
        no_entries = np.zeros(0, np.float32), np.zeros(0, np.int64)
        return as_column(vector_array(*no_entries, np.zeros(len(rows) + 1, np.int64)))
    return as_column(pa.nulls(len(rows), pa.string() if field.is_categorical else pa.float64()))
