"""The parts of a date, such as its weekday, which trees can take besides the date itself."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.data.vectors import as_float32

VALUES = {"weekday": range(7), "day": range(1, 32), "month": range(1, 13), "hour": range(24)}
MOST_DAYS = 3_000_000  # from 1970, which passes the year 9999; a date beyond that has no parts

# A part says something new only once it has come round again.
_LEAST_SPAN = {"weekday": 14, "day": 62, "month": 400, "hour": 2}
_NUDGE = 1 / 32  # of an hour; more than float32 can take off a time before the year 2059


def part_of(part: str, days: Any, floor: Callable[[Any], Any]) -> Any:
    """In arithmetic alone, so that an export can follow it. Monday is 0."""
    hours = floor(days * 24 + _NUDGE)
    day = floor(hours / 24)
    if part == "hour":
        return hours - day * 24
    if part == "weekday":
        return day + 3 - floor((day + 3) / 7) * 7
    # Years start in March here, so that a leap day is the last of its year.
    quarters = (day + 719_468) * 4 + 3
    of_century = floor((quarters - floor(quarters / 146_097) * 146_097) / 4) * 4 + 3
    of_year = floor((of_century - floor(of_century / 1461) * 1461) / 4)
    month = floor((of_year * 5 + 2) / 153)
    if part == "day":
        return of_year - floor((month * 153 + 2) / 5) + 1
    return month + 3 - floor((month + 2) / 12) * 12


def parts_of(parts: list[str], column: NDArray[Any]) -> list[NDArray[np.float32]]:
    days = _known_days(column)
    return [part_of(part, days, np.floor).astype(np.float32) for part in parts]


def telling_parts(sample: NDArray[Any]) -> list[str]:
    """Those that vary among these dates, and repeat."""
    days = _known_days(sample)
    days = days[~np.isnan(days)]
    span = np.ptp(days) if len(days) else 0
    repeating = (part for part in VALUES if span >= _LEAST_SPAN[part])
    return [part for part in repeating if np.ptp(part_of(part, days, np.floor))]


def _known_days(column: NDArray[Any]) -> NDArray[np.float64]:
    days = as_float32(column).astype(np.float64)
    return np.where(np.abs(days) <= MOST_DAYS, days, np.nan)
