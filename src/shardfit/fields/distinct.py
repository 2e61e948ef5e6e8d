"""Counts a column's distinct values in bounded memory, from the smallest of their hashes."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfit.hashing import row_hashes


class DistinctCounter:
    """Exact up to `capacity` values. Beyond, the error is about 1 / sqrt(capacity)."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._hashes = [np.empty(0, np.uint64)]  # the first is sorted and distinct
        self._limit: np.uint64 | None = None  # the largest that is kept, once any has been dropped

    def add_numbers(self, values: NDArray[np.float64]) -> None:
        bits = (values + 0.0).view(np.int64)  # -0 is 0
        if self._limit is None:
            bits = _distinct(bits)
        self._add(row_hashes(0, "distinct", bits))

    def add_categories(self, column: pa.Array) -> None:
        self._add(text_hashes(pc.unique(column).drop_null()))

    def count_in(self, other: "DistinctCounter") -> None:
        other._merge()
        self._add(other._hashes[0])
        if other._limit is not None:  # so there are more than it holds, even if these add none
            self._merge()
            self._limit = self._hashes[0][-1]

    def result(self) -> tuple[int, bool]:
        """The count, and whether it is exact."""
        self._merge()
        if self._limit is None:
            return len(self._hashes[0]), True
        estimate = (self._capacity - 1) * 2.0**64 / float(self._limit)
        return max(round(estimate), self._capacity + 1), False

    def _add(self, hashes: NDArray[np.uint64]) -> None:
        self._hashes.append(hashes if self._limit is None else hashes[hashes < self._limit])
        if sum(map(len, self._hashes[1:])) > self._capacity // 2:
            self._merge()

    def _merge(self) -> None:
        merged = _distinct(np.concatenate(self._hashes))
        if len(merged) > self._capacity:
            merged = merged[: self._capacity].copy()
            self._limit = merged[-1]
        self._hashes = [merged]


def text_hashes(texts: pa.Array) -> NDArray[np.uint64]:
    """Stored counts depend on these, so they must never change."""
    from pandas.util import hash_array  # slow to import, and a rerun never needs it

    return hash_array(texts.cast(pa.string()).to_numpy(zero_copy_only=False), categorize=False)


def _distinct(values: NDArray[Any]) -> NDArray[Any]:
    """As np.unique, which since NumPy 2.3 takes a hash table for integers, and is slower."""
    values = np.sort(values)
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])
