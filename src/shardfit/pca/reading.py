"""Reads a job's files as blocks of numbers, through the reader that every table goes through."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.algorithms.interface import Source
from shardfit.algorithms.summaries import counted
from shardfit.data.batch import Batch
from shardfit.data.columns import ColumnType
from shardfit.data.dialect import Expected
from shardfit.data.filtering import RowFilter
from shardfit.data.formats.libsvm import FEATURES, LABEL
from shardfit.data.labelled import describe_left_out
from shardfit.data.numbers import looks_numeric
from shardfit.data.reader import HEAD_ROWS, TableFile, describe_files, doubts_of, read_batches
from shardfit.data.rejects import Rejects
from shardfit.data.settings import TableSettings
from shardfit.data.table import open_table
from shardfit.errors import InputError, listing, suggestion
from shardfit.hashing import row_uniforms
from shardfit.parallel.spread import spread
from shardfit.parallel.threads import runs_of
from shardfit.pca.array_column import is_array_type, usual_length
from shardfit.pca.inputs import Inputs
from shardfit.pca.matrix import Block
from shardfit.pca.shards import read_block, write_block
from shardfit.storage.store import Draft, Folder

_CHOOSE = "Name the inputs in model.input_columns, or list the others in data.ignore."

_MOST_TASKS = 1000  # more files than that are parsed in runs


class Reader:
    def __init__(self, source: Source, named: list[str] | None) -> None:
        first = _first_file(source, named)
        arrays = [x.name for x in first.format.schema or () if is_array_type(x.type)]
        self._settings = _settings_for(first, source.settings, named, arrays)
        self._files, self._survey, conventions = open_table(source.urls, self._settings, None)

        types, missing = self._survey.types, self._settings.missing
        types = {name: types[name] for name in named or types}
        if first.is_libsvm:
            self.inputs = Inputs("libsvm", {FEATURES: "vector"}, missing=missing)
        elif len(types) == 1 and (name := next(iter(types))) in arrays:
            self.inputs = Inputs("array", types, _width_of(self._files["train"], name), missing)
        else:
            _require_numbers(first, types)
            self.inputs = Inputs("columns", types, len(types), missing, conventions)
        self.left_out: dict[str, dict[str, int]] = {}
        self.warnings: list[str] = []

    @property
    def notes(self) -> list[str]:
        notes = [f"data.{x} is read as {describe_files(self._files[x])}." for x in self._files]
        names, width = listing(self.inputs.types), self.inputs.width
        return (
            notes
            + {
                "columns": [f"The inputs are {counted(width, 'column')}: {names}."],
                "array": [f"The input is {names}, with {width:,} numbers in each row."],
                "libsvm": ["The inputs are the indices in the training rows. Labels are not used."],
            }[self.inputs.kind]
        )

    def blocks(
        self,
        rejects_file: IO[bytes] | None = None,
        head_only: bool = False,
        staging: Folder | None = None,
    ) -> Iterator[tuple[str, Block]]:
        """Each block of usable rows, after the name of its set.

        With `staging`, a cluster's tasks parse the files, and pass the blocks through there.
        """
        for name in sorted(self._files, key=["train", "valid", "test"].index):
            share, n_rows = self._settings.valid_share if name == "train" else 0, 0
            for block in self._read(name, rejects_file, staging):
                numbers = np.arange(n_rows, n_rows := n_rows + block.shape[0])
                validates = row_uniforms(self._settings.seed, "validation", numbers) < share
                if validates.any():
                    yield "valid", block[validates]
                if not validates.all():
                    yield name, block[~validates] if validates.any() else block
                if head_only and n_rows >= HEAD_ROWS:
                    break
            if not n_rows:
                why = describe_left_out(self.left_out[name])
                problem = f"every row is left out: {why}" if why else "there are no rows"
                raise InputError(f"data.{name}: in {self._files[name][0].url}, {problem}.")

    def _read(
        self, name: str, rejects_file: IO[bytes] | None, staging: Folder | None
    ) -> Iterator[Block]:
        row_filter = self._settings.filter_of(name)
        tested = {x: self._survey.types_to_read[x] for x in row_filter.names} if row_filter else {}
        rejects, words = (
            Rejects(self._settings.max_malformed, rejects_file),
            self._survey.missing_words,
        )
        parser = Parser(self._files[name], self.inputs, row_filter, tested, words, rejects)
        yield from parser.by_tasks(staging) if staging and len(parser.files) > 1 else parser
        rejects.check_share()
        self.left_out[name] = dict(parser.left_out)
        self.warnings += doubts_of(self._files[name]).values()
        if rejects.count:
            self.warnings.append(f"The first malformed row of data.{name} is {rejects.first}")


def _first_file(source: Source, named: list[str] | None) -> TableFile:
    urls, settings = source.urls, source.settings
    files = (TableFile(url, settings, Expected(named or ())) for url in urls["train"])
    if (first := next((file for file in files if file.names), None)) is None:
        raise InputError(f"data.train: {urls['train'][0]} is empty.")
    # With no target to look for, nothing else would show that a file has no header row.
    names = first.format.names
    is_guessed = settings.header is None and settings.columns is None and not first.format.schema
    is_counted = first.data_names == [str(at) for at in range(len(first.data_names))]  # by pandas
    if is_guessed and not is_counted and not looks_numeric(pa.array(names)).false_count:
        raise InputError(
            f"The first row of {first.url} is all numbers. Set data.header to false if it is "
            "data, or to true if it names the columns."
        )
    return first


def _settings_for(
    first: TableFile, settings: TableSettings, named: list[str] | None, arrays: list[str]
) -> TableSettings:
    """Those under which the table's survey keeps just the inputs."""
    if first.is_libsvm:
        if named not in (None, [FEATURES]):
            raise InputError(f"model.input_columns: {first.url} is libsvm. Leave it out.")
        return replace(settings, target=LABEL)
    edited: dict[str, ColumnType | None] = dict.fromkeys(arrays, "vector")
    if named is not None:
        check_named(named, first.data_names, first.url, "model.input_columns")
        if both := set(named) & set(settings.ignore):
            raise InputError(f"{listing(both)} is in both model.input_columns and data.ignore.")
        edited |= dict.fromkeys(set(first.names) - set(named))
    return replace(settings, edited=edited)


