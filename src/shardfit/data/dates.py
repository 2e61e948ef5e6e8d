"""Reads dates as float64 days since 1970-01-01 UTC, with the time of day as a fraction.

Every spelling goes through whole microseconds, so that all give the very same number.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

DAY_FIRST, MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"

_UNAMBIGUOUS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y"),
    *("%d %b %Y", "%d-%b-%Y", "%d%b%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
    *("%d.%m.%y", "%d %b %y", "%d-%b-%y", "%d%b%y"),
)
LOOKS_LIKE_DATE = re.compile(
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\.\d\d?\.\d{4}"
    r"|\d\d\.\d\d\.\d\d"
    r"|\d\d?[- ]?[a-z]{3,9}[- ]?\d\d(\d\d)?|[a-z]{3,9} \d\d?, \d{4})($|[T :,])"
)
_SHORT_YEAR = r"(?i)^\d\d?([-/.]\d\d?[-/.]|[- ]?[a-z]{3}[- ]?)\d\d($|[T :,])"
_DAY_AND_TIME = (
    r"(?is)^(?P<day>.*?)(?:(?:T|:|,? +)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)? ?(?P<half>[AP]M)? ?"
    r"(?:Z|UTC|(?P<zone_sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECONDS_A_DAY = 86_400e6


def is_date_type(arrow_type: pa.DataType) -> bool:
    return pa.types.is_date(arrow_type) or pa.types.is_timestamp(arrow_type)


def looks_like_date(texts: pa.Array) -> pa.Array:
    return pc.match_substring_regex(texts, LOOKS_LIKE_DATE.pattern)


def has_short_year(texts: pa.Array) -> pa.Array:
    return pc.match_substring_regex(texts, _SHORT_YEAR)


def stored_days(moments: pa.Array) -> pa.Array:
    """Of Arrow's dates or timestamps. Those without a time zone are taken to be in UTC."""
    zone = getattr(moments.type, "tz", None)
    return _days(moments.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64()))


def parse_dates(texts: pa.Array, date_format: str | None = None) -> pa.Array:
    """Null where a text is no date. Those that can mean only one day need no format."""
    if date_format in (None, DAY_FIRST, MONTH_FIRST):
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                texts[:100].cast(pa.timestamp("us", zone))  # Arrow is slow to fail on many
                return stored_days(texts.cast(pa.timestamp("us", zone)))
    if date_format and ("%H" in date_format or "%I" in date_format):
        return pc.coalesce(_days(_each_parsed(texts, date_format)), parse_dates(texts))
    encoded = texts.dictionary_encode()
    parts = pc.extract_regex(encoded.dictionary, _DAY_AND_TIME)
    midnights = _each_parsed(pc.struct_field(parts, "day"), date_format)
    return _days(pc.add(midnights, _time_of_day(parts))).take(encoded.indices)


def day_number(text: str, date_format: str | None = None) -> float | None:
    """One date, such as a job gives, as the number that a date column would hold."""
    return parse_dates(pa.array([text.strip()]), date_format)[0].as_py()


def _days(microseconds: pa.Array) -> pa.Array:
    return pc.divide(microseconds.cast(pa.float64(), safe=False), _MICROSECONDS_A_DAY)


def _each_parsed(texts: pa.Array, date_format: str | None) -> pa.Array:
    encoded = texts.dictionary_encode()
    distinct = [_microseconds(text, date_format) for text in encoded.dictionary.to_pylist()]
    return pa.array(distinct, pa.int64()).take(encoded.indices)


@lru_cache(maxsize=1 << 16)
def _microseconds(text: str, date_format: str | None) -> int | None:
    given = [date_format, date_format.replace("/", "-")] if date_format else []
    if date_format in (DAY_FIRST, MONTH_FIRST):
        given += [pattern.replace("%Y", "%y") for pattern in given]
    for pattern in (*given, *_UNAMBIGUOUS):
        if pattern == "%d.%m.%y" != date_format and len(text) < len("31.01.26"):
            continue  # 1.2.10 is a version
        with suppress(ValueError):
            moment = datetime.strptime(text, pattern)
            if text.isdigit() and moment.strftime(pattern) != text:  # 202411 is no %Y%m%d
                continue
            moment = moment.replace(tzinfo=moment.tzinfo or UTC)
            return (moment - _EPOCH) // timedelta(microseconds=1)
    return None


def _time_of_day(parts: pa.StructArray) -> pa.Array:
    """In microseconds after the day's midnight in UTC."""

    def text(name: str) -> pa.Array:
        return pc.struct_field(parts, name).fill_null("")

    def number(name: str) -> pa.Array:
        return pc.utf8_lpad(text(name), 1, "0").cast(pa.int64()).to_numpy()

    def equals(name: str, word: str) -> pa.Array:
        return pc.equal(pc.utf8_upper(text(name)), word).to_numpy(zero_copy_only=False)

    hour = number("hour")
    hour = hour + 12 * (equals("half", "PM") & (hour < 12))
    hour = hour - 12 * (equals("half", "AM") & (hour == 12))
    zone = (60 * number("zone_hour") + number("zone_minute")) * (1 - 2 * equals("zone_sign", "-"))
    seconds = 60 * (60 * hour + number("minute") - zone) + number("second")
    fraction = pc.utf8_rpad(text("fraction"), 6, "0").cast(pa.int64()).to_numpy()
    return pa.array(seconds * 10**6 + fraction)
