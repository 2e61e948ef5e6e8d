"""Runs `prepare` on some content, and shows what it made of it."""

import pyarrow as pa
from helpers import run_steps, write_job

from shardfit.data.shards import PreparedTable


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def prepare(folder, content=None, model=None, **data):
    """The table and the step's summary. Keywords are keys of `data:`."""
    if content is not None:
        save(folder / "train.csv", content)
    result = run_steps(write_job(folder, data={"valid": 0} | data, model=model), until="prepare")
    return PreparedTable.open(result.folder), result.summary


def columns(table, set_name="train"):
    return pa.concat_tables(rows.table for rows in table.read(set_name)).to_pydict()


def row_numbers(table, set_name="train"):
    return [number for rows in table.read(set_name) for number in rows.numbers.tolist()]
