"""Writes our field meta as a ColumnConfig, without which Shifu cannot feed a net."""

from typing import Any

from shardfit.fields.coarse import CategoryBins, NumberBins
from shardfit.fields.meta import Field, FieldMeta
from shardfit.foreign.columns import MERGED, shifu_name
from shardfit.storage.store import to_json

_FLAGS = {"feature": None, "dropped": None, "target": "Target", "weight": "Weight"}


def write_column_config(meta: FieldMeta, order: list[str]) -> bytes:
    """`order` names the data's columns, if they are known. Each list by bin ends with missing."""
    places = {name: at for at, name in enumerate(order)}
    fields = sorted(meta.fields, key=lambda field: places.get(field.name, len(places)))
    return to_json([_column(number, field) for number, field in enumerate(fields)])


def _column(number: int, field: Field) -> dict[str, Any]:
    column: dict[str, Any] = {
        "columnNum": number,
        "columnName": shifu_name(field.name),
        "columnType": "C" if field.type == "category" else "N",
        "columnFlag": _FLAGS.get(field.role, "Meta"),
        "finalSelect": field.role == "feature",
    }
    if field.role == "feature":
        column |= {"columnStats": _statistics(field), "columnBinning": _binning(field)}
    return column


def _statistics(field: Field) -> dict[str, Any]:
    ours, transform = field.statistics or {}, field.transform
    mean, std = ours.get("mean"), ours.get("std")
    if field.is_categorical and transform:  # those of its rows' positive rates
        mean, std = (transform.mean, transform.std) if transform.kind == "zscore" else (0.0, 1.0)
    names = {"totalCount": "rows", "missingCount": "missing", "missingPercentage": "missing_share"}
    names |= {key: key for key in ("min", "max", "ks", "iv")}
    return {"mean": mean or 0.0, "stdDev": std or 0.0} | {k: ours.get(x) for k, x in names.items()}


def _binning(field: Field) -> dict[str, Any]:
    bins, binning = field.bins or [], dict[str, Any]()
    if isinstance(coarse := field.coarse, NumberBins):
        binning["binBoundary"] = ["-Infinity", *coarse.edges]
    elif isinstance(coarse, CategoryBins):
        grouped = {category for group in coarse.groups for category in group}
        others = [category for category in field.categories or [] if category not in grouped]
        binning["binCategory"] = list(map(MERGED.join, coarse.groups + [others] * coarse.other))
    values = field.transform.values if field.transform and field.transform.kind == "rate" else None
    return binning | {
        "length": len(bins) - 1,
        "binCountNeg": [row["rows"][0] for row in bins],
        "binCountPos": [row["rows"][1] for row in bins],
        "binWeightedNeg": [row["weights"][0] for row in bins],
        "binWeightedPos": [row["weights"][1] for row in bins],
        "binPosRate": values or _rates(bins),
        "binCountWoe": [row["woe"] for row in bins],
        "binWeightedWoe": [row["weighted_woe"] for row in bins],
    }


def _rates(bins: list[dict[str, Any]]) -> list[float]:
    """An empty bin has that of all the rows, as in our transforms."""
    overall = sum(row["rows"][1] for row in bins) / sum(sum(row["rows"]) for row in bins)
    return [row["rows"][1] / sum(row["rows"]) if any(row["rows"]) else overall for row in bins]
