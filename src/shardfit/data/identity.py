"""What a cell means: when two are the same value, which comes first, and how exact a number is.

Reading, filters, splits, bins, drift, scoring and exports all take their answers from here.

| two texts are the same | if they are equal after | so that |
|---|---|---|
| category or code | `canonical` | 7.0 is 7, but 007 and 1.10 stay as written |
| group | `by_value` | 007 is 7 too, as to keep more rows together does no harm |
| label | `label_key` | Yes is yes too |
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# From these sizes on, a float of that width cannot tell a whole number from the next.
FLOAT32_WHOLES, FLOAT64_WHOLES = 2**24, 2**53

_PLAIN = re.compile(r"([+-]?)([0-9]+)(?:\.([0-9]+))?")
_WHOLE = re.compile(r"([+-]?[0-9]+)(?:([.,])0+)?")
# As Python, R, Java and Excel write a float. A bare 2E5 is more likely a code.
_SCIENTIFIC = re.compile(r"-?[0-9](\.[0-9]+[eE][+-]?|e[+-]|E\+)[0-9]{1,2}")
_MOMENT = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})(?:[T ]([0-9:]{8})(?:\.0+)?)?")
_MIDNIGHT = "00:00:00"
# Any text that these miss stays as it is, and so need not pass through Python.
_MAY_NOT_BE_CANONICAL = r"[^ -~]|^ | $|^[+-]?\d.*[.,:eE]|^-0$|^(?i:true|false)$"
_MAY_NOT_BE_BY_VALUE = rf"{_MAY_NOT_BE_CANONICAL}|^(\+|-?0)\d"


def canonical(text: str, decimal: str | None = None) -> str:
    """One spelling for all that files and dtypes make of a value. `decimal` is the file's mark."""
    text = unicodedata.normalize("NFC", text.strip())
    if (whole := _WHOLE.fullmatch(text)) and whole[2] in (None, ".", decimal):
        return "0" if whole[1] == "-0" else whole[1]
    if _SCIENTIFIC.fullmatch(text):
        number = float(text)
        return str(int(number)) if number.is_integer() else np.format_float_positional(number)
    if moment := _MOMENT.fullmatch(text):
        return moment[1] if moment[2] in (None, _MIDNIGHT) else f"{moment[1]} {moment[2]}"
    return text.lower() if text.lower() in ("true", "false") else text


def by_value(text: str) -> str:
    """As `canonical`, but a number also loses the zeros and the sign that add nothing."""
    if not (plain := _PLAIN.fullmatch(text := canonical(text))):
        return text
    sign, whole, fraction = plain.groups("")
    size = f"{whole.lstrip('0') or '0'}.{fraction}".rstrip("0").rstrip(".")
    return f"-{size}" if sign == "-" and size != "0" else size


def label_key(text: str) -> str:
    return by_value(by_value(text).lower())  # in lower case, 1E-5 is a number too


def canonical_texts(texts: pa.Array, decimal: str | None = None) -> pa.Array:
    return _respelt(texts, _MAY_NOT_BE_CANONICAL, lambda text: canonical(text, decimal))


def texts_by_value(texts: pa.Array) -> pa.Array:
    return _respelt(texts, _MAY_NOT_BE_BY_VALUE, by_value)


def label_keys(texts: pa.Array) -> pa.Array:
    return _respelt(texts, rf"{_MAY_NOT_BE_BY_VALUE}|[A-Z]", label_key)


def usual_spellings(text: str) -> set[str]:
    """Those that tools give a canonical text, for an export, which can only look texts up."""
    found = {text, unicodedata.normalize("NFD", text)}
    if text in ("true", "false"):
        found |= {text.title(), text.upper()}
    elif _PLAIN.fullmatch(text):
        found |= {f"{text}.0", f"{text}.00", repr(float(text))}
    elif moment := _MOMENT.fullmatch(text):
        found |= {f"{moment[1]}{gap}{moment[2] or _MIDNIGHT}" for gap in "T "}
    return {spelling for spelling in found if canonical(spelling) == text} | {text}


def in_order(labels: Collection[str]) -> list[str]:
    """Numbers by value, and other texts whatever their case."""
    keys = {label: label_key(label) for label in labels}
    if all(map(_PLAIN.fullmatch, keys.values())):
        return sorted(labels, key=lambda label: (Decimal(keys[label]), label))
    return sorted(labels, key=lambda label: (keys[label], label))


def exact_number(text: str) -> int | float:
    """An int if it is written as a whole number. Raises ValueError if it is no number."""
    whole = _WHOLE.fullmatch(text.strip())
    return int(whole[1]) if whole and whole[2] != "," else float(text)


def numeric_codes(codes: Iterable[str]) -> list[int | float]:
    """Those that are numbers. A whole one stays an int only if a float would round it."""
    numbers: list[int | float] = []
    for code in codes:
        with suppress(ValueError):
            is_long = FLOAT64_WHOLES <= abs(rounded := float(code)) < np.inf
            numbers.append(exact_number(code) if is_long else rounded)
    return numbers


def is_long(code: int | float) -> bool:
    """Whether float64 cannot tell it from the next whole number."""
    return isinstance(code, int) and abs(code) >= FLOAT64_WHOLES


def is_wide(code: int | float) -> bool:
    """Whether float32 cannot tell it from the next whole number."""
    return FLOAT32_WHOLES <= abs(code) < np.inf


def own_numbers(raw: pa.Array, numbers: pa.Array) -> NDArray[Any]:
    """The float64 `numbers` that were read from `raw`, in the precision of `raw` itself.

    That is float32, float64, or Python's ints and floats if there are long whole numbers.
    """
    values = numbers.to_numpy(zero_copy_only=False)
    stored = getattr(raw.type, "value_type", raw.type)
    if pa.types.is_floating(stored):
        return values if pa.types.is_float64(stored) else values.astype(np.float32)
    if not (np.abs(values) >= FLOAT64_WHOLES).any():
        return values
    exact, texts = values.astype(object), raw.cast(pa.string()).to_pylist()
    for row in np.flatnonzero(np.isfinite(values)).tolist():
        with suppress(ValueError):  # such as $3
            exact[row] = exact_number(texts[row])
    return exact


def is_among(values: NDArray[Any], codes: Sequence[int | float]) -> NDArray[np.bool_]:
    """Matches in the values' own precision, so float32's -999.9 is the code -999.9."""
    floats = values.astype(np.float64) if values.dtype == object else values
    with np.errstate(over="ignore"):
        found = np.isin(floats, np.array(codes, floats.dtype))
    if values.dtype == object:
        wholes, others = {*codes}, {code for code in codes if isinstance(code, float)}
        found[found] = [
            not isinstance(x, int) or x in wholes or float(x) in others for x in values[found]
        ]
    return found


def _respelt(texts: pa.Array, pattern: str, spell: Callable[[str], str]) -> pa.Array:
    may_change = pc.match_substring_regex(texts, pattern).fill_null(False)
    if not may_change.true_count:
        return texts
    distinct = pc.dictionary_encode(texts.filter(may_change))
    respelt = pa.array(map(spell, distinct.dictionary.to_pylist()), texts.type)
    return pc.replace_with_mask(texts, may_change, respelt.take(distinct.indices))
