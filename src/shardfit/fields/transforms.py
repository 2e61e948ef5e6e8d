"""Fits the features' transforms, and applies them to columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.data.values import Column
from shardfit.data.vectors import as_float32
from shardfit.errors import InputError
from shardfit.fields.bin_table import key_by
from shardfit.fields.coarse import CoarseBins
from shardfit.fields.meta import Field
from shardfit.fields.params import ColumnParams
from shardfit.fields.tally import Tally
from shardfit.fields.transform import Transform, zscores

_LEAST_RELATIVE_STD = 1e-12  # below which the spread is only rounding


def fit_transform(field: Field, tally: Tally, params: ColumnParams) -> Transform:
    """From the field's statistics and its table of bins."""
    kind, statistics = params.kind_for(field.is_categorical), field.statistics or {}
    if kind == "onehot":
        return Transform(kind)
    if not field.is_categorical and kind in ("zscore", "none"):
        mean = statistics.get("mean") or 0.0
        mean = mean if np.isfinite(as_float32(np.array([mean]))[0]) else 0.0
        if kind == "none":
            return Transform(kind, mean=mean)
        return Transform(kind, params.cutoff, mean, statistics.get("std") or 0.0)
    if "woe" in kind:
        values = np.array([row[key_by(params.woe_by, "woe")] for row in field.bins or []])
    else:
        values = tally.rates(params.woe_by)
    if "zscore" not in kind:
        return Transform(kind, values=values.tolist())
    mean, std = _mean_and_std(values, tally.rows.sum(axis=1))
    standard = zscores(values, mean, std, params.cutoff)
    return Transform(kind, params.cutoff, mean, std, standard.tolist())


def transformed(features: Sequence[Field], columns: Sequence[Column]) -> NDArray[np.float32]:
    """(rows, width) finite numbers, in the order of `transformed_names`."""
    parts = [parts_of(field) for field in features]
    stops = np.cumsum([transform.width(bins) for transform, bins in parts])
    # By columns, as they are written; one transposition at the end is cheaper than strided writes.
    matrix = np.zeros((len(columns[0]), stops[-1]), np.float32, order="F")
    for (transform, bins), column, stop in zip(parts, columns, stops, strict=True):
        transform.write(column, bins, matrix[:, stop - transform.width(bins) : stop])
    return np.ascontiguousarray(matrix)


def transformed_names(features: Sequence[Field]) -> list[str]:
    """A column's own name or, for each of its one-hot bins, `name: label`."""
    names = []
    for field in features:
        transform, bins = parts_of(field)
        labels = [f"{field.name}: {label}" for label in bins.labels(field.type)]
        names += labels if transform.kind == "onehot" else [field.name]
    return names


def parts_of(field: Field) -> tuple[Transform, CoarseBins]:
    if field.transform is None or field.coarse is None:
        raise InputError(
            f"The model has no transform for {field.name!r}, since it is sparse or from an older "
            "release."
        )
    return field.transform, field.coarse


def _mean_and_std(values: NDArray[Any], rows: NDArray[Any]) -> tuple[float, float]:
    """Over rows, each of which has its bin's value."""
    mean = float((values * rows).sum() / rows.sum())
    std = float(np.sqrt((np.square(values - mean) * rows).sum() / max(rows.sum() - 1, 1)))
    return mean, std if std > _LEAST_RELATIVE_STD * abs(mean) else 0.0
