"""Turns raw batches into typed rows that can be learned from, and counts those that cannot."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.data.columns import USUAL_MISSING, ColumnType
from shardfit.data.reader import Batch, TableFile, read_batches
from shardfit.data.settings import TableSettings
from shardfit.data.target import Target
from shardfit.errors import InputError

LARGEST = float(np.finfo(np.float32).max)  # of a target or a weight

_ADVICE = (
    " If that stands for a missing value, list it in data.missing;"
    " if the column holds categories, list the column in data.categorical."
)


@dataclass(frozen=True)
class Rows:
    numbers: NDArray[np.int64]  # each row's position in its input, counted from 0
    table: pa.Table

    def __len__(self) -> int:
        return len(self.numbers)

    def where(self, keep: NDArray[np.bool_]) -> "Rows":
        return self if keep.all() else Rows(self.numbers[keep], self.table.filter(keep))

    def column(self, name: str) -> pa.Array:
        return self.table[name].combine_chunks()


class LabelledRows:
    """The usable rows of some files. With a `target`, labels that it lacks are left out too."""

    def __init__(
        self,
        files: Sequence[TableFile],
        types: dict[str, ColumnType],
        settings: TableSettings,
        target: Target | None,
    ) -> None:
        self._files, self._types, self._settings, self._target = files, types, settings, target
        self.n_read = 0
        self.left_out: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Rows]:
        for batch in read_batches(self._files, list(self._types)):
            table = pa.table({name: self._typed(batch, name) for name in self._types})
            rows = Rows(np.arange(self.n_read, self.n_read + len(batch)), table)
            self.n_read += len(batch)
            keep = np.ones(len(batch), bool)
            for reason, applies in self._faults(batch, rows):
                self.left_out += Counter({reason: int((keep & applies).sum())})
                keep &= ~applies
            if keep.any():
                yield rows.where(keep)

    def nothing_usable(self, key: str) -> InputError:
        where = self._files[0].url + (" and the files after it" if len(self._files) > 1 else "")
        if not self.n_read:
            return InputError(f"{key}: the table in {where} is empty: it has no rows.")
        return InputError(
            f"{key}: every row of {where} is left out: {describe_left_out(self.left_out)}. "
            f"The target is column {self._settings.target!r}."
        )

    def _typed(self, batch: Batch, name: str) -> pa.Array:
        settings, missing = self._settings, self._settings.missing
        if name == settings.target and name not in settings.categorical:
            labels = settings.positive + settings.negative
            missing = missing + [word for word in USUAL_MISSING if word not in labels]
        return batch.typed(name, self._types[name], missing, _ADVICE)

    def _faults(self, batch: Batch, rows: Rows) -> Iterator[tuple[str, NDArray[np.bool_]]]:
        name = self._settings.target
        target = rows.column(name)
        if self._types[name] == "number":
            is_huge = np.abs(target.to_numpy(False)) > LARGEST
            _refuse(batch, name, is_huge, "a target cannot be infinite or beyond float32's range")
        yield "missing target", target.is_null().to_numpy(False)
        if self._target:
            yield "label in no class", np.isnan(self._target.encode(target))
        if self._settings.weight is not None:
            name = self._settings.weight
            weight = rows.column(name).to_numpy(False)
            rule = "a weight cannot be negative, infinite or beyond float32's range"
            _refuse(batch, name, (weight < 0) | (weight > LARGEST), rule)
            yield "missing weight", np.isnan(weight)
            yield "zero weight", weight == 0


def describe_left_out(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} ({reason})" for reason, count in counts.items())


def _refuse(batch: Batch, name: str, is_bad: NDArray[np.bool_], rule: str) -> None:
    if is_bad.any():
        index = int(is_bad.argmax())
        value = batch.cells[name][index].as_py()
        raise InputError(f"{batch.place(index, name)}: {rule}, but this is {value}.")
