"""Reads an extract's ids and times from its files, since the prepared table has only some rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.algorithms.interface import Source
from shardfit.data.batch import Batch
from shardfit.data.columns import USUAL_MISSING, ColumnType
from shardfit.data.dialect import Expected
from shardfit.data.identity import texts_by_value
from shardfit.data.reader import TableFile, read_batches
from shardfit.data.rejects import Rejects
from shardfit.data.table import open_table
from shardfit.errors import InputError, listing, suggestion


class Piece(NamedTuple):
    """The rows of a batch that are well formed and pass the job's filter."""

    batch: Batch
    rows: NDArray[np.int64]  # their places in the batch
    ids: list[pa.Array]  # texts, with one spelling for each value
    times: pa.Array | None
    has_label: NDArray[np.bool_]


def require_id_columns(source: Source, names: Sequence[str]) -> list[str]:
    """Returns the columns of the first training file."""
    present: dict[str, list[str]] = {}
    expected = Expected([*source.settings.targets, *names])
    for input_name, urls in source.urls.items() if names else ():
        files = (TableFile(url, source.settings, expected) for url in urls)
        if not (file := next((file for file in files if file.names), None)):
            continue
        if file.is_libsvm:
            raise InputError(f"checks.unique: {file.url} is libsvm, so it has no column of ids.")
        for name in (name for name in names if name not in file.names):
            hint = suggestion(name, file.names) or f" Its columns are {listing(file.names)}."
            raise InputError(f"checks.unique: {file.url} has no column {name!r}.{hint}")
        present[input_name] = file.names
    return present.get("train", [])


class Extract:
    def __init__(self, source: Source, ids: Sequence[str], time: str | None) -> None:
        settings, present = source.settings, require_id_columns(source, ids)
        if not settings.target:  # so the other columns may be of any type, such as arrays
            settings = replace(settings, ignore=[name for name in present if name not in ids])
        self._files, self._survey, _ = open_table(source.urls, settings, source.precedent)
        for file in (file for own in self._files.values() for file in own if file.names):
            file.adopt(file.notation, {}, settings.missing)  # float64 would round a long id
        self._settings, self.ids, self._time = settings, ids, time
        self.types: dict[str, ColumnType] = self._survey.types_to_read
        self.inputs = list(self._files)

    def read(self, input_name: str) -> Iterator[Piece]:
        row_filter, targets = self._settings.filter_of(input_name), self._settings.targets
        passes = row_filter.bind(self.types) if row_filter else None
        times = [self._time] if self._time else []
        typed = [*(row_filter.names if row_filter else ()), *targets, *times]
        typed += [name for name in self.ids if self.types.get(name) == "date"]
        typed = list(dict.fromkeys(typed))
        rejects = Rejects(1.0)  # `prepare` has held them to the job's limit
        for batch in read_batches(self._files[input_name], list({*typed, *self.ids})):
            (table, ids), malformed = rejects.screen(batch, partial(self._columns, typed))
            keep = np.array(passes(table, batch.cells)) if passes else np.ones(len(batch), bool)
            keep[malformed] = False
            has_label = np.ones(len(batch), bool)
            for name in targets:
                has_label &= table[name].is_valid().to_numpy()
            rows = np.flatnonzero(keep)
            own_times = table[self._time].combine_chunks().take(rows) if self._time else None
            yield Piece(batch, rows, [x.take(rows) for x in ids], own_times, has_label[rows])

    def _columns(self, names: list[str], batch: Batch) -> tuple[pa.Table, list[pa.Array]]:
        typed = {name: batch.typed(name, self.types[name], self._missing(name)) for name in names}
        ids = [
            typed[name].cast(pa.string())
            if self.types.get(name) == "date"
            else texts_by_value(batch.typed(name, "category", self._missing(name)))
            for name in self.ids
        ]
        return pa.table(typed), ids

    def _missing(self, name: str) -> list[str]:
        settings, words = self._settings, self._survey.missing_words
        usual = [x for x in USUAL_MISSING if x not in (*settings.positive, *settings.negative)]
        is_open = name in (*self.ids, *settings.targets) and name not in settings.categorical
        return [*settings.missing, *words.get(name, usual if is_open else ())]
