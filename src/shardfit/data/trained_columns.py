"""Opens rows to score, so that they are read as the training rows were."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardfit.data.batch import Batch
from shardfit.data.columns import ColumnType
from shardfit.data.conventions import Conventions
from shardfit.data.dialect import Dialect, Expected
from shardfit.data.frames import frame_batch, matrix_batch
from shardfit.data.notation import settle_notation, with_notation
from shardfit.data.reader import TableFile
from shardfit.errors import InputError


@dataclass(frozen=True)
class TrainedColumns:
    types: Mapping[str, ColumnType]
    missing: Sequence[str]
    conventions: Conventions
    is_libsvm: bool

    @property
    def names(self) -> list[str]:
        return list(self.types)

    def batch_of(self, rows: Any, dialect: Dialect) -> Batch:
        """From a frame or, in place of libsvm, a matrix."""
        if self.is_libsvm:
            return matrix_batch(rows, *self.names)
        return with_notation(frame_batch(rows, self.names), self.types, dialect, self.conventions)

    def open_files(self, urls: Sequence[str], dialect: Dialect) -> list[TableFile]:
        expected = Expected(self.names, self.conventions, self.is_libsvm)
        files = [TableFile(url, dialect, expected) for url in urls if url != dialect.header]
        if not any(file.names for file in files):
            raise InputError(f"{urls[0]} is empty.")
        settle_notation(files, self.types, self.missing, dialect, self.conventions)
        return files
