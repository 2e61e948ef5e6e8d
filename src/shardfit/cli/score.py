"""shardfit score"""

import os
import sys
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from shardfit.data.files import find_files
from shardfit.errors import InputError
from shardfit.fields.unseen import warn_of_unseen
from shardfit.model import Scorer, load
from shardfit.store import absolute, replacing


def score(model: str, data: str, out: str, columns: str | None) -> None:
    out = absolute(out)
    is_parquet = out.lower().endswith((".parquet", ".pq"))
    if not is_parquet and not out.lower().endswith(".csv"):
        raise InputError(f"--out must name a .csv or .parquet file, not {out}.")
    scorer = Scorer(load(model))
    urls = find_files(absolute(data), "DATA")
    if os.path.realpath(out) in map(os.path.realpath, urls):
        raise InputError(f"--out {out} is one of the files to score. Choose another place.")

    n_rows = 0
    batches = scorer.score_files(urls, columns.split(",") if columns else None)
    with replacing(out) as file, _writer(file, scorer.schema, is_parquet) as writer:
        for batch in batches:
            writer.write_batch(batch if is_parquet else _safe_in_spreadsheets(batch))
            n_rows += len(batch)
    warn_of_unseen(scorer.unseen, data)
    print(f"Scored {n_rows:,} rows into {out}.", file=sys.stderr)


def _writer(file: IO[bytes], schema: pa.Schema, is_parquet: bool) -> Any:
    return (pyarrow.parquet.ParquetWriter if is_parquet else pyarrow.csv.CSVWriter)(file, schema)


def _safe_in_spreadsheets(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Puts an apostrophe before a label that a spreadsheet would run as a formula."""
    if "label" not in batch.column_names:
        return batch
    labels = batch["label"]
    is_formula = pc.and_not(
        pc.match_substring_regex(labels, r"^[=+\-@\t\r]"),
        pc.match_substring_regex(labels, r"^[-+]+[\d.]*(e[-+]?\d+)?$"),
    )
    quoted = pc.binary_join_element_wise("'", labels, "")
    return batch.set_column(0, "label", pc.if_else(is_formula, quoted, labels))
