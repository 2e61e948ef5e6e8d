"""The coarse bins that people read, and that WOE and the transforms use."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.data.identity import is_among, is_wide
from shardfit.data.values import Column
from shardfit.data.vectors import as_float32
from shardfit.fields.categories import CategoryLookup

MISSING, OTHER = "(missing)", "(other)"
_MOST_EDGES_COMPARED = 100  # below which comparing with each one beats a binary search
_SECONDS_A_DAY = 86_400


@dataclass(frozen=True)
class NumberBins:
    """A bin for each range, then one for each special value, then one for missing values.

    An edge belongs to the range above it. Values are compared as float32, as exports get them,
    but with `exact` not to a special value that float32 would take for its neighbours.
    """

    edges: list[float]
    special: list[float] = field(default_factory=list)
    exact: bool = False

    @property
    def n_ranges(self) -> int:
        return len(self.edges) + 1

    def __len__(self) -> int:
        return self.n_ranges + len(self.special) + 1

    def assign(self, column: Column) -> NDArray[Any]:
        values, edges = as_float32(column), np.array(self.edges, np.float32)
        bins = np.zeros(len(values), np.min_scalar_type(len(self)))
        if len(edges) > _MOST_EDGES_COMPARED:
            bins[:] = np.searchsorted(edges, values, side="right")
        else:
            for edge in edges:
                bins += (values >= edge).view(np.uint8)
        if self.special:
            places = special_places(column, self.special, self.exact)
            bins[places > 0] = places[places > 0].astype(bins.dtype) + (self.n_ranges - 1)
        bins[np.isnan(values)] = len(self) - 1
        return bins

    def is_special(self, column: Column) -> NDArray[np.bool_]:
        return special_places(column, self.special, self.exact) > 0

    def to_stored(self) -> dict[str, Any]:
        return {"edges": self.edges, "special": self.special} | (
            {"exact": True} if self.exact else {}
        )

    def labels(self, column_type: str | None) -> list[str]:
        spell = spell_date if column_type == "date" else _spell_number
        edges = [spell(edge) for edge in self.edges]
        if column_type == "boolean" and self.edges == [1]:
            ranges = ["false", "true"]
        elif edges:
            inner = [f"[{low}, {high})" for low, high in pairwise(edges)]
            ranges = [f"< {edges[0]}", *inner, f">= {edges[-1]}"]
        else:
            ranges = ["(any)"]
        return [*ranges, *(f"= {spell(value)}" for value in self.special), MISSING]


@dataclass(frozen=True)
class CategoryBins:
    """A bin for each group, then perhaps one for all other categories, then one for missing values.

    Without a bin of their own, other categories count as missing.
    """

    groups: list[list[str]]
    other: bool = False

    def __len__(self) -> int:
        return len(self.groups) + self.other + 1

    @cached_property
    def lookup(self) -> CategoryLookup:
        return CategoryLookup([category for group in self.groups for category in group])

    @cached_property
    def bin_of_found(self) -> NDArray[np.int32]:
        """The bin for each answer of `lookup`, which is 0 for a category in no group."""
        sizes = [len(group) for group in self.groups]
        members = np.repeat(np.arange(len(sizes)), sizes)
        return np.concatenate([[len(sizes)], members]).astype(np.int32)

    def assign(self, column: pa.Array) -> NDArray[Any]:
        bins = self.bin_of_found.take(self.lookup.find(column))
        if column.null_count:
            bins[column.is_null().to_numpy(zero_copy_only=False)] = len(self) - 1
        return bins

    def labels(self, column_type: str | None) -> list[str]:
        return [*map(" | ".join, self.groups), *[OTHER] * self.other, MISSING]

    def to_stored(self) -> dict[str, Any]:
        return {"groups": self.groups, "other": self.other}


CoarseBins = NumberBins | CategoryBins


def coarse_from_stored(stored: dict[str, Any]) -> CoarseBins:
    return CategoryBins(**stored) if "groups" in stored else NumberBins(**stored)


def special_places(column: NDArray[Any], special: list[float], exact: bool) -> NDArray[Any]:
    """Each value's place among the special ones, from 1; or 0."""
    rounded, places = as_float32(column), np.zeros(len(column), np.min_scalar_type(len(special)))
    for place, code in enumerate(special, 1):
        places[is_among(column if exact and is_wide(code) else rounded, [code])] = place
    return places


def _spell_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def spell_date(days: float) -> str:
    moment = np.datetime64(round(days * _SECONDS_A_DAY), "s")
    return str(moment).replace("T", " ").removesuffix(" 00:00:00")
