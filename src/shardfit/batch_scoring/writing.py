"""Writes scores as CSV or Parquet."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from shardfit.data.columns import is_string
from shardfit.errors import InputError
from shardfit.storage.filesystems import replacing


@contextmanager
def writing(url: str, schema: pa.Schema) -> Iterator[Callable[[pa.RecordBatch], None]]:
    """Gives a function that takes each batch. The file appears only once it is whole."""
    if not url.lower().endswith(".csv"):
        with replacing(url) as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
            yield writer.write_batch
        return
    schema = _for_csv(pa.RecordBatch.from_pylist([], schema)).schema
    with replacing(url) as file, pyarrow.csv.CSVWriter(file, schema) as writer:
        yield lambda batch: writer.write_batch(_for_csv(batch))


def _for_csv(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A column of arrays becomes one for each place in them."""
    names, columns = [], []
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        if pa.types.is_fixed_size_list(column.type):
            places = range(column.type.list_size)
            names += [f"{name}_{at + 1}" for at in places]
            columns += [pc.list_element(column, at) for at in places]
        elif _is_beyond_csv(column.type):
            raise InputError(f"CSV cannot hold {name!r}, of type {column.type}. Write Parquet.")
        else:
            names.append(name)
            columns.append(_safe_in_spreadsheets(column) if is_string(column.type) else column)
    return pa.record_batch(columns, _safe_in_spreadsheets(pa.array(names)).to_pylist())


def without_guard(texts: pa.Array) -> pa.Array:
    """Takes off the apostrophe that CSV scores have before a formula."""
    return pc.replace_substring_regex(texts, r"^'([=+\-@\t\r])", r"\1")


def _is_beyond_csv(kind: pa.DataType) -> bool:
    is_bytes = "binary" in str(kind)
    return is_bytes or pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType)


def _safe_in_spreadsheets(texts: pa.Array) -> pa.Array:
    """Puts an apostrophe before a text that a spreadsheet would run as a formula."""
    is_formula = pc.and_not(
        pc.match_substring_regex(texts, r"^[=+\-@\t\r]"),
        pc.match_substring_regex(texts, r"^[-+]+[\d.]*(e[-+]?\d+)?$"),
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
