"""Tells from its first rows how a file writes numbers and dates: 1.5 or 1,5, and 31/01 or 01/31."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from shardfit.data.batch import Batch
from shardfit.data.columns import ColumnType, Notation, filled_texts, is_string
from shardfit.data.conventions import Conventions
from shardfit.data.dates import DAY_FIRST, MONTH_FIRST, parse_dates
from shardfit.data.dialect import Dialect
from shardfit.data.numbers import is_ambiguous, is_number
from shardfit.data.reader import HEAD_ROWS, TableFile
from shardfit.errors import InputError


@dataclass
class _Evidence:
    """What a file's own cells show."""

    decimal: str | None = None
    date_format: str | None = None
    doubt: str | None = None  # a cell such as 1.234 that may well be a whole number


def settle_notation(
    files: Sequence[TableFile],
    types: Mapping[str, ColumnType],
    missing: Sequence[str],
    dialect: Dialect,
    known: Conventions,
    exact: Collection[str] = (),
) -> Conventions:
    """Gives each file its notation, and returns `known` with what these files add to it.

    The job decides; then the file's own cells; then the other files; then what was known before.
    Numbers in the `exact` columns are left as they are written.
    """
    files = [file for file in files if file.names]
    shown = [_read_evidence(file, types, missing, dialect) for file in files]
    dates = dialect.date_format or _agreed(x.date_format for x in shown) or known.date_format

    def decimal_with(delimiter: str | None) -> str | None:
        """A file with another delimiter is from another program, so it proves nothing."""
        pairs = zip(files, shown, strict=True)
        agreed = _agreed(x.decimal for file, x in pairs if file.format.delimiter == delimiter)
        return agreed or (known.decimal if delimiter and delimiter == known.delimiter else None)

    decimals = {
        delimiter: decimal_with(delimiter) for delimiter in {f.format.delimiter for f in files}
    }
    parsed = {name: to for name, to in types.items() if name not in exact}
    for file, own in zip(files, shown, strict=True):
        others = file.format.delimiter and decimals[file.format.delimiter]
        decimal = dialect.decimal or own.decimal or others
        if decimal is None and own.doubt and known.version > 1:
            raise InputError(own.doubt)
        date_format = dialect.date_format or own.date_format or dates
        has_dates = "date" in types.values()
        file.adopt(Notation(decimal, date_format if has_dates else None), parsed, missing)

    first = next((file for file in files if file.format.delimiter), None)
    if first is not None:
        known = replace(known, delimiter=first.format.delimiter, decimal=first.notation.decimal)
    return replace(known, date_format=dates)


def with_notation(
    batch: Batch, types: Mapping[str, ColumnType], dialect: Dialect, known: Conventions
) -> Batch:
    """The same for a data frame, whose numbers and dates may be text too."""
    decimal = dialect.decimal or _decimal_of(_texts(batch, types, "number"))
    date_format = dialect.date_format or _order_of(_texts(batch, types, "date"))
    return replace(batch, notation=Notation(decimal, date_format or known.date_format))


def _read_evidence(
    file: TableFile, types: Mapping[str, ColumnType], missing: Sequence[str], dialect: Dialect
) -> _Evidence:
    is_open = {
        "number": not (dialect.decimal or file.format.spells_numbers or file.is_libsvm),
        "date": not dialect.date_format,
    }
    stored = {field.name: field.type for field in file.format.schema or ()}
    types = {
        name: types[name]
        for name in file.names
        if is_open.get(types.get(name, "")) and is_string(stored.get(name, pa.string()))
    }
    evidence, rows_left = _Evidence(), HEAD_ROWS
    for batch in file.batches(list(types)) if types else ():
        numbers = {} if evidence.decimal else _texts(batch, types, "number", missing, rows_left)
        dates = {} if evidence.date_format else _texts(batch, types, "date", missing, rows_left)
        evidence.decimal = evidence.decimal or _decimal_of(numbers)
        evidence.date_format = evidence.date_format or _order_of(dates)
        if file.format.delimiter == ";" and not evidence.decimal:
            evidence.doubt = evidence.doubt or _doubt(batch, numbers)
        rows_left -= len(batch)
        settled = {"number": evidence.decimal, "date": evidence.date_format}
        if rows_left <= 0 or all(settled[column_type] for column_type in types.values()):
            break
    return evidence


def _texts(
    batch: Batch,
    types: Mapping[str, ColumnType],
    of_type: ColumnType,
    missing: Sequence[str] = (),
    n_rows: int = HEAD_ROWS,
) -> dict[str, pa.Array]:
    return {
        field.name: filled_texts(batch.cells[field.name][:n_rows], missing)
        for field in batch.cells.schema
        if types.get(field.name) == of_type and is_string(field.type)
    }


def _decimal_of(columns: dict[str, pa.Array]) -> str | None:
    """The mark with which more of the cells are numbers."""
    if not columns:
        return None
    texts = pa.concat_arrays(columns.values())
    return _likelier({mark: is_number(texts, mark).true_count for mark in ".,"})


def _order_of(columns: dict[str, pa.Array]) -> str | None:
    if not columns:
        return None
    texts = pa.concat_arrays(columns.values())
    orders = DAY_FIRST, MONTH_FIRST
    return _likelier({order: pc.count(parse_dates(texts, order)).as_py() for order in orders})


def _doubt(batch: Batch, columns: dict[str, pa.Array]) -> str | None:
    """Semicolons go with decimal commas, so among whole numbers 1.234 may be one too."""
    for name, texts in columns.items():
        is_open = is_ambiguous(texts, ".")
        if is_open.true_count and pc.match_substring(texts, ".").false_count:
            index = pc.index(is_open, True).as_py()
            return (
                f"{batch.place(index, name)}: {texts[index].as_py()!r} may have a decimal point "
                "or a thousands mark. Set data.decimal to '.' or ','."
            )
    return None


def _likelier(counts: dict[str, int]) -> str | None:
    return max(counts, key=counts.__getitem__) if len(set(counts.values())) > 1 else None


def _agreed(choices: Iterable[str | None]) -> str | None:
    distinct = set(choices) - {None}
    return distinct.pop() if len(distinct) == 1 else None
