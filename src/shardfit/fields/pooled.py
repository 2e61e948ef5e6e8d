"""Finds the signal that rare categories lose when they are pooled in one bin."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.fields.coarse import CategoryBins
from shardfit.fields.tally import Floats, Piece, Tally

_PARTS = 5
_PRIOR_ROWS = 10
_LEAST_PART_SHARE = 0.02
_LEAST_STATISTIC = 60  # chi-squared, with room for each row's counting in its neighbours' rates


def with_pool_parted(
    tally: Tally, bins: CategoryBins, column: pa.Array, sample: Piece
) -> Tally | None:
    """A binary task's counts with `(other)` cut up by rate, or None if that shows nothing.

    A row goes by the rate of the other rows of its category, so it cannot predict itself.
    """
    pool = len(bins.groups)
    if not bins.other or tally.rows.shape[1] != 2:
        return None
    rows = np.flatnonzero(bins.assign(column) == pool)
    classes = sample.classes[rows]
    if not 0 < classes.sum() < len(rows):
        return None
    codes = pc.dictionary_encode(column.take(rows)).indices.to_numpy()
    n_others, hits = np.bincount(codes)[codes] - 1, np.bincount(codes, classes)[codes] - classes
    excess = (hits - classes.mean() * n_others) / (n_others + _PRIOR_ROWS)
    shares = [_LEAST_PART_SHARE, *np.arange(1, _PARTS) / _PARTS, 1 - _LEAST_PART_SHARE]
    cuts = np.unique(np.quantile(excess, shares, method="lower"))
    _, parts = np.unique(np.searchsorted(cuts, excess), return_inverse=True)

    def table(weights: Floats | None) -> Floats:
        return (
            np.bincount(parts * 2 + classes, weights, 2 * parts.max() + 2)
            .reshape(-1, 2)
            .astype(float)
        )

    counts = table(None)
    expected = counts.sum(axis=1, keepdims=True) * counts.sum(axis=0) / len(rows)
    if ((counts - expected) ** 2 / np.maximum(expected, 5)).sum() < _LEAST_STATISTIC:
        return None

    def parted(whole: Floats, own: Floats) -> Floats:
        return np.concatenate([np.delete(whole, pool, 0), whole[pool] * own / own.sum(axis=0)])

    weights = counts if sample.weight is None else table(sample.weight[rows])
    return replace(tally, rows=parted(tally.rows, counts), weights=parted(tally.weights, weights))
