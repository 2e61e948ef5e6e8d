"""Further inputs that a forest looks up by the bins of others: target statistics and counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.arrays import roomy_zeros
from shardfit.fields.sparse import Bins


@dataclass(frozen=True, eq=False)
class Encoding:
    """A table for one category, or for a cross of several inputs. Each of its columns is an input.

    A key is a row's bins of the sources, read as the digits of one number.
    """

    sources: NDArray[np.int64]
    sizes: NDArray[np.int64]  # how many bins each source has
    keys: NDArray[np.int64]  # rising
    table: NDArray[np.uint8]  # a row of bins for each key, and a last one for any other

    @property
    def width(self) -> int:
        return self.table.shape[1]

    def look_up(self, bins: NDArray[Any]) -> NDArray[np.uint8]:
        return self.table[places_of(keys_of(bins, self.sources, self.sizes), self.keys)]


def keys_of(bins: NDArray[Any], sources: Any, sizes: Any) -> NDArray[np.int64]:
    keys = np.zeros(len(bins), np.int64)
    for source, size in zip(sources, sizes, strict=True):
        keys *= size
        keys += bins[:, source]
    return keys


def places_of(keys: NDArray[np.int64], known: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each key's place among the known ones, which rise; or else their number."""
    if (n_possible := keys.max(initial=0) + 1) <= 4 * len(keys):
        return _searched(np.arange(n_possible), known)[keys]
    return _searched(keys, known)


def _searched(keys: NDArray[np.int64], known: NDArray[np.int64]) -> NDArray[np.int64]:
    places = np.searchsorted(known, keys)
    return np.where(np.append(known, -1)[places] == keys, places, len(known))


def with_encoded(bins: Bins, encodings: Sequence[Encoding]) -> Bins:
    """The bins of the field meta's inputs, and after them each encoding's."""
    if not encodings:
        return bins
    assert isinstance(bins, np.ndarray)
    return side_by_side([bins, *(encoding.look_up(bins) for encoding in encodings)], bins.dtype)


def side_by_side(blocks: list[NDArray[Any]], dtype: Any) -> NDArray[Any]:
    shape = len(blocks[0]), sum(block.shape[1] for block in blocks)
    return np.concatenate(blocks, axis=1, out=roomy_zeros(shape, dtype), casting="unsafe")


def by_source(values: NDArray[np.float64], encodings: Sequence[Encoding]) -> NDArray[np.float64]:
    """Along the last axis, shares each encoded input's value out equally among its sources."""
    start = values.shape[-1] - n_encoded(encodings)
    own = values[..., :start].copy()
    for encoding in encodings:
        total = values[..., start : start + encoding.width].sum(axis=-1, keepdims=True)
        own[..., encoding.sources] += total / len(encoding.sources)
        start += encoding.width
    return own


def n_encoded(encodings: Sequence[Encoding]) -> int:
    return sum(encoding.width for encoding in encodings)
