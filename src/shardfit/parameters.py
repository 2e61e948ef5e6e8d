"""Defines a parameter once, for the job schema, the UI form, the estimators and the docs."""

import math
from dataclasses import field, fields
from numbers import Integral, Real
from typing import Any, Literal, TypeVar, get_args, get_origin

from shardfit.errors import InputError, listing

T = TypeVar("T")


def parameter(default: T, description: str, **bounds: float) -> T:
    """A dataclass field. The bounds are `ge`, `gt` and `le`, as pydantic names them."""
    return field(default=default, metadata={"description": description, **bounds})


def checked(kind: type[T], holder: object) -> T:
    """The dataclass `kind`, filled from the attributes of `holder` if they are all in range."""
    values = {}
    for spec in fields(kind):  # type: ignore[arg-type]
        value = getattr(holder, spec.name)
        if not _is_allowed(spec.type, spec.metadata, value):
            allowed = describe_range(spec.type, spec.metadata)
            raise InputError(f"{spec.name} must be {allowed}, not {value!r}.")
        values[spec.name] = value.item() if hasattr(value, "item") else value  # NumPy's scalars
    return kind(**values)


def describe_range(annotation: Any, bounds: Any) -> str:
    if get_origin(annotation) is Literal:
        return f"one of {listing(get_args(annotation))}"
    words = {"ge": "at least", "gt": "above", "le": "at most"}
    limits = " and ".join(f"{word} {bounds[key]:,}" for key, word in words.items() if key in bounds)
    return f"{'a number' if annotation is float else 'a whole number'}, {limits}"


def _is_allowed(annotation: Any, bounds: Any, value: Any) -> bool:
    if get_origin(annotation) is Literal:
        return value in get_args(annotation)
    if value is None:
        return type(None) in get_args(annotation)
    if isinstance(value, bool) or not isinstance(value, Real if annotation is float else Integral):
        return False
    number = float(value)
    return (
        math.isfinite(number)
        and bounds.get("ge", -math.inf) <= number <= bounds.get("le", math.inf)
        and number > bounds.get("gt", -math.inf)
    )
