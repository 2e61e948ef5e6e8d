"""Reads numbers as people write them: 1,234.5, 1.234,5, (12), 12-, $3 and 5%."""

import pyarrow as pa
import pyarrow.compute as pc

_MINUS = r"\p{Pd}\x{2212}"
_SIGN, _UNIT, _DIGITS = rf"[+{_MINUS}]", r"[%\p{Sc}]", r"[\p{Nd}.,'\x{2019}\pZ]"
# Wider than what parses: 1,5,0 must end in an error, not pass silently as a category.
_LOOKS_NUMERIC = (
    rf"(?i)^\(?{_SIGN}?{_UNIT}?\pZ?{_SIGN}?"
    rf"([.,]?\p{{Nd}}{_DIGITS}*(e{_SIGN}?\d+)?|inf(inity)?){_UNIT}?[-)]?$"
)


def looks_numeric(texts: pa.Array) -> pa.Array:
    return pc.match_substring_regex(texts, _LOOKS_NUMERIC)


def is_number(texts: pa.Array, decimal: str) -> pa.Array:
    return pc.match_substring_regex(texts, f"{_plain(decimal)}|{_dressed(decimal)}")


def is_ambiguous(texts: pa.Array, mark: str = ",") -> pa.Array:
    """Where the mark may start a fraction or part off the thousands, as in 1,234."""
    return pc.match_substring_regex(texts, rf"^[^\d.,]*[1-9]\d?\d?[{mark}]\d\d\d[^\d.,]*$")


def parse_numbers(texts: pa.Array, decimal: str | None) -> pa.Array:
    """Null where a text is no number. An unknown decimal mark is a point, except in 1,234."""
    mark = decimal or "."
    if mark == ".":
        try:
            return texts.cast(pa.float64())
        except pa.ArrowInvalid:
            pass
    is_plain = pc.match_substring_regex(texts, _plain(mark))
    plain = pc.if_else(is_plain, texts, None)
    if is_plain.false_count:
        others = pc.if_else(is_plain, None, texts)
        if decimal is None:
            others = pc.if_else(is_ambiguous(others), None, others)
        plain = pc.coalesce(plain, _undressed(others, mark))
    return pc.replace_substring(plain, ",", ".").cast(pa.float64())


def _plain(decimal: str) -> str:
    return rf"(?i)^[+-]?((\d+[{decimal}]?\d*|[{decimal}]\d+)(e[+-]?\d+)?|inf|infinity|nan)$"


def _dressed(decimal: str) -> str:
    group = rf"[{',' if decimal == '.' else '.'}'\x{{2019}}\pZ]"
    whole = rf"(\d+|[1-9]\d?\d?({group}\d\d\d)+|[1-9]\d?({group}\d\d)+{group}\d\d\d)"  # or lakhs
    digits = rf"({whole}([{decimal}]\d*)?|[{decimal}]\d+)"
    amount = rf"(\p{{Sc}}\pZ?)?{digits}(\pZ?{_UNIT})?"
    return rf"^({_SIGN}?{amount}|\({amount}\)|{amount}-|\p{{Sc}}\pZ?{_SIGN}{digits})$"


def _undressed(texts: pa.Array, decimal: str) -> pa.Array:
    texts = pc.if_else(pc.match_substring_regex(texts, _dressed(decimal)), texts, None)
    sign = pc.if_else(pc.match_substring_regex(texts, f"[({_MINUS}]"), "-", "")
    digits = pc.replace_substring_regex(texts, rf"[^\d{decimal}]+", "")
    exponent = pc.if_else(pc.match_substring(texts, "%"), "e-2", "")
    return pc.binary_join_element_wise(sign, digits, exponent, "")
