"""Matches values to a field's categories."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


class CategoryLookup:
    """Also knows the other spellings that tools give a value: 7 for 007, 7.0 for 7, TRUE for true.

    Exports carry the same table, so they agree with the model on every spelling.
    """

    def __init__(self, categories: Sequence[str]) -> None:
        exact = {category: number for number, category in enumerate(categories, 1)}
        claims = defaultdict(set)
        for category, number in exact.items():
            for spelling in _other_spellings(category):
                claims[spelling].add(number)
        unambiguous = {text: min(bins) for text, bins in claims.items() if text and len(bins) == 1}
        self.bins = dict(sorted(unambiguous.items())) | exact
        self._spellings = pa.array(list(self.bins), pa.string())
        self._numbers = pa.array(self.bins.values(), pa.int32())

    def find(self, column: pa.Array) -> NDArray[Any]:
        """Each value's bin, which is 0 if it is missing or unknown."""
        return self._numbers.take(pc.index_in(column, self._spellings)).fill_null(0).to_numpy()


def _other_spellings(category: str) -> set[str]:
    text = category.strip()
    if text.lower() in ("true", "false"):
        return {text.lower(), text.title(), text.upper()}
    if whole := re.fullmatch(r"(-?)0*([0-9]+)(?:\.0+)?", text):
        return {text, whole[1] + whole[2], f"{whole[1]}{whole[2]}.0"}
    return {text}
