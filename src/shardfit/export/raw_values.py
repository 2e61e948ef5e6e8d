"""What the field meta makes of raw values, as tables that an export can carry."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.data.columns import Notation, convert
from shardfit.data.dates import parse_dates
from shardfit.data.identity import canonical, is_long, is_wide, numeric_codes, usual_spellings
from shardfit.data.vectors import as_float32
from shardfit.errors import InputError
from shardfit.fields.coarse import CategoryBins
from shardfit.fields.meta import Field, FieldMeta

LARGEST = np.finfo(np.float32).max


def is_double(field: Field, fields: FieldMeta) -> bool:
    """Whether a column has a code that float32 would take for its neighbours."""
    codes = numeric_codes(fields.missing_words(field.name)) if field.type == "number" else []
    return bool(field.exact_codes) or any(map(is_wide, codes))


def missing_numbers(field: Field, fields: FieldMeta) -> NDArray[np.floating]:
    """The codes, such as -999, that mean missing in a column of numbers. Dates are in days."""
    words = fields.missing_words(field.name)
    if field.type == "date" and words:
        date_format = fields.conventions.date_format if fields.conventions else None
        codes = parse_dates(pa.array(words), date_format).drop_null().to_pylist()
    else:
        codes = numeric_codes(words)
    numbers = np.array(codes, np.float64)
    numbers = np.unique(numbers if is_double(field, fields) else as_float32(numbers))
    return numbers[~np.isnan(numbers)]


def refuse_long_codes(fields: FieldMeta, format_name: str) -> None:
    """For a format that matches missing codes itself, as float64 at best."""
    long = [code for code in numeric_codes(fields.missing) if is_long(code)]
    if long and any(field.type == "number" for field in fields.features):
        raise InputError(
            f"The {format_name} export cannot tell the code {long[0]} of data.missing from the "
            f"whole numbers next to it. Leave {format_name!r} out of `export`, or recode it."
        )


def spellings(field: Field, fields: FieldMeta) -> list[str]:
    """The texts that an export lists: the usual spellings, and those of the training files."""
    grouped = field.coarse.lookup.bins if isinstance(field.coarse, CategoryBins) else {}
    words = fields.missing_words(field.name)
    known = [*field.lookup.bins, *grouped, *words, *map(canonical, words)]
    others = sorted(chain(*map(usual_spellings, known), field.spellings or []))
    return list(dict.fromkeys(["", *known, *others]))


def read_categories(texts: Sequence[str], field: Field, fields: FieldMeta) -> pa.Array:
    """As the model reads them from a file."""
    notation = Notation(decimal=fields.conventions.decimal if fields.conventions else None)
    missing, verbatim = fields.missing_words(field.name), fields.verbatim.get(field.name, ())
    return convert(pa.array(texts, pa.string()), "category", missing, notation, verbatim)


def fine_bins(field: Field, fields: FieldMeta) -> dict[str, int]:
    """The bin of each spelling of a category. Any other text is missing."""
    texts = spellings(field, fields)
    bins = field.lookup.find(read_categories(texts, field, fields)).tolist()
    return {text: number for text, number in zip(texts, bins, strict=True) if number}


def coarse_bins(bins: CategoryBins, field: Field, fields: FieldMeta) -> dict[str, int]:
    """The bin of each spelling. Any other text is in the bin after the groups."""
    texts = spellings(field, fields)
    found = zip(texts, bins.assign(read_categories(texts, field, fields)).tolist(), strict=True)
    return {text: number for text, number in found if number != len(bins.groups) or not text}
