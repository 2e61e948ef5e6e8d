"""Counts the cells whose category a model does not know, since they score as missing."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

from shardfit.fields.meta import MISSING_BIN, Field

log = logging.getLogger(__name__)


def count_unseen(features: Sequence[Field], columns: Sequence[Any]) -> Counter[str]:
    counts = {
        field.name: int((field.lookup.find(column) == MISSING_BIN).sum()) - column.null_count
        for field, column in zip(features, columns, strict=True)
        if field.categories
    }
    return +Counter(counts)


def warn_of_unseen(counts: dict[str, int], where: str) -> None:
    if counts:
        columns = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
        log.warning("Unseen categories in %s were scored as missing: %s.", where, columns)