def check_named(named: Sequence[str], present: Sequence[str], source: str, key: str) -> None:
    if not named or len(set(named)) < len(named):
        raise InputError(f"{key} must name one column or more, and each only once.")
    for name in sorted(set(named) - set(present)):
        hint = suggestion(name, present) or f" Its columns are {listing(present)}."
        raise InputError(f"{key}: {source} has no column {name!r}.{hint}")


def _require_numbers(first: TableFile, types: dict[str, ColumnType]) -> None:
    if arrays := [name for name, to in types.items() if to == "vector"]:
        raise InputError(
            f"{first.url} has arrays in {listing(arrays)}, among other columns. PCA takes one "
            f"column of arrays, or columns of numbers. {_CHOOSE}"
        )
    if others := [name for name, to in types.items() if to not in ("number", "boolean")]:
        raise InputError(
            f"PCA takes numbers, but {first.url} has text or dates in {listing(others)}. "
            f"{_CHOOSE} If they are numbers after all, list them in data.numeric."
        )


def _width_of(files: Sequence[TableFile], name: str) -> int:
    for batch in read_batches(files, [name]):
        if is_array_type(batch.cells[name].type) and (length := usual_length(batch.cells[name])):
            return length
    raise InputError(f"data.train: {files[0].url} has no row with numbers in {name!r}.")


@dataclass(frozen=True)
class Parser:
    """Turns one input's files into blocks of usable rows, here or in a cluster's tasks."""

    files: Sequence[TableFile]
    inputs: Inputs
    row_filter: RowFilter | None
    tested: dict[str, ColumnType]  # the filter's columns
    missing_words: Mapping[str, Sequence[str]]  # of some columns, besides `inputs.missing`
    rejects: Rejects
    left_out: Counter[str] = field(default_factory=Counter)

    def __iter__(self) -> Iterator[Block]:
        passes = self.row_filter.bind(self.tested) if self.row_filter else None

        def wanted(batch: Batch) -> NDArray[np.bool_] | None:
            typed = {
                x: batch.typed(x, to, [*self.inputs.missing, *self.missing_words.get(x, ())])
                for x, to in self.tested.items()
            }
            return passes(pa.table(typed), batch.cells) if passes else None

        for batch in read_batches(self.files, list(self.inputs.types | self.tested)):
            block, malformed = self.rejects.screen(batch, lambda x: self.inputs.block(x, wanted(x)))
            n_filtered = len(batch) - block.shape[0] - len(malformed)
            self.left_out.update(
                +Counter({"malformed": len(malformed), "filtered out": n_filtered})
            )
            yield block

    def by_tasks(self, staging: Folder) -> Iterator[Block]:
        """The very same blocks."""
        parts = (
            replace(self, files=self.files[run], rejects=self.rejects.part(), left_out=Counter())
            for run in runs_of(len(self.files), -(-len(self.files) // _MOST_TASKS))
        )
        for folder, names, rejects, left_out in spread(partial(_stage, staging), parts):
            self.rejects.count_in(rejects)
            self.left_out.update(left_out)
            yield from (read_block(folder, name) for name in names)
            Draft.at(folder.url).discard()


def _stage(staging: Folder, part: Parser) -> tuple[Folder, list[str], Rejects, Counter[str]]:
    draft = Draft(staging, "part")
    names = [write_block(draft, f"{at:05}", block) for at, block in enumerate(part)]
    return draft.finish(), names, part.rejects, part.left_out
