"""Shifu's columns as the keys of a job: their types, and the bins that it stored."""

from collections.abc import Collection, Sequence

import numpy as np

from shardfit.data.vectors import as_float32
from shardfit.foreign.columns import ShifuColumn
from shardfit.foreign.settings import Keys


def column_types(columns: Sequence[ShifuColumn]) -> Keys:
    return {
        "categorical": [column.name for column in columns if column.is_categorical],
        "numeric": [column.name for column in columns if column.is_categorical is False],
    }


def fine_bins(columns: Sequence[ShifuColumn], missing: Collection[str] = ()) -> Keys:
    """The keys of `fields:` that make trees split where Shifu's would."""
    fields: list[Keys] = []
    for column in columns:
        if column.edges is not None:
            fields.append({"name": column.name, "edges": _just_below(_rising(column.edges))})
        elif categories := [x for group in _groups(column, missing) for x in group]:
            fields.append({"name": column.name, "categories": categories})
    return {"meta": {"fields": fields}} if fields else {}


def coarse_bins(columns: Sequence[ShifuColumn], missing: Collection[str]) -> Keys:
    """The keys of `fields:` that give the transforms Shifu's bins."""
    by_name: dict[str, Keys] = {}
    for column in columns:
        if column.edges is not None:
            by_name[column.name] = {"edges": _rising(column.edges)}
        elif groups := _groups(column, missing):
            by_name[column.name] = {"groups": groups}
    return {"columns": by_name}


def _rising(edges: Sequence[float]) -> list[float]:
    """Shifu may repeat an edge, or store one that is no number."""
    return _shortest(np.unique(as_float32(np.array(edges, np.float64))))


def _just_below(edges: Sequence[float]) -> list[float]:
    """An edge belongs to the bin above it in Shifu, and to the fine bin below it here."""
    rounded = np.array(edges, np.float32)
    tiny = np.finfo(np.float32).smallest_normal  # some runtimes read anything smaller as zero
    with np.errstate(over="ignore"):
        below = np.minimum(np.nextafter(rounded, np.float32(-np.inf)), rounded - tiny)
    return _shortest(np.unique(below))


def _shortest(values: np.ndarray) -> list[float]:
    return [float(str(value)) for value in values[np.isfinite(values)]]


def _groups(column: ShifuColumn, missing: Collection[str]) -> list[list[str]]:
    seen, groups = {"", *missing}, []
    for group in column.groups or []:
        if fresh := [category for category in dict.fromkeys(group) if category not in seen]:
            groups.append(fresh)
            seen.update(fresh)
    return groups
