"""Turns raw batches into typed rows that can be learned from, and counts those that cannot."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfit.data.columns import USUAL_MISSING, as_text, is_string
from shardfit.data.deriving import Formulas
from shardfit.data.identity import FLOAT32_WHOLES, FLOAT64_WHOLES
from shardfit.data.reader import Batch, TableFile, doubts_of
from shardfit.data.rejects import Rejects
from shardfit.data.settings import TableSettings
from shardfit.data.side_files import INIT_SCORES
from shardfit.data.small_files import read_joined
from shardfit.data.survey import Survey
from shardfit.data.target import Target, as_labels
from shardfit.data.values import as_column, with_codes
from shardfit.errors import InputError, listing
from shardfit.parallel.threads import runs_of

LARGEST = float(np.finfo(np.float32).max)  # of a target or a weight

# Reasons to leave a row out that the job itself gives.
_ASKED_FOR = "filtered out", "down-sampled", "group in training", "zero weight"

_MOST_SPELLINGS = 10_000  # of a column
_ROUNDED_ID = r"^-?\d(\.\d+)?[eE]\+?(1[6-9]|[2-9]\d)$|^-?\d\.\d{1,5}E\+1[1-5]$"  # or by Excel

_Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Rows:
    numbers: NDArray[np.int64]  # each row's position in its input, counted from 0
    table: pa.Table
    negative_sample: float = 1.0  # the share of its set's negative rows that were kept

    def __len__(self) -> int:
        return len(self.numbers)

    def where(self, keep: _Mask) -> "Rows":
        if keep.all():
            return self
        kept = np.flatnonzero(keep)
        return replace(self, numbers=self.numbers[kept], table=self.table.take(kept))

    def column(self, name: str) -> pa.Array:
        chunks = self.table[name]  # to combine just one would copy it
        return chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()


class LabelledRows:
    """The usable rows of some files. With a `target`, labels that it lacks are left out too."""

    def __init__(
        self,
        files: Sequence[TableFile],
        columns: Survey,
        settings: TableSettings,
        target: Target | None,
        rejects: Rejects,
        set_name: str,
    ) -> None:
        self._files, self._settings, self.kept = files, settings, list(columns.types)
        self.set_name = set_name
        row_filter = settings.filter_of(set_name)
        needed = {*self.kept, *(row_filter.names if row_filter else ()), INIT_SCORES.column}
        self._types = {name: to for name, to in columns.types_to_read.items() if name in needed}
        self._formulas = Formulas(settings.derive)
        self._derived = [name for name in self._formulas.names if name in columns.types]
        self._passes = row_filter.bind(self._types) if row_filter else None
        self._needs_time = set_name == "train" and settings.split == "time"
        self._target, self.rejects = target, rejects
        self._missing_words = dict(columns.missing_words)
        labels = settings.positive + settings.negative
        for name in {*settings.targets} - {*settings.categorical}:
            self._missing_words[name] = [x for x in USUAL_MISSING if x not in labels]
        self._partition_keys = list({key for x in files for key in x.partition} & {*self._types})
        self._unknown: tuple[Target, list[str]] | None = None  # the first labels in no class
        self._verbatim, self._features = (
            columns.verbatim,
            {*self.kept} - {*settings.roles, *self._derived},
        )
        self.spellings: dict[str, set[str]] = {}  # of categories, other than the canonical
        self.doubts: dict[str, str] = {}  # a warning of each kind
        self.n_read = 0
        self.left_out: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Rows]:
        for batch in read_joined(self._files, list(self._types)):
            table, malformed = self.rejects.screen(batch, self._typed)
            self._note(batch, table)
            keep = _are_filled(table.drop_columns(self._partition_keys))
            n_empty = int((~keep).sum()) - len(malformed)
            self.left_out += Counter({"malformed": len(malformed), "empty": n_empty})
            if self._passes:
                self._leave_out(keep, ~self._passes(table, batch.cells), "filtered out")
            table = self._with_residual(self._with_derived(table))
            # Those rows get no number, so the others' are as in a file without them.
            rows = Rows(self.n_read + np.cumsum(keep) - 1, table.select(self.kept))
            self.n_read += int(keep.sum())
            for reason, applies in self._faults(batch, rows, keep.copy()):
                self._leave_out(keep, applies, reason)
            if keep.any():
                yield rows.where(keep)
        self.doubts = doubts_of(self._files) | self.doubts
        self.rejects.check_share()

    def parts(self, most: int) -> Iterator["LabelledRows"]:
        """Runs of its files, to be read elsewhere and then counted in."""
        for run in runs_of(len(self._files), -(-len(self._files) // most)):
            part = copy(self)
            part._files, part.rejects = self._files[run], self.rejects.part()
            part.left_out, part.spellings, part.doubts = Counter(), {}, {}
            yield part

    def without_files(self) -> "LabelledRows":
        """Just what it has counted."""
        counts = copy(self)
        counts._files, counts._passes = [], None
        return counts

    def count_in(self, part: "LabelledRows") -> None:
        self.n_read += part.n_read
        self.left_out += part.left_out
        self._unknown = self._unknown or part._unknown
        self.doubts = part.doubts | self.doubts
        for name, texts in part.spellings.items():
            self._add_spellings(name, texts)
        self.rejects.count_in(part.rejects)

    def nothing_usable(self, key: str) -> InputError:
        where = self._files[0].url + (" and the files after it" if len(self._files) > 1 else "")
        if not self.left_out:
            return InputError(f"{key}: the table in {where} is empty: it has no rows.")
        message = f"{key}: every row of {where} is left out: {describe_left_out(self.left_out)}."
        if self._unknown:
            target, labels = self._unknown
            message += f" The target is column {target.name!r}. {target.explain_unknown(labels)}"
        elif self.n_read or not self._passes:
            message += f" The target is column {listing(self._settings.targets)}."
        return InputError(message)

    def _leave_out(self, keep: _Mask, applies: _Mask, reason: str) -> None:
        self.left_out += Counter({reason: int((keep & applies).sum())})
        keep &= ~applies

    def _typed(self, batch: Batch) -> pa.Table:
        columns = {}
        for name, to in self._types.items():
            missing = [*self._settings.missing, *self._missing_words.get(name, ())]
            columns[name] = batch.typed(name, to, missing, self._verbatim.get(name, ()))
            if to == "number" and name in self._features and batch.cells[name].type == pa.float32():
                columns[name] = with_codes(batch, name, columns[name], self._settings.wide_codes)
        return pa.table(columns)

    def _with_derived(self, table: pa.Table) -> pa.Table:
        sources = self._formulas.sources(self._derived)
        raw = {name: as_column(table[name].combine_chunks()) for name in sources}
        derived = self._formulas.columns(self._derived, self._types, raw)
        self._formulas.refuse_rounded_away(derived, self._types, raw)
        for name, values in derived.items():
            table = table.append_column(name, pa.array(values, from_pandas=True))
        return table

    def _with_residual(self, table: pa.Table) -> pa.Table:
        if not self._settings.init_files:
            return table
        name = self._settings.target
        residual = pc.subtract(table[name], table[INIT_SCORES.column])
        return table.set_column(table.column_names.index(name), name, residual)

    def _note(self, batch: Batch, table: pa.Table) -> None:
        for name in self._features:
            if self._types[name] == "category" and is_string(batch.cells[name].type):
                written = as_text(batch.cells[name])
                if (differs := pc.not_equal(written, table[name].combine_chunks())).true_count:
                    self._add_spellings(name, pc.unique(written.filter(differs)).to_pylist())
        group = self._settings.group
        if group and "ids" not in self.doubts and (row := first_rounded(batch.cells[group])) >= 0:
            self.doubts["ids"] = (
                f"{batch.place(row, group)}: {batch.cells[group][row].as_py()!r} was stored as a "
                "float, which has lost its last digits. Where another file has the id whole, the "
                "group may lie on both sides of the split. Save the column as text or integers."
            )

    def _add_spellings(self, name: str, texts: Iterable[str]) -> None:
        known = self.spellings.setdefault(name, set())
        known.update(texts)
        if len(known) > _MOST_SPELLINGS:
            self.spellings[name] = set(sorted(known)[:_MOST_SPELLINGS])

    def _faults(self, batch: Batch, rows: Rows, wanted: _Mask) -> Iterator[tuple[str, _Mask]]:
        for name in self._settings.targets:
            column = rows.column(name)
            if self._types[name] == "number":
                rule = "a target cannot be infinite or beyond float32's range"
                _refuse(batch, name, wanted & (np.abs(column.to_numpy(False)) > LARGEST), rule)
            yield "missing target", column.is_null().to_numpy(False)
        for target in self._target.each if self._target else ():
            column = rows.column(target.name)
            is_unknown = np.isnan(target.encode(column))
            if is_unknown.any() and not self._unknown:
                unknown = column.filter(is_unknown).drop_null().unique()
                labels = as_labels(unknown, target.type).to_pylist()
                self._unknown = (target, labels) if labels else None
            yield "label in no class", is_unknown
        if self._settings.weight is not None:
            name = self._settings.weight
            weight = rows.column(name).to_numpy(False)
            rule = "a weight cannot be negative, infinite or beyond float32's range"
            _refuse(batch, name, wanted & ((weight < 0) | (weight > LARGEST)), rule)
            yield "missing weight", np.isnan(weight)
            yield "zero weight", weight == 0
        if self._needs_time and self._settings.time is not None:
            yield "missing time", rows.column(self._settings.time).is_null().to_numpy(False)


def reasons_asked_for(settings: TableSettings) -> list[str]:
    lists_labels = bool(settings.positive and settings.negative)
    return [*_ASKED_FOR, *["label in no class"] * lists_labels]


def describe_left_out(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} ({reason})" for reason, count in counts.items())


def _are_filled(table: pa.Table) -> _Mask:
    if not table.columns or not all(column.null_count for column in table.columns):
        return np.ones(len(table), bool)
    return np.any([column.is_valid().to_numpy() for column in table.columns], axis=0)


def first_rounded(ids: pa.Array) -> int:
    """The first row whose id is too long for the float that held it, or -1."""
    if pa.types.is_floating(ids.type):
        limit = FLOAT64_WHOLES if pa.types.is_float64(ids.type) else FLOAT32_WHOLES
        return pc.index(pc.greater(pc.abs(ids.cast(pa.float64())), float(limit)), True).as_py()
    if is_string(ids.type):
        return pc.index(pc.match_substring_regex(as_text(ids), _ROUNDED_ID), True).as_py()
    return -1


def _refuse(batch: Batch, name: str, is_bad: _Mask, rule: str) -> None:
    if is_bad.any():
        index = int(is_bad.argmax())
        value = batch.cells[name][index].as_py()
        raise InputError(f"{batch.place(index, name)}: {rule}, but this is {value}.")
