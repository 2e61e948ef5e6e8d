"""The features' transforms as PMML's derived fields."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from shardfit.data.date_parts import part_of
from shardfit.data.identity import is_wide
from shardfit.export.pmml_document import Document
from shardfit.export.pmml_elements import apply, constant, element, if_known, ref, up_to
from shardfit.export.raw_values import LARGEST, coarse_bins
from shardfit.fields.coarse import CategoryBins, CoarseBins, NumberBins
from shardfit.fields.meta import FieldMeta
from shardfit.fields.transform import Transform
from shardfit.fields.transforms import parts_of, transformed_names


def transformed_fields(document: Document, fields: FieldMeta) -> list[str]:
    """The names of fields that hold what `transformed` gives."""
    return [
        document.derive(f"input({name})", expression)
        for feature, field in enumerate(fields.features)
        for name, expression in zip(
            transformed_names([field]), _transformed(document, feature, fields), strict=True
        )
    ]


def without_unordered(document: Document, feature: int, fields: FieldMeta) -> tuple[str, str]:
    """The names of the two inputs that trees make of a column with `unordered` codes."""
    field = fields.features[feature]
    bins = NumberBins([], field.unordered or [], exact=True)
    places = _by_bin(document, feature, fields, bins, [*map(float, range(len(bins) - 1)), 0.0])
    place = document.derive(f"special({field.name})", places)
    usual = apply("if", apply("equal", ref(place), 0), ref(document.number(feature)))
    return document.derive(f"usual({field.name})", usual, "float"), place


def date_part(document: Document, feature: int, part: str) -> str:
    """The name of a field that has that part of a date."""
    algebra, days = document.algebra, document.number(feature)
    found = part_of(part, algebra.term(algebra.double(ref(days))))
    return document.derive(f"{part}({days})", ref(found.value), "float")


def _transformed(document: Document, feature: int, fields: FieldMeta) -> list[str]:
    field = fields.features[feature]
    transform, bins = parts_of(field)

    def bin_field(bins: CoarseBins) -> str:
        numbers = _by_bin(document, feature, fields, bins, range(len(bins)))
        return document.derive(f"bin({field.name})", numbers, "integer")

    if transform.kind == "onehot":
        found = bin_field(bins)
        return [element("NormDiscrete", field=found, value=at) for at in range(len(bins))]
    if transform.values is not None:
        return [
            _by_bin(
                document, feature, fields, bins, np.array(transform.values, np.float32).tolist()
            )
        ]
    assert isinstance(bins, NumberBins)
    number = document.number(feature)
    is_known = apply("isNotMissing", ref(number))
    if bins.special:
        is_known = apply("equal", ref(bin_field(replace(bins, edges=[]))), constant(0, "integer"))
    return [_scaled(number, is_known, transform)]


def _by_bin(
    document: Document, feature: int, fields: FieldMeta, bins: CoarseBins, values: Sequence[Any]
) -> str:
    """An expression that gives the value of the feature's bin."""
    if isinstance(bins, CategoryBins):
        table = {
            text: values[at]
            for text, at in coarse_bins(bins, fields.features[feature], fields).items()
        }
        return document.look_up(feature, table, values[len(bins.groups)], values[-1])
    number, data_type = (
        document.number(feature),
        "integer" if isinstance(values, range) else "double",
    )
    exact = [code for code in bins.special if bins.exact and is_wide(code)]
    if not bins.edges and exact == bins.special:
        known = constant(values[0], data_type)
    else:
        rounded = replace(bins, special=[np.nan if x in exact else x for x in bins.special])
        known = element(
            "Discretize", *_intervals(rounded, values), field=number, dataType=data_type
        )
    for code in exact:
        own = constant(values[bins.n_ranges + bins.special.index(code)], data_type)
        known = apply("if", document.equals(feature, code), own, known)
    # PMML4S misreads Discretize's own `mapMissingTo`.
    return if_known(number, known, constant(values[-1], data_type))


def _intervals(bins: NumberBins, values: Sequence[Any]) -> Iterator[str]:
    """They may not overlap, so a special value cuts its range in three."""
    infinity, special = np.float32(np.inf), np.array(bins.special, np.float32)
    below = np.nextafter(np.append(np.array(bins.edges, np.float32), special), -infinity)
    ends = np.unique(np.append(below, special))
    ends = ends[np.isfinite(ends)]
    margins = pairwise([None, *map(up_to, ends), None])
    for (low, high), at in zip(margins, bins.assign(np.append(ends, infinity)), strict=True):
        interval = element("Interval", closure="openClosed", leftMargin=low, rightMargin=high)
        yield element("DiscretizeBin", interval, binValue=values[at])


def _scaled(name: str, is_known: str, transform: Transform) -> str:
    number, mean, limit = ref(name), transform.mean or 0.0, transform.cutoff or 0.0
    if transform.kind == "none":
        mean, is_finite = (
            float(np.float32(mean)),
            apply("lessOrEqual", apply("abs", number), float(LARGEST)),
        )
        return apply("if", is_known, apply("if", is_finite, number, mean), mean)
    if not transform.std:
        return constant(0)
    zscore = apply("/", apply("-", number, mean), transform.std)
    clipped = apply("min", apply("max", zscore, -limit), limit) if np.isfinite(limit) else zscore
    return apply("if", is_known, clipped, 0)
