"""Decides which rows validate. No way depends on how the rows are cut into files or batches."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfit.data.census import MAX_CLASSES, TargetCensus
from shardfit.data.dates import day_number
from shardfit.data.groups import group_keys
from shardfit.data.labelled import Rows
from shardfit.data.settings import TableSettings
from shardfit.data.survey import Survey
from shardfit.errors import InputError
from shardfit.hashing import row_hashes, row_uniforms

Split = Callable[[Rows], NDArray[np.bool_]]  # which rows validate

_PURPOSE = "validation"
_SAMPLE_ROWS = 200_000


def choose_split(
    settings: TableSettings, columns: Survey, census: TargetCensus, every_row: Iterable[Rows]
) -> Split:
    """`every_row` is read only to find where the latest rows begin."""
    share, seed = settings.valid_share, settings.seed
    if settings.split == "time" and settings.time is not None:
        name, column_type = settings.time, columns.types[settings.time]
        if column_type not in ("date", "number"):
            raise InputError(
                f"data.time: column {name!r} holds categories, which have no order to split by. "
                "If they are dates, set data.date_format."
            )
        if settings.valid_from is not None:
            return from_time(name, _as_time(settings.valid_from, name, column_type))
        if share:
            return from_time(name, first_of_latest(every_row, name, share, seed))
    if settings.split == "group" and settings.group is not None:
        return by_group(settings.group, share, seed)
    if settings.split == "stratified" and share:
        return Stratified(lambda rows: census.class_keys(rows.column(settings.target)), share, seed)
    return at_random(share, seed)


def _as_time(text: str, name: str, column_type: str) -> float:
    with suppress(ValueError):
        if (time := day_number(text) if column_type == "date" else float(text)) is not None:
            return time
    example = ", such as 2026-01-31" * (column_type == "date")
    raise InputError(f"data.valid_from is {text!r}, but {name!r} holds {column_type}s{example}.")


def at_random(share: float, seed: int) -> Split:
    return lambda rows: keys_validate(rows.numbers, share, seed)


def by_group(name: str, share: float, seed: int) -> Split:
    """By a hash of the group's name alone, so a group keeps its side when the data grows."""
    return lambda rows: keys_validate(keys_by_group(rows, name), share, seed)


def keys_by_group(rows: Rows, name: str) -> NDArray[np.int64]:
    """A row with no group is one by itself."""
    groups = rows.column(name)
    return np.where(groups.is_null().to_numpy(False), rows.numbers, group_keys(groups))


def keys_validate(keys: NDArray[np.int64], share: float, seed: int) -> NDArray[np.bool_]:
    return row_uniforms(seed, _PURPOSE, keys) < share


def from_time(name: str, first: float) -> Split:
    return lambda rows: rows.column(name).to_numpy(False) >= first


def first_of_latest(parts: Iterable[Rows], name: str, share: float, seed: int) -> float:
    """The time from which on there are about `share` of the rows. Equal times stay together."""
    hashes, times = np.empty(0, np.uint64), np.empty(0)
    for rows in parts:
        hashes = np.concatenate([hashes, row_hashes(seed, _PURPOSE, rows.numbers)])
        times = np.concatenate([times, rows.column(name).to_numpy(False)])
        if len(hashes) > _SAMPLE_ROWS:
            smallest = np.argpartition(hashes, _SAMPLE_ROWS)[:_SAMPLE_ROWS]
            hashes, times = hashes[smallest], times[smallest]
    values, counts = np.unique(times, return_counts=True)
    if not len(values):
        return np.inf  # the reading proper says why there are no rows
    if len(values) == 1:
        raise InputError(f"data.split is time, but column {name!r} has only one value.")
    later_shares = 1 - counts.cumsum()[:-1] / len(times)
    return float(values[1 + np.abs(later_shares - share).argmin()])


class Stratified:
    """Cuts each class's rows into runs of 1 / share, and picks one row of each run by a hash."""

    def __init__(self, labels_of: Callable[[Rows], pa.Array], share: float, seed: int) -> None:
        self._labels_of, self._seed = labels_of, seed
        self._share = max(Fraction(share).limit_denominator(10**6), Fraction(1, 10**6))
        self._classes: dict[object, int] = {}  # numbered as they first appear
        self._seen = np.zeros(MAX_CLASSES, np.int64)

    def __call__(self, rows: Rows) -> NDArray[np.bool_]:
        classes = self._numbered(self._labels_of(rows))
        places = self._places(classes)
        top, bottom = self._share.as_integer_ratio()
        runs = places * top // bottom
        starts, stops = (-(-run * bottom // top) for run in (runs, runs + 1))
        draws = row_uniforms(self._seed, _PURPOSE, runs * MAX_CLASSES + classes)
        picked = starts + (draws * (stops - starts)).astype(np.int64)
        return places == np.maximum(picked, 1)  # so that every class has a row to train on

    def _numbered(self, labels: pa.Array) -> NDArray[np.int64]:
        encoded, known = pc.dictionary_encode(labels), self._classes
        numbers = [known.setdefault(x, len(known)) for x in encoded.dictionary.to_pylist()]
        if len(known) > MAX_CLASSES:
            raise not_classes()
        return np.array(numbers)[encoded.indices.to_numpy()]

    def _places(self, classes: NDArray[np.int64]) -> NDArray[np.int64]:
        """How many rows of its class came before each row."""
        order, counts = np.argsort(classes, kind="stable"), np.bincount(classes, None, MAX_CLASSES)
        places = np.empty_like(classes)
        places[order] = np.arange(len(classes))
        places += (self._seen - (counts.cumsum() - counts))[classes]
        self._seen += counts
        return places


def not_classes() -> InputError:
    return InputError("data.split is stratified, which needs classes, but this is a regression.")
