"""The parity check's rows for a table: real ones, and ones on every bin's boundary."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.data.labelled import Rows
from shardfit.data.vectors import as_float32
from shardfit.export.raw_values import is_double, missing_numbers, spellings
from shardfit.fields.coarse import NumberBins
from shardfit.fields.meta import Field, FieldMeta

REAL_ROWS = 2048
MIN_PROBE_ROWS = 8192
MICROSECONDS = 86_400e6  # of a day
_MOST_DAYS = 700_000  # from 1970, which stays within the years 1 to 9999

# Here a column is floats with NaN, an array of strings in which "" is missing, or a CSR matrix.
Columns = Sequence[Any]


def probe_rows(fields: FieldMeta, rows: Rows) -> Columns:
    """Real rows; then real rows in which half of the cells are replaced by hard cases."""
    random = np.random.default_rng(0)
    cases = [_hard_cases(field, fields) for field in fields.raw_fields]
    n_real = min(len(rows), REAL_ROWS)
    n_probes = max(MIN_PROBE_ROWS, 2 * max(map(len, cases)))
    picks = np.concatenate([np.arange(n_real), random.integers(len(rows), size=n_probes)])
    columns = []
    for field, values in zip(fields.raw_fields, cases, strict=True):
        real = rows.column(field.name).take(picks)
        if field.is_categorical:
            column = real.fill_null("").to_numpy(zero_copy_only=False)
        else:
            numbers = real.to_numpy(zero_copy_only=False)
            column = numbers.copy() if is_double(field, fields) else as_float32(numbers)
        replaced = n_real + random.permutation(n_probes)[: n_probes // 2]
        column[replaced] = np.resize(values, len(replaced))
        columns.append(column)
    return columns


def without_codes(fields: FieldMeta, columns: Columns) -> Columns:
    """With the codes of `data.missing` among numbers made NaN, as reading a file would."""
    cleaned = [column.copy() for column in columns]
    for field, column in zip(fields.raw_fields, cleaned, strict=True):
        if not field.is_categorical:
            cells = column.data if field.vector else column
            cells[np.isin(cells, missing_numbers(field, fields))] = np.nan
    return cleaned


def _hard_cases(field: Field, fields: FieldMeta) -> NDArray[Any]:
    if field.categories is not None:
        texts = spellings(field, fields)
        return np.array([*texts, max(texts, key=len) + "?"], object)
    missing = missing_numbers(field, fields)
    if field.type == "boolean":
        return np.append(np.array([np.nan, 0, 1], np.float32), missing)
    coarse = field.coarse if isinstance(field.coarse, NumberBins) else NumberBins([])
    special = [*coarse.special, *(field.unordered or [])]
    cases = hard_numbers(
        np.append(field.edge_array, np.array([*coarse.edges, *special], np.float32))
    )
    codes = np.append(missing, special)
    neighbours = (codes[:, None] + np.arange(-2, 3)).ravel()
    return np.append(cases, neighbours if is_double(field, fields) else as_float32(neighbours))


def hard_numbers(edges: NDArray[np.float32]) -> NDArray[np.float32]:
    infinity = np.float32(np.inf)
    with np.errstate(over="ignore"):
        beside = np.nextafter(edges, -infinity), np.nextafter(edges, infinity)
    return np.concatenate([edges, *beside, np.array([np.nan, 0, infinity, -infinity], np.float32)])


def blame_cells(
    features: Sequence[Field], row: list[Any], differs: Callable[[Columns], bool]
) -> str:
    """Blanks the row's cells in turn, and names those that the difference needs."""
    needed = []
    for index, field in enumerate(features):
        blank = np.array([""], object) if field.is_categorical else np.full(1, np.nan, np.float32)
        without = [*row[:index], blank, *row[index + 1 :]]
        if differs(without):
            row = without
        else:
            needed.append(f"{field.name!r} is {row[index].item()!r}")
    return "when " + (" and ".join(needed) or "every column is missing")


def storable(fields: FieldMeta, columns: Columns) -> Columns:
    """With each date made one that a timestamp can hold, or else missing."""

    def as_stored(days: NDArray[Any]) -> NDArray[Any]:
        known = np.where(np.abs(days) < _MOST_DAYS, days, np.nan).astype(np.float64)
        return (np.round(known * MICROSECONDS) / MICROSECONDS).astype(days.dtype)

    pairs = zip(fields.raw_fields, columns, strict=True)
    return [as_stored(column) if field.type == "date" else column for field, column in pairs]
