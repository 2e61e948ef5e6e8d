"""Fills the templates. Every value is escaped, so users' text stays text."""

import re
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

# What XML cannot hold, and the marks that would turn the text around them back to front.
_UNSHOWN = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def render(template: str, **values: Any) -> str:
    return _UNSHOWN.sub("\ufffd", _environment().get_template(template).render(**values))


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return ""
    is_large = 10**digits <= abs(value) < 1e15  # which %g would write with an exponent
    return f"{value:,.0f}" if is_large else f"{value:,.{digits}g}"


def percent(share: float | None) -> str:
    if share is None:
        return ""
    return f"{share:.1%}" if share == 0 or share >= 0.001 else f"{share * 100:.1g}%"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("shardfit.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "percent": percent, "shortened": shortened}
    return environment
