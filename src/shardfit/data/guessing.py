"""Judges a text column by some of its cells."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from shardfit.data.columns import USUAL_MISSING, ColumnType, blank_out
from shardfit.data.dates import (
    DAY_FIRST,
    LOOKS_LIKE_DATE,
    MONTH_FIRST,
    has_short_year,
    looks_like_date,
    parse_dates,
)
from shardfit.data.identity import FLOAT64_WHOLES, numeric_codes
from shardfit.data.numbers import looks_numeric
from shardfit.data.settings import MAX_GUESSED_NUMERIC_CLASSES, TableSettings
from shardfit.errors import listing

_NUMERIC_SHARE = 0.9


def guess_type(texts: pa.Array) -> ColumnType:
    """Boolean, number or category, from filled cells."""
    with suppress(pa.ArrowInvalid):  # the usual case, and far cheaper in a wide table
        texts.cast(pa.float64())
        return "number"
    distinct = pc.unique(texts)
    if pc.all(pc.is_in(pc.utf8_lower(distinct), pa.array(["true", "false"]))).as_py():
        return "boolean"
    return "number" if pc.mean(looks_numeric(distinct)).as_py() >= _NUMERIC_SHARE else "category"


def are_dates(texts: pa.Array, date_format: str | None) -> bool:
    def all_fit(some: pa.Array, pattern: str) -> bool:
        return not parse_dates(some, pattern).null_count

    if date_format is None and not LOOKS_LIKE_DATE.match(texts[0].as_py()):
        return False
    patterns = filter(None, [date_format, DAY_FIRST, MONTH_FIRST])
    return any(all_fit(texts[:1], pattern) and all_fit(texts, pattern) for pattern in patterns)


def are_codes(texts: pa.Array) -> bool:
    """A zero in front of some, as in the postcode 01234, and no sign or fraction in any."""
    if not pc.match_substring_regex(texts, r"^0\d+$").true_count:
        return False
    return not pc.and_not(looks_numeric(texts), pc.ascii_is_decimal(texts)).true_count


def are_long_labels(texts: pa.Array, settings: TableSettings) -> bool:
    """Whether a target holds classes that would merge if they were read as float64."""
    distinct, listed = pc.unique(texts), settings.positive + settings.negative
    are_few = len(distinct) <= min(MAX_GUESSED_NUMERIC_CLASSES, max(len(texts) / 2, 2))
    if settings.task == "regression" or not (are_few or listed or settings.task):
        return False
    numbers = numeric_codes([*distinct.to_pylist(), *listed])
    return any(FLOAT64_WHOLES <= abs(number) < 2**127 for number in numbers)


def missing_words(cells: pa.Array, missing: Sequence[str]) -> list[str]:
    """The usual words, but without NA where the other categories show it to be a code."""
    distinct = pc.unique(blank_out(cells, missing).fill_null("")).to_pylist()
    others = [text for text in distinct if text and text not in USUAL_MISSING]
    n_like_na = sum(len(text) == 2 and text.isalpha() and text.isupper() for text in others)
    marks_gaps_otherwise = set(distinct).difference(others) == {"", "NA"}
    is_code = 2 * n_like_na > len(others) or marks_gaps_otherwise
    return [word for word in USUAL_MISSING if word != "NA" or not is_code]


def doubts_about_dates(name: str, texts: pa.Array) -> Sequence[str]:
    if not len(short := texts.filter(has_short_year(texts))):
        return []
    return [
        f"Column {name!r} has years of two digits, as in {short[0].as_py()!r}. The year is taken "
        "to come last, and to lie from 1969 to 2068. Set data.date_format to confirm or change "
        "the order."
    ]


def doubts_about_categories(name: str, texts: pa.Array) -> Sequence[str]:
    if looks_like_date(texts).true_count > len(texts) / 2:
        orders = (parse_dates(texts, order).is_null() for order in (DAY_FIRST, MONTH_FIRST))
        is_odd = min(orders, key=lambda flags: flags.true_count)
        kind, keys = "dates", "Set data.date_format, or list"
    elif len(texts) / 2 < (is_number := looks_numeric(texts)).true_count < len(texts):
        is_odd, kind, keys = pc.invert(is_number), "numbers", "List"
    else:
        return []
    odd = listing(pc.unique(texts.filter(is_odd)).to_pylist(), most=3)
    return [
        f"Column {name!r} is mostly {kind}, but is read as categories because it holds {odd}. "
        f"{keys} such values in data.missing, or the column in data.categorical."
    ]
