"""Writes the rows that `read_table` keeps as shards, in this process."""

from collections.abc import Iterator

import pyarrow as pa

from shardfit.data.labelled import LabelledRows, Rows
from shardfit.data.shards import ShardCutter, as_parquet, entries_of, numbered
from shardfit.parallel.overlap import Background
from shardfit.storage.store import Draft


class TableWriter:
    """Every shard is in the draft once its block has ended."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._background = draft, Background()
        self.sets: dict[str, ShardCutter] = {}

    def __enter__(self) -> "TableWriter":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._background:
            for cutter in self.sets.values() if error_type is None else ():
                cutter.close()

    def read(self, source: LabelledRows) -> Iterator[Rows]:
        return iter(source)

    def keep(self, set_name: str, rows: Rows) -> None:
        table = numbered(rows)
        cutter = ShardCutter(set_name, self._write, table.num_columns)
        self.sets.setdefault(set_name, cutter).add(table, entries_of(table))

    def _write(self, name: str, table: pa.Table) -> None:
        def write() -> None:
            self._draft.write(name, as_parquet(table))
            pa.default_memory_pool().release_unused()  # or the peak creeps up over many shards

        self._background.run(write)
