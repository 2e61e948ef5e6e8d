"""Measures the mean target and the count of each category, or of each cell of a cross.

A training row is given the mean of the folds that it is not in, or its trees would read its own
label there. Sums are of whole numbers, so it does not matter how the rows were dealt.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.algorithms.problem import Problem
from shardfit.fields.binned import BinnedRows
from shardfit.hashing import row_hashes
from shardfit.parallel import peers
from shardfit.trees.encodings import Encoding, keys_of, places_of
from shardfit.trees.training.totals import Floats, weighted_mean

N_BINS = 128  # of an encoded input, with the missing one that it never uses
MOST_CLASSES = 16  # that get a mean each
N_FOLDS = 13  # prime, so that the rows of any outer fold are spread over them all

_MOST_KEYS = 1 << 16
_UNIT = 1 << 16
# The edges are fixed, so trees that learned from some rows' table can score with that of all.
# Means are in standard deviations from the mean of all rows, and counts are shares of the rows.
_STEPS = np.arange(-61, 62, 2) / 63
_MIDDLE = 2.5 * _STEPS * np.abs(_STEPS)
_TAIL = _MIDDLE[-1] * np.cumprod(np.full(32, 1.09))  # up to 37, for a rare or a skewed target
_MEAN_EDGES = np.concatenate([-_TAIL[::-1], _MIDDLE, _TAIL])
_SHARE_EDGES = np.sqrt(np.ldexp(1.0, np.arange(-62, 0)))


class TargetStatistics:
    def __init__(self, problem: Problem, rows: BinnedRows) -> None:
        target = problem.fields.target
        self._bins: Any = rows.bins
        self._sizes, self._n_rows = problem.fields.inputs.n_bins, peers.total(len(rows))
        self.folds = _inner_folds(rows, problem.seed)
        self.weights = rows.weights / weighted_mean(rows.weights, None)
        columns = [rows.target]
        if target.task == "multiclass":
            columns = [
                1.0 * (rows.target == at) for at in range(len(target.classes))[:MOST_CLASSES]
            ]
        self.targets = [_standardised(column, rows.weight) for column in columns]

    def encode(self, sources: Sequence[int]) -> tuple[Encoding, NDArray[np.uint8]]:
        """The table for other rows, and the bins of these."""
        sizes = self._sizes[list(sources)]
        keys = keys_of(self._bins, sources, sizes)
        known, counts = _commonest(keys)
        places = places_of(keys, known)
        cells = places * N_FOLDS + self.folds

        def total(values: Floats) -> Floats:
            own = np.bincount(cells, np.rint(values * _UNIT), (len(known) + 1) * N_FOLDS)
            by_fold = peers.total(own).reshape(-1, N_FOLDS) / _UNIT
            by_fold[-1] = 0  # a key that is too rare to keep will pass for an unseen one
            return by_fold

        weights, table, own = total(self.weights), [], []
        for target in self.targets:
            whole, out_of_fold = shrunk_means(total(self.weights * target), weights, variance=1)
            table.append(_binned(whole, _MEAN_EDGES))
            own.append(_binned(out_of_fold, _MEAN_EDGES).ravel()[cells])
        if len(sources) == 1:
            counts = np.append(counts, 0)
            table.append(_binned(counts / self._n_rows, _SHARE_EDGES))
            own.append(_binned((counts - 1) / self._n_rows, _SHARE_EDGES)[places])  # less itself
        return Encoding(np.array(sources), sizes, known, np.column_stack(table)), np.column_stack(
            own
        )


def shrunk_means(sums: Floats, weights: Floats, variance: float) -> tuple[Floats, Floats]:
    """From (keys, folds) sums of centred values: each key's mean, and that without each fold.

    They are pulled towards 0 by as many rows as the noise within keys is to the spread between.
    """
    total, weight = sums.sum(axis=1), weights.sum(axis=1)
    seen, whole = weight > 0, max(weight.sum(), 1.0)
    excess = (np.square(total[seen]) / weight[seen]).sum() - variance * seen.sum()
    between = excess / max(whole - np.square(weight).sum() / whole, 1.0)
    pull = np.clip((variance - between) / max(between, 1e-9), 1, 100)
    out_of_fold = (total[:, None] - sums) / (weight[:, None] - weights + pull)
    return total / (weight + pull), out_of_fold


def _inner_folds(rows: BinnedRows, seed: int) -> NDArray[np.int64]:
    """The rows' own folds, joined. A few periods or groups must each have one to themselves."""
    assert rows.fold is not None
    occupied = np.unique(np.concatenate(peers.gather(np.unique(rows.fold))))
    if len(occupied) == 1:  # which would leave no other rows to take a mean of
        return (row_hashes(seed, "statistics", rows.numbers) % N_FOLDS).astype(np.int64)
    is_spread = len(np.unique(occupied % N_FOLDS)) == N_FOLDS
    return (
        rows.fold.astype(np.int64) if is_spread else np.searchsorted(occupied, rows.fold)
    ) % N_FOLDS


def _standardised(values: Floats, weight: Floats | None) -> Floats:
    centred = values - weighted_mean(values, weight)
    return centred / (math.sqrt(weighted_mean(np.square(centred), weight)) or 1.0)


def _commonest(keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], Floats]:
    """Of all processes, in rising order, with their counts."""
    found, counts = zip(*peers.gather(np.unique(keys, return_counts=True)), strict=True)
    known, places = np.unique(np.concatenate(found), return_inverse=True)
    totals = np.bincount(places, np.concatenate(counts)).astype(np.float64)
    kept = np.sort(np.argsort(-totals, kind="stable")[:_MOST_KEYS])
    return known[kept], totals[kept]


def _binned(values: Floats, edges: Floats) -> NDArray[np.uint8]:
    return (1 + np.searchsorted(edges, values)).astype(np.uint8)
