"""Runs an exported query on DuckDB, over a table that is typed as a warehouse's would be."""

from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.export.probes import MICROSECONDS, Columns
from shardfit.fields.meta import Field, FieldMeta
from shardfit.parallel.compute import usable_cores

# DuckDB would otherwise fetch an extension that a query seems to need.
_SETTINGS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def run_query(query: bytes, fields: FieldMeta, columns: Columns) -> pa.Table:
    """The columns that it adds, for each row in order."""
    names, n_rows = [field.name for field in fields.raw_fields], len(columns[0])
    place = "_" * (1 + max(map(len, names)))
    typed = [*map(_typed, fields.raw_fields, columns), pa.array(np.arange(n_rows))]
    with duckdb.connect(config={**_SETTINGS, "threads": usable_cores()}) as database:
        database.register("input", pa.table(typed, [*names, place]))
        found = pa.table(database.sql(query.decode())).sort_by(place)
    return found.select(range(len(typed), found.num_columns))


def _typed(field: Field, column: NDArray[Any]) -> pa.Array:
    if field.is_categorical:
        return pa.array(column, pa.string(), mask=(column == "") & (np.arange(len(column)) % 2 > 0))
    numbers, is_missing = column.astype(np.float64), np.isnan(column)
    if field.type == "date":
        moments = np.round(np.nan_to_num(numbers) * MICROSECONDS).astype(np.int64)
        return pa.array(moments, pa.timestamp("us"), mask=is_missing)
    if field.type == "boolean":
        return pa.array(numbers == 1, mask=~np.isin(numbers, [0, 1]))
    return pa.array(numbers, mask=is_missing & (np.arange(len(column)) % 2 > 0))  # or else NaN
