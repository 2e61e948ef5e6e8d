"""Shifu's two descriptions of columns, FieldMeta and ColumnConfig, in one form."""

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from shardfit.errors import InputError, listing
from shardfit.foreign.documents import read_json
from shardfit.foreign.settings import as_text, one_of, whole_number

# A `candidate` is for selection to decide on, and a `forced` one must pass it.
Use = Literal["input", "forced", "candidate", "target", "weight", "unused"]

_USAGES: dict[str, Use] = {
    "ACTIVE": "input",
    "TARGET": "target",
    "FREQUENCY_WEIGHT": "weight",
    "ANALYSIS_WEIGHT": "weight",
    **dict.fromkeys(["UNSET", "SUPPLEMENTARY", "GROUP", "ORDER"], "unused"),
}
_FLAGS: dict[str, Use] = {
    "Target": "target",
    "Weight": "weight",
    "ForceSelect": "forced",
    "Candidate": "candidate",
    **dict.fromkeys(["Meta", "ForceRemove"], "unused"),
}
_OP_TYPES = {"CATEGORICAL": True, "CONTINUOUS": False, "ORDINAL": False}
_COLUMN_TYPES = {"C": True, "N": False, "A": None, "H": None}
MERGED = "@^"  # between the categories of one bin


@dataclass(frozen=True)
class ShifuColumn:
    """A list by bin may have one more entry than there are bins, which is for missing values."""

    number: int  # from 0
    name: str
    use: Use
    is_categorical: bool | None = None
    edges: list[float] | None = None  # where each bin but the first starts
    groups: list[list[str]] | None = None
    mean: float | None = None
    std: float | None = None
    by_bin: dict[str, list[float]] = field(default_factory=dict)  # under ColumnConfig's keys


def shifu_name(name: str) -> str:
    """What Shifu calls a column that a header names so."""
    return re.sub(r"[. /-]", "_", name.strip())


def read_field_meta(url: str) -> list[ShifuColumn]:
    stored = read_json(url)
    fields = stored.get("fields") if isinstance(stored, dict) else None
    if not isinstance(fields, list):
        raise InputError(f"{url} is no FieldMeta: it needs a list named fields.")
    return _read_each(fields, _field, url)


def read_column_config(url: str) -> list[ShifuColumn]:
    if not isinstance(stored := read_json(url), list):
        raise InputError(f"{url} is no ColumnConfig: it must be a list of columns.")
    return _read_each(stored, _column, url)


class _Entry:
    """One column's JSON, in which any part may be null."""

    def __init__(self, stored: Any) -> None:
        self._stored = stored

    def get(self, read: Callable[[Any], Any], *paths: str, is_required: bool = False) -> Any:
        """The first of these dotted paths that has a value."""
        for path in paths:
            value = self._stored
            for key in path.split("."):
                value = value.get(key) if isinstance(value, dict) else None
            try:
                if value is not None:
                    return read(value)
            except ValueError as error:
                raise InputError(f"{path} must be {error}, but it is {value!r:.60}") from None
        if is_required:
            raise InputError(f"{paths[0]} is required")
        return None


def _read_each(
    entries: list[Any], read: Callable[[_Entry], ShifuColumn], url: str
) -> list[ShifuColumn]:
    columns, problems = [], []
    for place, stored in enumerate(entries, 1):
        try:
            columns.append(read(_Entry(stored)))
        except InputError as error:
            problems.append(f"{url}, entry {place}: {error}.")
    columns.sort(key=lambda column: column.number)
    if twice := [name for name, count in Counter(x.name for x in columns).items() if count > 1]:
        problems.append(f"{url} has more than one column named {listing(twice)}.")
    if not problems and [column.number for column in columns] != list(range(len(columns))):
        problems.append(f"{url}: the columns' numbers have a gap, a repeat or the wrong start.")
    if problems:
        raise InputError("\n".join(problems[:20]))
    return columns


def _field(entry: _Entry) -> ShifuColumn:
    """The first entry of its edges and of its categories stands for missing values."""
    discrete = "fieldStats.discreteStats"
    starts = entry.get(_but_first(_numbers), "fieldStats.continuousStats.binBoundaries")
    groups = entry.get(_but_first(_groups), f"{discrete}.categories", f"{discrete}.binCategories")
    is_categorical = bool(entry.get(one_of(_OP_TYPES), "fieldBasics.opType"))
    return ShifuColumn(
        number=entry.get(whole_number(ge=1), "fieldBasics.num", is_required=True) - 1,
        name=entry.get(_name, "fieldBasics.name", is_required=True),
        use=entry.get(one_of(_USAGES), "fieldControl.usageType") or "unused",
        is_categorical=is_categorical,
        edges=starts[1:] if starts and not is_categorical else None,
        groups=groups if groups and is_categorical else None,
    )


def _column(entry: _Entry) -> ShifuColumn:
    """In 2014, the figures were under other names."""

    def binning(read: Callable[[Any], Any], key: str, *others: str) -> Any:
        return entry.get(read, f"columnBinning.{key}", f"columnBinningResult.{key}", *others)

    def statistic(key: str) -> Any:
        return entry.get(_number, f"columnStats.{key}", f"columnNumStatsResult.{key}")

    use: Use = entry.get(one_of(_FLAGS), "columnFlag") or "candidate"
    is_selected = entry.get(one_of({"true": True, "false": False}), "finalSelect")
    if is_selected and use in ("candidate", "forced"):
        use = "input"
    if use == "input" and entry.get(as_text, "columnType") == "H":
        raise InputError("a hybrid column cannot be an input. Make its columnType N or C")
    starts, groups = binning(_numbers, "binBoundary"), binning(_groups, "binCategory")
    is_categorical = entry.get(one_of(_COLUMN_TYPES), "columnType")
    if is_categorical is None and (starts or groups):
        is_categorical = bool(groups)
    by_bin = {
        key: binning(_numbers, key)
        for key in ("binPosRate", "binWeightedWoe", "binCountPos", "binCountNeg")
    }
    by_bin["binCountWoe"] = binning(_numbers, "binCountWoe", "columnBinStatsResult.binWoe")
    return ShifuColumn(
        number=entry.get(whole_number(ge=0), "columnNum", is_required=True),
        name=entry.get(_name, "columnName", is_required=True),
        use=use,
        is_categorical=is_categorical,
        edges=starts[1:] if starts and not is_categorical else None,
        groups=groups if is_categorical else None,
        mean=statistic("mean"),
        std=statistic("stdDev"),
        by_bin={key: values for key, values in by_bin.items() if values},
    )


def _name(value: Any) -> str:
    if not (name := as_text(value)):
        raise ValueError("a name")
    return name


def _number(value: Any) -> float:
    """Shifu writes one that is not finite as text."""
    try:
        return math.nan if value is None else float(str(value))
    except ValueError:
        raise ValueError("a number") from None


def _numbers(values: Any) -> list[float]:
    try:
        return [_number(value) for value in _listed(values)]
    except ValueError:
        raise ValueError("a list of numbers") from None


def _groups(values: Any) -> list[list[str]]:
    return [(x if isinstance(x, str) else as_text(x or "")).split(MERGED) for x in _listed(values)]


def _but_first(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda values: read(_listed(values)[1:])


def _listed(values: Any) -> list[Any]:
    if not isinstance(values, list):
        raise ValueError("a list")
    return values
