"""Finds the periods that an extract has, and those between them that it lacks."""

import re
from collections.abc import Callable, Collection, Iterable
from itertools import islice, pairwise
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow.compute as pc

from shardfit.data.dates import day_number
from shardfit.fields.periods import Unit
from shardfit.steps.extract_reading import Extract

_MOST_VALUES = 100_000
_MOST_NAMED = 8
_FIRST_MONDAY = 4  # of 1970, in days
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_MONTH = re.compile(r"((?:19|20)\d\d)[-/]?(0[1-9]|1[0-2])")
_QUARTER = re.compile(r"((?:19|20)\d\d)[- ]?[Qq]([1-4])")
_DAY = re.compile(r"(?:19|20)\d{6}")
_WHOLE = re.compile(r"-?\d{1,9}")


class Coverage(TypedDict):
    periods: int
    span: str  # such as "from 2026-01 to 2026-06"
    n_gaps: int | None  # None if the values do not tell which period follows which
    gaps: list[str]  # the first few


class _Scale(NamedTuple):
    steps: list[int]  # in order; the next period is 1 more
    label: Callable[[int], str]


def coverage_of(
    extract: Extract, input_name: str, time: str, unit: Unit, known_gaps: Collection[str]
) -> Coverage:
    """Of the rows that have a label."""
    is_date, values = extract.types[time] == "date", set()
    for piece in extract.read(input_name):
        assert piece.times is not None
        times = piece.times.filter(piece.has_label).drop_null()
        values.update(pc.unique(pc.floor(times) if is_date else times).to_pylist())
        if len(values) > _MOST_VALUES:
            return Coverage(periods=0, span="too many values to be periods", n_gaps=None, gaps=[])
    if not values:
        return Coverage(periods=0, span="no values", n_gaps=None, gaps=[])
    texts = [str(value).removesuffix(".0") for value in values]
    if not (scale := _of_days(values, unit) if is_date else _of_texts(texts, unit)):
        span = f"values such as {min(texts)!r:.80}"
        return Coverage(periods=len(values), span=span, n_gaps=None, gaps=[])
    steps, label = scale
    between = (label(x) for low, high in pairwise(steps) for x in range(low + 1, high))
    gaps = list(islice((x for x in between if x not in known_gaps), _MOST_VALUES))
    span = f"from {label(steps[0])} to {label(steps[-1])}"
    return Coverage(periods=len(steps), span=span, n_gaps=len(gaps), gaps=gaps[:_MOST_NAMED])


def _of_texts(texts: list[str], unit: Unit) -> _Scale | None:
    for pattern, own_unit in ((_MONTH, "month"), (_QUARTER, "quarter")):
        if len(found := [x for x in map(pattern.fullmatch, texts) if x]) == len(texts):
            a_year = 12 // _MONTHS[own_unit]
            steps = {(int(x[1]) - 1970) * a_year + int(x[2]) - 1 for x in found}
            return _Scale(sorted(steps), _labeller(own_unit))
    if all(map(_DAY.fullmatch, texts)):
        days = [day_number(f"{x[:4]}-{x[4:6]}-{x[6:]}") for x in texts]
        return None if None in days else _of_days((x for x in days if x is not None), unit)
    return _Scale(sorted({*map(int, texts)}), str) if all(map(_WHOLE.fullmatch, texts)) else None


def _of_days(values: Iterable[float], unit: Unit) -> _Scale:
    steps = np.fromiter(values, np.int64)
    if unit == "week":
        steps = (steps - _FIRST_MONDAY) // 7
    elif unit != "day":
        months = steps.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
        steps = months // _MONTHS[unit]
    return _Scale(np.unique(steps).tolist(), _labeller(unit))


def _labeller(unit: str) -> Callable[[int], str]:
    """As the report names periods."""
    labellers: dict[str, Callable[[int], str]] = {
        "day": lambda step: str(np.datetime64(step, "D")),
        "week": lambda step: str(np.datetime64(7 * step + _FIRST_MONDAY, "D")),
        "month": lambda step: str(np.datetime64(step, "M")),
        "quarter": lambda step: f"{1970 + step // 4}-Q{step % 4 + 1}",
        "year": lambda step: str(1970 + step),
    }
    return labellers[unit]
