"""Shifu's ways to normalise a net's inputs, as our transforms with its figures."""

import math
from dataclasses import dataclass, replace

import numpy as np

from shardfit.errors import InputError
from shardfit.fields.coarse import CategoryBins, CoarseBins, NumberBins
from shardfit.fields.meta import Field
from shardfit.fields.params import Kind
from shardfit.fields.transform import Transform, zscores
from shardfit.foreign.columns import ShifuColumn
from shardfit.foreign.settings import Keys, Settings

_LEAST_STD = 1e-5  # below which Shifu takes a column for a constant


@dataclass(frozen=True)
class Normalisation:
    numbers: Kind
    categories: Kind
    is_weighted: bool = False
    cutoff: float = 6.0

    def job_keys(self) -> Keys:
        return {
            "transform": self.numbers,
            "category_transform": self.categories,
            "woe_by": "weight" if self.is_weighted else "rows",
            "cutoff": self.cutoff,
        }


_PLAIN = {
    "ZSCALE": Normalisation("zscore", "zscore"),
    "OLD_ZSCALE": Normalisation("zscore", "rate"),
    "WOE": Normalisation("woe", "woe"),
    "WOE_ZSCALE": Normalisation("woe_zscore", "woe_zscore"),
    "HYBRID": Normalisation("zscore", "woe"),
    "ONEHOT": Normalisation("onehot", "onehot"),
    "ZSCALE_ONEHOT": Normalisation("zscore", "onehot"),
    "ASIS_WOE": Normalisation("none", "woe"),
    "ASIS_PR": Normalisation("none", "rate"),
}
NORM_TYPES = _PLAIN | {
    f"WEIGHT_{name}": replace(_PLAIN[name], is_weighted=True)
    for name in ("WOE", "WOE_ZSCALE", "HYBRID")
}
NORM_TYPES |= {name.replace("ZSCALE", "ZSCORE"): way for name, way in NORM_TYPES.items()}


def read_normalisation(settings: Settings, usual: str = "ZSCALE") -> Normalisation:
    way = settings.choice("normalize.normType", NORM_TYPES, NORM_TYPES[usual])
    return replace(way, cutoff=settings.number("normalize.stdDevCutOff", 6.0, gt=0))


def normalised_field(column: ShifuColumn, way: Normalisation) -> Field:
    """A feature that gives a net what Shifu would."""
    kind = way.categories if column.is_categorical else way.numbers
    if not column.is_categorical and kind in ("zscore", "none"):
        mean, std = _moments(column)
        transform = Transform(kind, way.cutoff, mean, std)
        return Field(column.name, "feature", "number", coarse=NumberBins([]), transform=transform)

    bins: CoarseBins
    if column.is_categorical and column.groups is not None:
        bins = CategoryBins(column.groups)
    elif column.edges is not None:
        bins = NumberBins(column.edges)
    else:
        raise InputError(f"the column {column.name!r} has no bins.")
    values = None if kind == "onehot" else _values(column, kind, way, len(bins) - 1)
    field = Field(column.name, "feature", "number", coarse=bins)
    if isinstance(bins, CategoryBins):
        categories = [category for group in bins.groups for category in group]
        field = replace(field, type="category", categories=categories)
    return replace(field, transform=Transform(kind, values=values))


def _values(column: ShifuColumn, kind: Kind, way: Normalisation, n_bins: int) -> list[float]:
    """For each bin, and then for missing values: a neutral one, where Shifu stored none."""

    def by_bin(key: str, neutral: float) -> np.ndarray:
        stored = column.by_bin.get(key, [])
        if len(stored) not in (n_bins, n_bins + 1) or not np.isfinite(stored).all():
            raise InputError(f"the column {column.name!r} needs a number in {key} for each bin.")
        if len(stored) == n_bins and [""] in (column.groups or []):
            neutral = stored[(column.groups or []).index([""])]
        return np.array([*stored, neutral][: n_bins + 1])

    if "woe" in kind:
        values = by_bin("binWeightedWoe" if way.is_weighted else "binCountWoe", 0.0)
    else:
        values = by_bin("binPosRate", _moments(column)[0])
    if kind == "zscore":
        values = zscores(values, *_moments(column), way.cutoff)
    elif kind == "woe_zscore":
        rows = by_bin("binCountPos", 0) + by_bin("binCountNeg", 0)
        if len(column.by_bin["binCountPos"]) == n_bins:
            rows[-1] = 0
        mean = (values * rows).sum() / max(rows.sum(), 1)
        std = math.sqrt((np.square(values - mean) * rows).sum() / max(rows.sum() - 1, 1))
        values = zscores(values, mean, std * (std > _LEAST_STD), way.cutoff)
    return values.tolist()


def _moments(column: ShifuColumn) -> tuple[float, float]:
    mean, std = column.mean, column.std
    if mean is None or std is None or not math.isfinite(mean + std):
        raise InputError(f"the column {column.name!r} has no mean and stdDev.")
    return mean, std if std > _LEAST_STD else 0.0
