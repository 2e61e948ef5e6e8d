"""What the field meta makes of raw values, as tables that an export can carry."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.data.columns import numeric_codes
from shardfit.data.dates import parse_dates
from shardfit.data.vectors import as_float32
from shardfit.fields.coarse import CategoryBins
from shardfit.fields.meta import Field, FieldMeta

LARGEST = np.finfo(np.float32).max


def missing_numbers(field: Field, fields: FieldMeta) -> NDArray[np.float32]:
    """The codes, such as -999, that mean missing in a column of numbers. Dates are in days."""
    words = fields.missing_words(field.name)
    if field.type == "date" and words:
        date_format = fields.conventions.date_format if fields.conventions else None
        codes = parse_dates(pa.array(words), date_format).drop_null().to_pylist()
    else:
        codes = numeric_codes(words)
    numbers = as_float32(np.array(codes, np.float64))
    return np.unique(numbers[~np.isnan(numbers)])


def fine_bins(field: Field, fields: FieldMeta) -> dict[str, int]:
    """The bin of each spelling of a category. Any other text is missing."""
    missing = {"", *fields.missing_words(field.name)}
    return {text: number for text, number in field.lookup.bins.items() if text not in missing}


def coarse_bins(bins: CategoryBins) -> dict[str, int]:
    """The group of each spelling of a category."""
    return {text: int(bins.bin_of_found[at]) for text, at in bins.lookup.bins.items()}
