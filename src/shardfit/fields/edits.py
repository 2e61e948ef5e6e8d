"""Reads an edited field meta. Its decisions hold, and its figures are measured anew."""

import json
import math
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar, get_args

import numpy as np

from shardfit.data.columns import ColumnType
from shardfit.errors import InputError, listing, suggestion
from shardfit.fields import evidence, meta
from shardfit.fields.choices import (
    checked_categories,
    checked_edges,
    checked_groups,
    checked_number,
)
from shardfit.fields.params import Kind
from shardfit.fields.rules import Edits
from shardfit.storage.filesystems import filesystem
from shardfit.storage.store import check_format

T = TypeVar("T")
_MOST_FINE_BINS = 65_534


def read_edits(given: str | dict[str, Any]) -> Edits:
    """From a file, or from its keys as a job holds them."""
    url, keys = (given, _read_file(given)) if isinstance(given, str) else ("fields.meta", {**given})
    edits = Edits(source=url)
    for number, stored in enumerate(_stored_fields(keys, url), 1):
        name = stored.get("name") if isinstance(stored, dict) else None
        if not isinstance(name, str):
            raise InputError(f"{url}: field {number} has no name.")
        if name in edits.params:
            raise InputError(f"{url} has more than one field named {name!r}.")
        _read_field(name, _Object(stored, f"{url}, field {name!r}: "), edits)
    return edits


def _read_file(url: str) -> Any:
    try:
        return json.loads(filesystem(url).cat_file(url))
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"fields.meta: {url} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"fields.meta: {url} is not valid JSON: {error}") from None


def _stored_fields(stored: Any, url: str) -> list[Any]:
    if not isinstance(stored, dict) or not isinstance(stored.get("fields"), list):
        raise InputError(f"fields.meta: {url} is no field meta: it needs a list named fields.")
    if not isinstance(stored.setdefault("format", meta.FORMAT), int):
        raise InputError(f"{url}: format must be a whole number.")
    check_format(stored, meta.FORMAT, url)
    if stored.get("woe", evidence.WOE_SIGN) != evidence.WOE_SIGN:
        raise InputError(f"{url}: woe can only be {evidence.WOE_SIGN!r}.")
    return stored["fields"]


class _Object:
    """A JSON object, whose faults are reported with their place."""

    def __init__(self, stored: Any, place: str) -> None:
        if not isinstance(stored, dict):
            raise InputError(f"{place.rstrip('.')} must have keys under it.")
        self._stored, self._place = stored, place

    def allow_only(self, *known: str) -> None:
        for key in self._stored.keys() - set(known):
            hint = suggestion(key, known) or f" The keys here are {', '.join(known)}."
            raise InputError(f"{self._place}{key} is not a known key.{hint}")

    def get(self, key: str, check: Callable[[Any], T]) -> T | None:
        try:
            return None if self._stored.get(key) is None else check(self._stored[key])
        except (ValueError, OverflowError) as error:
            raise InputError(f"{self._place}{key} {error}.") from None

    def inner(self, key: str, *known: str) -> "_Object":
        inner = _Object(self._stored.get(key) or {}, f"{self._place}{key}.")
        inner.allow_only(*known)
        return inner


def _read_field(name: str, stored: _Object, edits: Edits) -> None:
    stored.allow_only(*(spec.name for spec in fields(meta.Field)))
    if column_type := stored.get("type", _one_of(ColumnType)):
        edits.types[name] = column_type
    if role := stored.get("role", _one_of(meta.Role)):
        edits.roles[name] = role
    if role == "dropped":
        edits.reasons[name] = stored.get("reason", str) or "dropped in fields.meta"

    coarse = stored.inner("coarse", "edges", "special", "exact", "groups", "other")
    transform = stored.inner("transform", "kind", "cutoff", "mean", "std", "values")
    kind = transform.get("kind", _one_of(Kind))
    params = {
        "edges": coarse.get("edges", checked_edges),
        "groups": coarse.get("groups", checked_groups),
        "special": coarse.get("special", lambda given: list(map(repr, _numbers(given)))),
        "transform": kind,
        "category_transform": kind,
        "cutoff": transform.get("cutoff", _above_zero),
        "woe": (stored.get("woe", _woe_by_label) or {}) | _edited_woe(stored) or None,
    }
    fine_bins = {
        "edges": stored.get("edges", _few(checked_edges)),
        "categories": stored.get("categories", _few(checked_categories)),
    }
    # A change of type leaves the old type's bins behind, which no one should have to delete.
    stale = {None: (), "category": ("edges",)}.get(column_type, ("groups", "categories"))
    if any(fine_bins.get(key) is not None for key in stale):
        params, fine_bins = {}, {}
    edits.params[name] = {key: value for key, value in params.items() if value is not None}
    edits.fine_bins[name] = {key: value for key, value in fine_bins.items() if value is not None}


def _edited_woe(stored: _Object) -> dict[str, float]:
    """The WOE of each bin that has another than its counts give."""

    def edited(bins: Any) -> dict[str, float]:
        try:
            if "woe" not in bins[0]:
                return {}
            smoothing = stored.get("statistics", lambda found: found["smoothing"]) or 0.0
            pad = evidence.padding(np.array([row["rows"] for row in bins]), smoothing)
            found = {}
            for counts, key in (("rows", "woe"), ("weights", "weighted_woe")):
                table = np.array([row[counts] for row in bins], np.float64)
                for row, value in zip(bins, evidence.woe(evidence.shares(table), pad), strict=True):
                    if not math.isclose(row[key], value, abs_tol=1e-9):
                        found[row["label"]] = row[key]
        except (KeyError, IndexError, TypeError, ValueError, ZeroDivisionError):
            raise ValueError("is not as it was written. Edit only its WOE, or delete it") from None
        return _woe_by_label(found)

    return stored.get("bins", edited) or {}


def _one_of(choices: Any) -> Callable[[Any], Any]:
    def check(given: Any) -> Any:
        if given not in get_args(choices):
            raise ValueError(f"must be one of {listing(get_args(choices), 12)}, not {given!r:.40}")
        return given

    return check


def _few(check: Callable[[Any], list[T]]) -> Callable[[Any], list[T]]:
    def limited(given: Any) -> list[T]:
        if len(found := check(given)) > _MOST_FINE_BINS:
            raise ValueError(f"can list at most {_MOST_FINE_BINS:,}")
        return found

    return limited


def _numbers(given: Any) -> list[float]:
    if not isinstance(given, list):
        raise ValueError("must be a list of numbers")
    return [checked_number(value) for value in given]


def _above_zero(given: Any) -> float:
    if not 0 < (number := checked_number(given)) < math.inf:
        raise ValueError("must be a number above 0")
    return number


def _woe_by_label(given: Any) -> dict[str, float]:
    if not isinstance(given, dict) or not np.isfinite(values := _numbers([*given.values()])).all():
        raise ValueError("must give a finite number for a bin's label")
    return dict(zip(given, values, strict=True))
