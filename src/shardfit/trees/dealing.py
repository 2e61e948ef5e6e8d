"""Deals binned rows to workers: each gets a run of rows, padded to a common capacity."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from shardfit.fields.binned import BinnedRows
from shardfit.hashing import row_hashes
from shardfit.parallel.workers import Workers, aligned_zeros, padded, padded_size


class Share(NamedTuple):
    """One worker's rows of one set."""

    bins: Array  # (capacity, features)
    target: Array  # (capacity,) float64
    weight: Array | None  # (capacity,) float64
    n_rows: Array  # () int32
    n_global_rows: Array  # () int64

    def weigh(self, values: Array) -> Array:
        """Applies the rows' weights, and zeroes the padding."""
        if self.weight is not None:
            return values * self.weight
        return jnp.where(jnp.arange(len(self.target), dtype=jnp.int32) < self.n_rows, values, 0.0)


class WorkerData(NamedTuple):
    sets: dict[str, Share]  # "train", and perhaps "valid"
    columns: Array  # the training bins, transposed
    row_keys: Array  # (capacity,) uint32 hashes of the training rows' global numbers


def deal(sets: dict[str, BinnedRows], seed: int, workers: Workers) -> WorkerData:
    pieces = []
    for rank in range(len(workers)):
        shares = {name: _share(rows, workers, rank) for name, rows in sets.items()}
        numbers = _own(sets["train"].numbers, workers, rank)
        keys: Any = row_hashes(seed, "rounding", numbers).astype(np.uint32)
        pieces.append(WorkerData(shares, _transposed(shares["train"].bins), keys))
    return workers.place(pieces)


def _share(rows: BinnedRows, workers: Workers, rank: int) -> Share:
    span = workers.share(len(rows), rank)
    counts: Any = np.int32(span.stop - span.start), np.int64(len(rows))
    weight = None if rows.weight is None else _own(rows.weight, workers, rank)
    return Share(_own(rows.bins, workers, rank), _own(rows.target, workers, rank), weight, *counts)


def _own(array: Any, workers: Workers, rank: int) -> Any:
    capacity = padded_size(-(-len(array) // len(workers)))
    return padded(array[workers.share(len(array), rank)], capacity)


def _transposed(bins: Any) -> Any:
    columns = aligned_zeros(bins.shape[::-1], bins.dtype)
    for start in range(0, len(bins), 1024):  # in pieces that fit the cache
        columns[:, start : start + 1024] = bins[start : start + 1024].T
    return columns
