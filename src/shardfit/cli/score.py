"""shardfit score"""

import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from shardfit.data.dialect import Dialect
from shardfit.data.files import find_files
from shardfit.data.rejects import Rejects
from shardfit.errors import InputError
from shardfit.model import load, scorer_of
from shardfit.store import absolute, replacing


def score(
    model: str,
    data: str,
    out: str,
    columns: str | None,
    overrides: Sequence[str],
    bags: bool,
    keep: str | None,
    explain: bool,
) -> None:
    out = absolute(out)
    is_parquet = out.lower().endswith((".parquet", ".pq"))
    if not is_parquet and not out.lower().endswith(".csv"):
        raise InputError(f"--out must name a .csv or .parquet file, not {out}.")
    dialect, max_malformed = _how_to_read(columns, overrides)
    scorer = scorer_of(load(model), dialect, bags)
    urls = find_files(absolute(data), "DATA")
    if os.path.realpath(out) in map(os.path.realpath, urls):
        raise InputError(f"--out {out} is one of the files to score. Choose another place.")

    n_rows, files = 0, scorer.open_files(urls)
    with tempfile.SpooledTemporaryFile(1 << 24) as kept:
        rejects = Rejects(max_malformed, kept)
        with replacing(out) as file, _writer(file, scorer.schema, is_parquet) as writer:
            for batch in scorer.score_files(files, rejects):
                writer.write_batch(batch if is_parquet else _for_csv(batch))
                n_rows += len(batch)
        print(f"{data} was read as {scorer.describe(files)}.", file=sys.stderr)
        if rejects.count:
            _save_rejects(kept, rejects.count, f"{out}.rejects.csv")
    scorer.warn(data)
    print(f"Scored {n_rows - rejects.count:,} rows into {out}.", file=sys.stderr)


def _how_to_read(columns: str | None, overrides: Sequence[str]) -> tuple[Dialect, float]:
    names = columns.split(",") if columns else None
    if not overrides:
        return Dialect(columns=names), 0.0
    from shardfit.job.loading import reading_keys  # slow to import

    data = reading_keys(overrides, names)
    return data.dialect(), data.max_malformed


def _save_rejects(kept: IO[bytes], count: int, url: str) -> None:
    kept.seek(0)
    with replacing(url) as file:
        shutil.copyfileobj(kept, file)
    print(f"warning: malformed rows have the score nan: {count:,}. See {url}.", file=sys.stderr)


def _writer(file: IO[bytes], schema: pa.Schema, is_parquet: bool) -> Any:
    if is_parquet:
        return pyarrow.parquet.ParquetWriter(file, schema)
    return pyarrow.csv.CSVWriter(file, _for_csv(pa.RecordBatch.from_pylist([], schema)).schema)


def _for_csv(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A column of arrays becomes one for each place in them."""
    columns: dict[str, pa.Array] = {}
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        if pa.types.is_fixed_size_list(column.type):
            places = range(column.type.list_size)
            columns |= {f"{name}_{at + 1}": pc.list_element(column, at) for at in places}
        else:
            columns[name] = _safe_in_spreadsheets(column) if column.type == pa.string() else column
    return pa.record_batch(columns)


def _safe_in_spreadsheets(texts: pa.Array) -> pa.Array:
    """Puts an apostrophe before a text that a spreadsheet would run as a formula."""
    is_formula = pc.and_not(
        pc.match_substring_regex(texts, r"^[=+\-@\t\r]"),
        pc.match_substring_regex(texts, r"^[-+]+[\d.]*(e[-+]?\d+)?$"),
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
