"""Counts a column's rows by coarse bin, a piece of the table at a time."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.data.target import Target
from shardfit.data.values import Column

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Piece:
    """Some rows of one set."""

    columns: dict[str, Column]
    target: Floats  # values, or class numbers
    weight: Floats | None = None
    periods: NDArray[Any] | None = None  # places in the list of periods; past its end for none
    stands_for: Floats | None = None  # rows of the input, where training has only a sample

    @cached_property
    def classes(self) -> NDArray[np.intp]:
        return self.target.astype(np.intp)


@dataclass
class Tally:
    """Every array has a row for each bin. A regression has one class."""

    rows: Floats  # (bins, classes), of the training set
    weights: Floats  # likewise
    target_sums: Floats  # weighted, for a regression
    by_period: Floats  # (bins, periods + 1) rows of all sets
    by_set: dict[str, Floats] = field(default_factory=dict)  # rows, before any down-sampling

    @classmethod
    def empty(cls, n_bins: int, target: Target, n_periods: int) -> "Tally":
        rows, weights = np.zeros((2, n_bins, len(target.classes) or 1))
        return cls(rows, weights, np.zeros(n_bins), np.zeros((n_bins, n_periods + 1)))

    def add(self, set_name: str, bins: NDArray[Any], piece: Piece) -> None:
        bins, (n_bins, n_classes) = bins.astype(np.intp), self.rows.shape
        rows: Any = None
        if set_name == "train":
            cells = bins if n_classes == 1 else bins * n_classes + piece.classes
            by_class = _counted(cells, None, self.rows)
            self.rows += by_class
            is_weighted = piece.weight is not None
            self.weights += _counted(cells, piece.weight, self.rows) if is_weighted else by_class
            if n_classes == 1:
                values = piece.target if piece.weight is None else piece.target * piece.weight
                self.target_sums += np.bincount(bins, values, n_bins)
            rows = by_class.sum(axis=1)
        if rows is None or piece.stands_for is not None:
            rows = np.bincount(bins, piece.stands_for, n_bins)
        self.by_set[set_name] = self.by_set.get(set_name, 0.0) + rows
        if piece.periods is not None:
            cells = bins * self.by_period.shape[1] + piece.periods
            self.by_period += _counted(cells, piece.stands_for, self.by_period)

    def count_in(self, other: "Tally") -> None:
        self.rows += other.rows
        self.weights += other.weights
        self.target_sums += other.target_sums
        self.by_period += other.by_period
        for set_name, rows in other.by_set.items():
            self.by_set[set_name] = self.by_set.get(set_name, 0.0) + rows

    def merged(self, new_bins: NDArray[Any]) -> "Tally":
        """With each bin's counts moved to the bin that `new_bins` has for it."""

        def merge(counts: Floats) -> Floats:
            sums = np.zeros((new_bins.max() + 1, *counts.shape[1:]))
            np.add.at(sums, new_bins, counts)
            return sums

        rows, weights, sums = map(merge, (self.rows, self.weights, self.target_sums))
        by_set = {name: merge(counts) for name, counts in self.by_set.items()}
        return Tally(rows, weights, sums, merge(self.by_period), by_set)

    def by(self, measure: str) -> Floats:
        return self.weights if measure == "weight" else self.rows

    def rates(self, measure: str) -> Floats:
        """Each bin's positive rate or weighted mean target; for an empty bin, that of all rows."""
        if self.rows.shape[1] == 1:
            hits, sizes = self.target_sums, self.weights[:, 0]
        else:
            hits, sizes = self.by(measure)[:, -1], self.by(measure).sum(axis=1)
        overall = np.full(len(sizes), hits.sum() / sizes.sum())
        return np.divide(hits, sizes, out=overall, where=sizes > 0)


def _counted(cells: NDArray[np.intp], weights: Floats | None, like: Floats) -> NDArray[Any]:
    return np.bincount(cells, weights, like.size).reshape(like.shape)
