"""Writes the same shards as `TableWriter`, with the parsing and the writing spread over a cluster.

A row's number and its set depend on all the rows before it. So tasks first parse the files into
staged pieces; this process then reads only the columns that decide the split; and more tasks put
each shard together from the pieces.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.data.labelled import LabelledRows, Rows
from shardfit.data.settings import TableSettings
from shardfit.data.shards import (
    ROW_NUMBER,
    ShardCutter,
    as_parquet,
    entries_of,
    from_parquet,
    numbered,
)
from shardfit.parallel.spread import Tasks, spread
from shardfit.storage.store import Draft, Folder

_MOST_TASKS = 1000  # more files than that are parsed in runs
_ENTRIES = "\0entries"  # beside the key columns: the size of each row's vector


@dataclass(frozen=True)
class _Piece:
    folder: Folder
    name: str
    first: int  # the number of its first row
    offset: int = 0  # what makes its stored numbers those of the whole input

    def read(self, prefix: str = "") -> pa.Table:
        table = from_parquet(self.folder.read(prefix + self.name))
        numbers = pa.array(table[ROW_NUMBER].to_numpy() + self.offset)
        return table.drop_columns([ROW_NUMBER]).append_column(ROW_NUMBER, numbers)


_Parsed = tuple[LabelledRows, list[_Piece]]  # a part of an input, with its counts
_Order = tuple[str, NDArray[np.int64], Sequence[_Piece]]  # a shard's name, rows and sources


class ClusterWriter:
    def __init__(self, draft: Draft, settings: TableSettings) -> None:
        self._draft, self._staged = draft, Draft(draft.folder, "staged")
        self._keys = list({*settings.targets, *filter(None, [settings.time, settings.group])})
        self._tasks = Tasks(partial(_assemble, draft.folder.url))
        self._parsed: dict[str, list[_Parsed]] = {}
        self._pieces: list[_Piece] = []  # of the input that is being read
        self._n_columns = 0
        self.sets: dict[str, ShardCutter] = {}

    def __enter__(self) -> "ClusterWriter":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            for cutter in self.sets.values():
                cutter.close()
            for checksums in self._tasks.finish():
                self._draft.adopt(checksums)
            self._staged.discard()

    def read(self, source: LabelledRows) -> Iterator[Rows]:
        """Its rows, with only the key columns. However often it is read, it is parsed once."""
        if source.set_name not in self._parsed:
            stage = partial(_stage, self._staged.folder, self._keys)
            self._parsed[source.set_name] = list(spread(stage, source.parts(_MOST_TASKS)))
        self._n_columns, self._pieces = len(source.kept) + 1, []
        for part, pieces in self._parsed[source.set_name]:
            for piece in pieces:
                shifted = replace(piece, first=piece.first + source.n_read, offset=source.n_read)
                self._pieces.append(shifted)
                keys = shifted.read("keys-")
                yield Rows(keys[ROW_NUMBER].to_numpy(), keys.drop_columns([ROW_NUMBER]))
            source.count_in(part)
        source.rejects.check_share()

    def keep(self, set_name: str, rows: Rows) -> None:
        cutter = ShardCutter(set_name, partial(self._order, self._pieces), self._n_columns)
        entries = rows.column(_ENTRIES).to_numpy() if _ENTRIES in rows.table.schema.names else None
        self.sets.setdefault(set_name, cutter).add(pa.table({ROW_NUMBER: rows.numbers}), entries)

    def _order(self, pieces: list[_Piece], name: str, table: pa.Table) -> None:
        numbers = table[ROW_NUMBER].to_numpy()
        first, last = (bisect_right(pieces, numbers[at], key=lambda x: x.first) for at in (0, -1))
        for checksums in self._tasks.add((name, numbers, pieces[first - 1 : last])):
            self._draft.adopt(checksums)


def _stage(staged: Folder, keys: list[str], part: LabelledRows) -> _Parsed:
    draft, pieces = Draft(staged, "part"), []

    def write(name: str, table: pa.Table) -> None:
        narrow, entries = table.select([*keys, ROW_NUMBER]), entries_of(table)
        if entries is not None:
            narrow = narrow.append_column(_ENTRIES, pa.array(entries))
        draft.write(name, as_parquet(table))
        draft.write(f"keys-{name}", as_parquet(narrow))
        pieces.append(_Piece(Folder(draft.folder.url), name, table[ROW_NUMBER][0].as_py()))

    cutter = ShardCutter("piece", write, len(part.kept) + 1)
    for table in map(numbered, part):
        cutter.add(table, entries_of(table))
    cutter.close()
    draft.finish()
    return part.without_files(), pieces


def _assemble(draft_url: str, order: _Order) -> dict[str, str]:
    name, numbers, pieces = order
    tables = (piece.read() for piece in pieces)
    own = [table.filter(np.isin(table[ROW_NUMBER].to_numpy(), numbers)) for table in tables]
    return {name: Draft.at(draft_url).write(name, as_parquet(pa.concat_tables(own)))}
