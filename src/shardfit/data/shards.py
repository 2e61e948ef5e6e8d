"""The prepared table: typed Parquet shards, and `table.json`, which describes them."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfit.data.columns import ColumnType
from shardfit.data.conventions import Conventions
from shardfit.data.labelled import Rows
from shardfit.data.target import Target
from shardfit.data.vectors import VECTOR
from shardfit.parallel.spread import is_on_cluster, spread
from shardfit.parallel.threads import runs_of
from shardfit.storage.store import Draft, Folder, check_format, to_json

T = TypeVar("T")

FORMAT = 4  # the second had no `spellings`, and the third no `derive`
_SHARD_CELLS = 1 << 22
_SAMPLED_VALUES = 512
_RUN_SHARDS = 16
ROW_NUMBER = ""  # the one name that no column of the user's can have


class ShardCutter:
    """Cuts rows into shards of one size, so that they do not depend on how the input was cut."""

    def __init__(self, set_name: str, write: Callable[[str, pa.Table], None], n_columns: int):
        """`n_columns` is that of a shard. The tables that are added may have fewer."""
        self._set_name, self._write, self._n_columns = set_name, write, n_columns
        self._pending: list[pa.Table] = []
        self._entries = np.empty(0, np.int64)  # of each pending row's vector, if it has one
        self.names: list[str] = []
        self.n_rows = 0

    def add(self, table: pa.Table, entries: NDArray[Any] | None) -> None:
        self.n_rows += len(table)
        self._pending.append(table)
        if entries is not None:
            self._entries = np.concatenate([self._entries, entries])
        while (size := self._rows_of_full_shard()) <= sum(map(len, self._pending)):
            table = pa.concat_tables(self._pending)
            self._cut(table[:size])
            self._pending, self._entries = [table[size:]], self._entries[size:]

    def close(self) -> None:
        if any(map(len, self._pending)):
            self._cut(pa.concat_tables(self._pending))

    def _cut(self, table: pa.Table) -> None:
        self.names.append(f"{self._set_name}-{len(self.names):05}.parquet")
        self._write(self.names[-1], table)

    def _rows_of_full_shard(self) -> int:
        """An entry counts as a cell."""
        if not len(self._entries):
            return max(_SHARD_CELLS // self._n_columns, 1024)
        return int(np.searchsorted(np.cumsum(self._entries + self._n_columns), _SHARD_CELLS)) + 1


def numbered(rows: Rows) -> pa.Table:
    return rows.table.append_column(ROW_NUMBER, pa.array(rows.numbers))


def entries_of(table: pa.Table) -> NDArray[Any] | None:
    """How many each row's vector has."""
    vectors = [column for column in table.columns if column.type == VECTOR]
    return pc.list_value_length(vectors[0]).to_numpy() if vectors else None


def from_parquet(content: bytes, names: list[str] | None = None) -> pa.Table:
    import pyarrow.parquet as pq  # only here, as it is large and the estimators do without it

    return pq.ParquetFile(pa.BufferReader(content)).read(names)


def as_parquet(table: pa.Table) -> pa.Buffer:
    import pyarrow.parquet as pq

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
    spellings: dict[str, list[str]] = field(default_factory=dict)  # unusual ones, of categories
    derive: dict[str, str] = field(default_factory=dict)  # `types` has what they read, if ignored

    @property
    def features(self) -> list[str]:
        others = {self.weight, self.time, self.group, *self.ignored}
        others |= {own.name for own in self.target.each}
        return [name for name in self.types if name not in others]

    def read(self, set_name: str, names: list[str] | None = None) -> Iterator[Rows]:
        """A set's rows, a shard at a time, with the named columns or else all."""
        return (self.read_shard(set_name, name, names) for name in self.shards.get(set_name, []))

    def read_shard(self, set_name: str, shard: str, names: list[str] | None = None) -> Rows:
        table = from_parquet(
            self.folder.read(shard), None if names is None else [*names, ROW_NUMBER]
        )
        pa.system_memory_pool().release_unused()  # or malloc keeps a shard's bytes for each thread
        sampled = self.negative_sample if set_name == "train" else 1.0
        return Rows(table[ROW_NUMBER].to_numpy(), table.drop_columns([ROW_NUMBER]), sampled)

    def map(
        self,
        task: Callable[[Rows], T],
        set_name: str,
        names: list[str] | None = None,
        threads: int | None = 1,
    ) -> Iterator[T]:
        """What `task` makes of each shard, in order. On a cluster, its nodes share the work."""
        shards = self.shards.get(set_name, [])
        return spread(lambda x: task(self.read_shard(set_name, x, names)), shards, threads)

    def map_runs(
        self,
        task: Callable[[Iterator[Rows]], T],
        set_name: str,
        names: list[str] | None = None,
        threads: int | None = 1,
    ) -> Iterator[T]:
        """As `map`, for a task whose result is large: it gets several shards or, here, all."""
        if not is_on_cluster():
            return iter([task(self.map(lambda rows: rows, set_name, names, threads))])
        shards = self.shards.get(set_name, [])
        size = min(-(-len(shards) // _RUN_SHARDS), _RUN_SHARDS)
        runs = [shards[run] for run in runs_of(len(shards), max(size, 1))]
        return spread(lambda run: task(self.read_shard(set_name, x, names) for x in run), runs)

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
        return cls(folder, target=Target.from_stored(stored.pop("target")), **stored)
