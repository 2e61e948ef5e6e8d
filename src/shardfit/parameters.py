"""Defines a parameter once, for the job schema, the UI form, the estimators and the docs."""

import math
import operator
from dataclasses import field, fields
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from shardfit.errors import InputError, listing

T = TypeVar("T")

Columns = list[str | int] | None  # names or, in the estimators, positions

_BOUNDS = {
    "ge": ("at least", operator.ge),
    "gt": ("above", operator.gt),
    "le": ("at most", operator.le),
    "lt": ("below", operator.lt),
}


def parameter(default: T, description: str, **bounds: float) -> T:
    """A dataclass field. The bounds apply to numbers, and have pydantic's names."""
    return field(default=default, metadata={"description": description, **bounds})


def list_parameter(default: list[Any], description: str) -> Any:
    """The default becomes a tuple, which no instance can change. One item stands for a list."""
    return parameter(tuple(default), description)


def nested_parameter(kind: type, description: str) -> Any:
    """A dict of some of the parameters of the dataclass `kind`. `checked` fills in the rest."""
    return field(default=None, metadata={"description": description, "keys": kind})


def with_default(default: T, kind: type, name: str) -> T:
    """An inherited parameter, with another default."""
    (spec,) = (spec for spec in fields(kind) if spec.name == name)
    return field(default=default, metadata=spec.metadata)


def checked(kind: type[T], holder: object) -> T:
    """The dataclass `kind`, filled from the attributes of `holder` if they are all in range."""
    values = {}
    for spec in fields(kind):  # type: ignore[arg-type]
        value = plain(getattr(holder, spec.name))
        if "keys" in spec.metadata:
            try:
                values[spec.name] = checked_keys(spec.metadata["keys"], value)
            except InputError as error:
                raise InputError(f"{spec.name}: {error}") from None
            continue
        if get_origin(spec.type) is list and isinstance(value, str | int):
            value = [value]
        if not is_allowed(spec.type, spec.metadata, value):
            allowed = describe_range(spec.type, spec.metadata)
            raise InputError(f"{spec.name} must be {allowed}, not {value!r}.")
        values[spec.name] = value
    return kind(**values)


def checked_keys(kind: type, given: Any) -> dict[str, Any]:
    """All the parameters of `kind`, from a dict of some, or from an object that has them."""
    usual = vars(kind())
    keys = {} if given is None else getattr(given, "__dict__", given)
    if not isinstance(keys, dict):
        raise InputError("must have keys under it")
    for key in keys.keys() - usual:
        raise InputError(f"it has no key {key!r}. Its keys are {listing(usual)}.")
    return dict(vars(checked(kind, kind(**keys))))


def alternatives(annotation: Any) -> tuple[Any, ...]:
    is_union = get_origin(annotation) in (Union, UnionType)
    return get_args(annotation) if is_union else (annotation,)


def describe_range(annotation: Any, bounds: Any) -> str:
    def describe(kind: Any) -> str:
        if get_origin(kind) is Literal:
            return f"one of {listing(get_args(kind))}"
        if get_origin(kind) is list:
            return f"a list, each {describe_range(get_args(kind)[0], {})}"
        if kind in (bool, str):
            return "true or false" if kind is bool else "a name"
        limits = [f"{word} {bounds[key]:,}" for key, (word, _) in _BOUNDS.items() if key in bounds]
        noun = "a number" if kind is float else "a whole number"
        return f"{noun}, {' and '.join(limits)}" if limits else noun

    return " or ".join(describe(kind) for kind in alternatives(annotation) if kind is not NoneType)


def is_allowed(annotation: Any, bounds: Any, value: Any) -> bool:
    def fits(kind: Any) -> bool:
        if get_origin(kind) is Literal:
            return isinstance(value, str) and value in get_args(kind)
        if get_origin(kind) is list:
            return isinstance(value, list) and all(
                is_allowed(get_args(kind)[0], {}, item) for item in value
            )
        if kind not in (int, float):
            return isinstance(value, kind)
        if isinstance(value, bool) or not isinstance(value, Real if kind is float else Integral):
            return False
        within = (holds(value, bounds[key]) for key, (_, holds) in _BOUNDS.items() if key in bounds)
        return math.isfinite(value) and all(within)

    return any(map(fits, alternatives(annotation)))


def plain(value: Any) -> Any:
    """Python's own scalars and lists, in place of NumPy's and of tuples."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value
