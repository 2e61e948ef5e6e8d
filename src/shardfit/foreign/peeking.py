"""Looks at the start of a job's data, whose layout Shifu's settings leave partly unsaid."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from shardfit.data.dialect import Dialect
from shardfit.data.files import find_files
from shardfit.data.reader import TableFile
from shardfit.errors import InputError
from shardfit.foreign.settings import Settings


def data_files(settings: Settings, key: str, location: str) -> list[str]:
    """None if they are absent, which is a fault only where the data is needed."""
    try:
        return find_files(location, key) if location else []
    except InputError as error:
        if settings.needs_data:
            with settings.blaming(key):
                raise error
        return []


def first_cells(urls: Sequence[str], dialect: Dialect) -> pa.RecordBatch | None:
    """The first rows of the first file that has any, a header row included."""
    for url in urls:
        file = TableFile(url, replace(dialect, header=False, columns=None))
        if batch := next(iter(file.batches(file.format.names)), None):
            return batch.cells
    return None


def first_texts(cells: pa.RecordBatch) -> list[str]:
    return [str(column[0].as_py() or "").strip() for column in cells]
