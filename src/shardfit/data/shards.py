"""The prepared table: typed Parquet shards, and `table.json`, which describes them."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shardfit.data.columns import ColumnType
from shardfit.data.conventions import Conventions
from shardfit.data.labelled import Rows
from shardfit.data.overlap import Background
from shardfit.data.target import Target
from shardfit.data.vectors import VECTOR
from shardfit.store import Draft, Folder, check_format, to_json

FORMAT = 2
_SHARD_CELLS = 1 << 22
_SAMPLED_VALUES = 512
_ROW_NUMBER = ""  # the one name that no column of the user's can have


class ShardWriter:
    """Cuts rows into shards of one size, so that they do not depend on how the input was cut."""

    def __init__(self, draft: Draft, set_name: str, background: Background) -> None:
        self._draft, self._set_name, self._background = draft, set_name, background
        self._pending: list[pa.Table] = []
        self.names: list[str] = []
        self.n_rows = 0

    def add(self, rows: Rows) -> None:
        self.n_rows += len(rows)
        self._pending.append(rows.table.append_column(_ROW_NUMBER, pa.array(rows.numbers)))
        while shard_rows := _rows_of_full_shard(table := pa.concat_tables(self._pending)):
            self._write(table[:shard_rows])
            self._pending = [table[shard_rows:]]

    def close(self) -> None:
        if any(map(len, self._pending)):
            self._write(pa.concat_tables(self._pending))

    def _write(self, table: pa.Table) -> None:
        self.names.append(name := f"{self._set_name}-{len(self.names):05}.parquet")
        self._background.run(lambda: self._draft.write(name, _as_parquet(table)))


def _as_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    texts = [field.name for field in table.schema if pa.types.is_string(field.type)]
    codecs: Any = "lz4"
    if VECTOR not in table.schema.types:
        codecs = {name: "lz4" if _shrinks(table[name]) else "none" for name in table.column_names}
    pq.write_table(table, sink, use_dictionary=texts, compression=codecs, write_statistics=False)
    return sink.getvalue()


def _shrinks(column: pa.ChunkedArray) -> bool:
    """Going by its first values. To compress measurements takes long and saves little."""
    if column.type != pa.float64():
        return True
    sample = column[:_SAMPLED_VALUES].to_numpy().tobytes()
    return 3 * len(pa.compress(sample, "lz4")) < len(sample)


def _rows_of_full_shard(table: pa.Table) -> int:
    """How many of the first rows fill a shard, or 0 if all do not. An entry counts as a cell."""
    if vectors := [column for column in table.columns if column.type == VECTOR]:
        cells = np.cumsum(pc.list_value_length(vectors[0]).to_numpy() + table.num_columns)
        n_rows = int(np.searchsorted(cells, _SHARD_CELLS)) + 1
    else:
        n_rows = max(_SHARD_CELLS // table.num_columns, 1024)
    return n_rows if n_rows <= len(table) else 0


@dataclass(frozen=True)
class PreparedTable:
    folder: Folder
    types: dict[str, ColumnType]
    ignored: list[str]
    target: Target
    weight: str | None
    missing: list[str]
    shards: dict[str, list[str]]  # for "train", and perhaps "valid" and "test"
    conventions: Conventions
    time: str | None = None
    group: str | None = None
    negative_sample: float = 1.0

    @property
    def features(self) -> list[str]:
        others = self.target.name, self.weight, self.time, self.group
        return [name for name in self.types if name not in others]

    def read(self, set_name: str, names: list[str] | None = None) -> Iterator[Rows]:
        """A set's rows, a shard at a time, with the named columns or else all."""
        sampled = self.negative_sample if set_name == "train" else 1.0
        for shard in self.shards.get(set_name, []):
            table = pq.ParquetFile(pa.BufferReader(self.folder.read(shard))).read(
                None if names is None else [*names, _ROW_NUMBER]
            )
            yield Rows(table[_ROW_NUMBER].to_numpy(), table.drop_columns([_ROW_NUMBER]), sampled)

    def weights(self, rows: Rows) -> NDArray[np.float64] | None:
        given = None if self.weight is None else rows.column(self.weight).to_numpy()
        if (counts := self.stand_for(rows)) is None:
            return given
        return counts if given is None else counts * given

    def stand_for(self, rows: Rows) -> NDArray[np.float64] | None:
        """How many rows of the input each one stands for, if that is not always 1."""
        if rows.negative_sample == 1:
            return None
        is_negative = self.target.encode(rows.column(self.target.name)) == 0
        return np.where(is_negative, 1 / rows.negative_sample, 1.0)

    def save(self, draft: Draft) -> None:
        stored = asdict(self)
        del stored["folder"]
        draft.write("table.json", to_json({"format": FORMAT, **stored}))

    @classmethod
    def open(cls, folder: Folder) -> "PreparedTable":
        stored: dict[str, Any] = folder.read_json("table.json")
        check_format(stored, FORMAT, folder.path("table.json"))
        del stored["format"]
        stored["conventions"] = Conventions(**stored["conventions"])
        return cls(folder, target=Target(**stored.pop("target")), **stored)
