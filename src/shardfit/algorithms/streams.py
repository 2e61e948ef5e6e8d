"""Transformed rows that come a piece at a time, for algorithms that learn from values, not bins."""

import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.data.labelled import Rows
from shardfit.data.shards import PreparedTable
from shardfit.data.values import as_column
from shardfit.fields.meta import FieldMeta
from shardfit.fields.transforms import transformed
from shardfit.parallel import peers
from shardfit.parallel.progress import note_progress
from shardfit.storage.store import Draft, Folder, to_json

FILE_NAME = "streams.json"


@dataclass(frozen=True)
class ValueRows:
    numbers: NDArray[np.int64]
    inputs: NDArray[np.float32]  # (rows, inputs)
    target: NDArray[np.float64]  # (rows, targets): values, or class numbers
    weight: NDArray[np.float64] | None = None  # above zero

    @property
    def weights(self) -> NDArray[np.float64]:
        return np.ones(len(self.numbers)) if self.weight is None else self.weight


@dataclass(frozen=True)
class Stream:
    """On a cluster, the processes take the pieces in turns, and `read` gives this one's."""

    n_rows: int  # in all
    read: Callable[[], Iterator[ValueRows]]


def value_rows(table: PreparedTable, fields: FieldMeta, rows: Rows) -> ValueRows:
    columns = [as_column(rows.column(name)) for name in fields.feature_names]
    target = np.column_stack([x.encode(rows.column(x.name)) for x in table.target.each])
    inputs = transformed(fields.features, columns)
    return ValueRows(rows.numbers, inputs, target, table.weights(rows))


def table_streams(prepared: Folder, fields: FieldMeta) -> dict[str, Stream]:
    table = PreparedTable.open(prepared)
    own = {name: shards[peers.rank() :: peers.count()] for name, shards in table.shards.items()}
    table = replace(table, shards=own)

    def count(set_name: str) -> int:
        n_rows = 0
        for rows in table.read(set_name, []):
            n_rows += len(rows)
            note_progress()
        return peers.total(n_rows)

    def read(set_name: str) -> Iterator[ValueRows]:
        return (value_rows(table, fields, rows) for rows in table.read(set_name))

    return {
        name: Stream(count(name), partial(read, name))
        for name in ("train", "valid")
        if name in table.shards
    }


def write_streams(draft: Draft, streams: Mapping[str, Stream]) -> None:
    """Carries them to a child process."""
    index = {}
    for set_name, stream in streams.items():
        names = []
        for at, rows in enumerate(stream.read()):
            buffer = io.BytesIO()
            arrays: dict[str, Any] = vars(rows) | {"weight": rows.weights}
            np.savez(buffer, **arrays)
            names.append(f"{set_name}-{at:05}.npz")
            draft.write(names[-1], buffer.getvalue())
        index[set_name] = stream.n_rows, names
    draft.write(FILE_NAME, to_json(index))


def read_streams(folder: Folder) -> dict[str, Stream]:
    def read(names: list[str]) -> Iterator[ValueRows]:
        for name in names[peers.rank() :: peers.count()]:
            yield ValueRows(**np.load(io.BytesIO(folder.read(name)), allow_pickle=False))

    return {
        set_name: Stream(n_rows, partial(read, names))
        for set_name, (n_rows, names) in folder.read_json(FILE_NAME).items()
    }
