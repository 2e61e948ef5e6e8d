"""Transformed rows that come a piece at a time, for algorithms that learn from values, not bins."""

import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.data.shards import PreparedTable
from shardfit.data.values import as_column
from shardfit.fields.meta import FieldMeta
from shardfit.fields.transforms import transformed
from shardfit.store import Draft, Folder, to_json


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
    n_rows: int
    read: Callable[[], Iterator[ValueRows]]


def table_streams(prepared: Folder, fields: FieldMeta) -> dict[str, Stream]:
    table = PreparedTable.open(prepared)

    def read(set_name: str) -> Iterator[ValueRows]:
        for rows in table.read(set_name):
            columns = [as_column(rows.column(name)) for name in fields.feature_names]
            target = table.target.encode(rows.column(table.target.name))[:, None]
            inputs = transformed(fields.features, columns)
            yield ValueRows(rows.numbers, inputs, target, table.weights(rows))

    return {
        name: Stream(sum(map(len, table.read(name, []))), partial(read, name))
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
    draft.write("streams.json", to_json(index))


def read_streams(folder: Folder) -> dict[str, Stream]:
    def read(names: list[str]) -> Iterator[ValueRows]:
        for name in names:
            yield ValueRows(**np.load(io.BytesIO(folder.read(name)), allow_pickle=False))

    return {
        set_name: Stream(n_rows, partial(read, names))
        for set_name, (n_rows, names) in folder.read_json("streams.json").items()
    }
