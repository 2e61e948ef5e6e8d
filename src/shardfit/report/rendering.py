"""Spells numbers, and fills the templates. Every value is escaped, so users' text stays text."""

import re
from decimal import Decimal
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

# What XML cannot hold, and the marks that would turn the text around them back to front.
_UNSHOWN = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_LONG_WORD = re.compile(r"\S{25}")
_NUMBER = re.compile(r"(?<![-\d.,])(?=-?\d[\d.,]{2})")  # the place before one
_ROUNDING = 1e-9  # by which a sum of shares may miss 1


def render(template: str, **values: Any) -> str:
    return showable(_environment().get_template(template).render(**values))


def showable(text: str) -> str:
    return _UNSHOWN.sub("\ufffd", text)


def number(value: float | None, digits: int = 4) -> str:
    """To so many digits, or more if they are whole. Only the extremes have an exponent."""
    if value is None:
        return ""
    text = f"{value:z.{digits}g}"
    if not 1e-6 <= abs(float(text)) < 1e15:
        return text
    return f"{value:,.0f}" if abs(value) >= 10**digits else f"{Decimal(text):,f}"


def signed(value: float, digits: int = 2) -> str:
    return "+" * bool(value >= 0) + number(value, digits)


def percent(share: float | None) -> str:
    """Only none reads as 0.0%, and only all as 100.0%."""
    if share is None:
        return ""
    if 0 < share < 1e-5:
        return "<0.001%"
    if 0.999 < share < 1 - _ROUNDING:
        return ">99.9%"
    return f"{number(share * 100, 1)}%" if 0 < share < 0.001 else f"{share:z,.1%}"


def _breakable(text: str) -> str:
    """Lets a long word's line end before a number, so that it does not end inside one."""
    return Markup("<wbr>").join(_NUMBER.split(text)) if _LONG_WORD.search(text) else text


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("shardfit.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "percent": percent, "breakable": _breakable}
    environment.tests["long"] = _LONG_WORD.search  # only then may a line break inside a word
    return environment
