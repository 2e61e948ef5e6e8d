"""Sums by rising value, in bounded memory: all that a curve or a quantile needs of the rows."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_BITS_OF_HALF = np.float64(0.5).view(np.int64)
_ALL_BUT_SIGN = np.iinfo(np.int64).max


class Ranking:
    """Exact up to `most` distinct values. Past that, those with the same leading bits are tied.

    Which are tied does not depend on the order of the rows, or on how they were cut into batches.
    """

    def __init__(self, most: int = 1 << 20, are_chances: bool = False) -> None:
        self._most, self._are_chances = most, are_chances
        self._dropped_bits = self._n_waiting = 0
        self._parts: list[tuple[Floats, Floats]] = []

    def add(self, values: Floats, *amounts: Floats) -> None:
        self._parts.append((values + 0.0, np.column_stack(amounts)))  # the sum turns -0 into 0
        self._n_waiting += len(values)
        if self._n_waiting > self._most:
            self._merge()

    def result(self) -> tuple[Floats, Floats]:
        """The least value of each tie, rising; and a row of sums for each of the amounts."""
        if self._n_waiting:
            self._merge()
        values, sums = self._parts[0]
        return values, sums.T

    def _merge(self) -> None:
        values, amounts = map(np.concatenate, zip(*self._parts, strict=True))
        order = np.argsort(values, kind="stable")
        values = values[order]
        keys = self._keys(values)
        changed_bits = (keys[1:] ^ keys[:-1]).view(np.uint64)
        while np.count_nonzero(is_new := changed_bits >> self._dropped_bits) >= self._most:
            self._dropped_bits += 1
        starts = np.append(0, np.flatnonzero(is_new) + 1)
        self._parts = [(values[starts], np.add.reduceat(amounts[order], starts))]
        self._n_waiting = 0

    def _keys(self, values: Floats) -> NDArray[np.int64]:
        """Integers in the values' order. Chances are told apart as finely near 1 as near 0."""
        bits = values.view(np.int64)
        if self._are_chances:
            return np.where(values > 0.5, 2 * _BITS_OF_HALF - (1 - values).view(np.int64), bits)
        return np.where(bits < 0, bits ^ _ALL_BUT_SIGN, bits)


def cut_evenly(sizes: Floats, n_parts: int) -> NDArray[np.intp]:
    """Where each of at most `n_parts` runs of about one size starts. No tie is split."""
    before = np.cumsum(sizes) - sizes
    wanted = np.arange(n_parts) * sizes.sum() / n_parts
    starts = np.unique(np.searchsorted(before, wanted * (1 - 1e-12)))
    if starts[-1] == len(sizes):  # the last tie is more than a part, so it is one alone
        starts[-1] -= 1
    return np.unique(starts)
