"""Counts the categories and the indices that a model does not know, and so cannot use."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardfit.data.vectors import select_columns
from shardfit.fields.meta import MISSING_BIN, Field

log = logging.getLogger(__name__)

_INDICES = ""  # the key that counts a vector's entries; no column has this name


def count_unseen(features: Sequence[Field], columns: Sequence[Any]) -> Counter[str]:
    if vector := features[0].vector:
        known = select_columns(columns[0], vector.indices)
        n_unknown = np.count_nonzero(columns[0].data) - np.count_nonzero(known.data)
        return +Counter({_INDICES: int(n_unknown)})
    counts = {
        field.name: int((field.lookup.find(column) == MISSING_BIN).sum()) - column.null_count
        for field, column in zip(features, columns, strict=True)
        if field.categories
    }
    return +Counter(counts)


def warn_of_unseen(counts: dict[str, int], where: str) -> None:
    if _INDICES in counts:
        count = f"{counts[_INDICES]:,}"
        log.warning("Entries in %s whose index no training row has were ignored: %s.", where, count)
    elif counts:
        columns = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
        log.warning("Unseen categories in %s were scored as missing: %s.", where, columns)
