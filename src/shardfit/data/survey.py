"""Decides each column's role and type from the head of the training data."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from shardfit.data.columns import (
    USUAL_MISSING,
    ColumnType,
    blank_out,
    guess_type,
    looks_numeric,
    numeric_codes,
    stored_type,
)
from shardfit.data.libsvm import FEATURES, LABEL
from shardfit.data.reader import Batch, TableFile, read_batches
from shardfit.data.settings import TableSettings
from shardfit.errors import InputError, listing, suggestion

log = logging.getLogger(__name__)

HEAD_ROWS = 10_000


@dataclass(frozen=True)
class Survey:
    types: dict[str, ColumnType]  # the features, the target and the weight, in file order
    ignored: list[str]


def survey(files: Sequence[TableFile], settings: TableSettings) -> Survey:
    files = [file for file in files if file.names] or files
    first = files[0]
    if not first.names:
        raise InputError(f"data.train: {first.url} is empty.")
    if first.is_libsvm:
        _check_libsvm_settings(first, settings)
    _check_named_columns(first, settings)
    special = {settings.target, settings.weight}
    used = [name for name in first.data_names if name not in settings.ignore]
    if not set(used) - special:
        raise InputError(f"{first.url} has no column left to learn from.")
    for file in files[1:]:
        if extra := sorted(set(file.data_names) - {*used, *settings.ignore}):
            raise InputError(
                f"{file.url} has the column {listing(extra)}, which {first.url} lacks. "
                "The files of one table need the same columns, apart from those in data.ignore."
            )

    declared: dict[str, ColumnType] = dict.fromkeys(settings.categorical, "category")
    if settings.weight is not None:
        declared[settings.weight] = "number"
    if first.is_libsvm:
        declared[FEATURES] = "vector"
    found = _read_types(files, [name for name in used if name not in declared], settings.missing)
    return Survey(
        types={name: (found | declared).get(name, "number") for name in used},
        ignored=[name for name in first.names if name not in used],
    )


def _check_libsvm_settings(file: TableFile, settings: TableSettings) -> None:
    def refuse(key: str, reason: str) -> InputError:
        return InputError(f"data.{key}: {file.url} is libsvm, so {reason}. Leave it out.")

    if settings.target != LABEL:
        raise refuse("target", f"the target is {LABEL!r}, not {settings.target!r}")
    if settings.weight is not None:
        raise refuse("weight", "it has no column of weights")
    if settings.ignore:
        raise refuse("ignore", "it has no column to spare")
    if set(settings.categorical) - {LABEL}:
        raise refuse("categorical", "its features are all numbers")
    if 0 in numeric_codes(settings.missing):
        raise refuse("missing", "0 is the value of an absent entry, and cannot mean missing")


def _check_named_columns(file: TableFile, settings: TableSettings) -> None:
    named = {
        "data.target": [settings.target],
        "data.weight": [] if settings.weight is None else [settings.weight],
        "data.ignore": settings.ignore,
        "data.categorical": settings.categorical,
    }
    for key, names in named.items():
        for name in names:
            if name not in file.data_names and (key != "data.ignore" or name not in file.names):
                hint = suggestion(name, file.data_names) or (
                    f" Its columns are {listing(file.names)}. "
                    "If it has no header row, name its columns in data.columns."
                )
                raise InputError(f"{key}: {file.url} has no column {name!r}.{hint}")


def _read_types(
    files: Sequence[TableFile], names: list[str], missing: Sequence[str]
) -> dict[str, ColumnType]:
    """Judges the first rows; a column that is empty there is judged by its first value."""
    types: dict[str, ColumnType] = {}
    texts: dict[str, list[pa.Array]] = {name: [] for name in names}
    rows_left = HEAD_ROWS
    for batch in read_batches(files, names) if names else ():
        for name in list(texts):
            if not batch.is_text:
                if not texts[name] and not pa.types.is_null(batch.cells[name].type):
                    types[name] = _stored_type(batch, name)
                    del texts[name]
            elif rows_left > 0 or not texts[name]:
                cells = blank_out(batch.cells[name], [*USUAL_MISSING, *missing])
                filled = cells[: max(rows_left, 0)].drop_null()
                if not len(filled) and not texts[name]:
                    filled = cells.drop_null()[:1]
                texts[name] += [filled] if len(filled) else []
        rows_left -= len(batch)
        if not texts or (rows_left <= 0 and all(texts.values())):
            break
    guessed = {
        name: _guess(name, pa.concat_arrays(parts)) for name, parts in texts.items() if parts
    }
    return types | guessed


def _guess(name: str, texts: pa.Array) -> ColumnType:
    guessed = guess_type(texts)
    if guessed == "category" and (is_number := looks_numeric(texts)).true_count > len(texts) / 2:
        log.warning(
            "Column %r is mostly numbers, but is read as categories because it also holds %s. "
            "List such values in data.missing, or the column in data.categorical.",
            name,
            listing(pc.unique(texts.filter(pc.invert(is_number))).to_pylist(), most=3),
        )
    return guessed


def _stored_type(batch: Batch, name: str) -> ColumnType:
    arrow_type = batch.cells[name].type
    if found := stored_type(arrow_type):
        return found
    raise InputError(
        f"{batch.source}: column {name!r} has the type {arrow_type}, which a model cannot use. "
        "List it in data.ignore."
    )
