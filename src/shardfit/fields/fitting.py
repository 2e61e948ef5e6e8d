"""Chooses bin edges and categories, from a sample that does not depend on sharding."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfit.data.columns import ColumnType
from shardfit.data.date_parts import telling_parts
from shardfit.data.values import Column
from shardfit.data.vectors import as_float32
from shardfit.fields.meta import Field
from shardfit.fields.native_fitting import dense_edges
from shardfit.fields.params import BinningParams
from shardfit.hashing import HASHED_ROWS, row_hashes
from shardfit.native import use_native
from shardfit.parallel.compute import Compute, usable_cores
from shardfit.parallel.threads import in_threads, runs_of

_PURPOSE = "binning"
_TASK_COLUMNS = 16
_SAMPLE_ROWS = 200_000
_SAMPLE_CELLS = 1 << 25
_MIN_SAMPLE_ROWS = 20_000
_CATEGORIES_ALWAYS_KEPT = 255  # these fit in 8-bit bins


class Sampler:
    """Picks the training rows with the smallest hashes."""

    def __init__(self, seed: int, n_features: int, numbers: Iterable[NDArray[np.int64]]) -> None:
        self._seed = seed
        size = _sample_size(n_features)
        smallest = np.empty(0, np.uint64)
        n_rows = 0
        for part in numbers:
            n_rows += len(part)
            smallest = np.concatenate([smallest, self._hashes(part)])
            if len(smallest) > size:
                smallest = np.partition(smallest, size)[:size]
        self._largest = smallest.max()
        self.is_partial = n_rows > size

    def picks(self, numbers: NDArray[np.int64]) -> NDArray[np.bool_]:
        return self._hashes(numbers) <= self._largest

    def _hashes(self, numbers: NDArray[np.int64]) -> NDArray[np.uint64]:
        return row_hashes(self._seed, _PURPOSE, numbers)


def sample_of(
    numbers: NDArray[np.int64], seed: int, n_features: int, threads: int | None = None
) -> NDArray[np.int64]:
    """The numbers that a `Sampler` picks, when all are at hand."""
    size = _sample_size(n_features)
    if len(numbers) <= size:
        return numbers
    # Hashes are uniform, so only a few more than `size` fall below a limit that is known ahead.
    share = (size + 8 * math.sqrt(size)) / len(numbers)

    def below_limit(run: slice) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
        hashes = row_hashes(seed, _PURPOSE, numbers[run])
        kept = np.flatnonzero(hashes <= min(int(share * 2**64), 2**64 - 1))
        return numbers[run][kept], hashes[kept]

    parts = in_threads(below_limit, runs_of(len(numbers), HASHED_ROWS), threads)
    kept, hashes = map(np.concatenate, zip(*parts, strict=True))
    if len(kept) < size:  # which has a chance of less than one in 10**15
        kept, hashes = numbers, row_hashes(seed, _PURPOSE, numbers)
    return kept[hashes <= np.partition(hashes, size - 1)[size - 1]]


def _sample_size(n_features: int) -> int:
    return min(max(_SAMPLE_CELLS // n_features, _MIN_SAMPLE_ROWS), _SAMPLE_ROWS)


def fit_features(
    types: Mapping[str, ColumnType],
    columns: Sequence[Column],
    rows: NDArray[np.int64],
    params: BinningParams,
    is_partial: bool,
    compute: Compute,
) -> list[Field]:
    """What `fit_feature` gives for these rows of each column."""
    if not types:
        return []
    named = dict(zip(types, columns, strict=True))
    is_native, threads = use_native(compute.kernels), compute.threads or usable_cores()
    numbers = [name for name in types if is_native and types[name] == "number"]
    # An even share for each thread, in runs that read a matrix's cache lines about once.
    n_runs = threads * max(math.ceil(len(numbers) / (threads * _TASK_COLUMNS)), 1)
    groups = [numbers[run] for run in runs_of(len(numbers), math.ceil(len(numbers) / n_runs))]
    groups += [[name] for name in types if not (is_native and types[name] == "number")]

    def fit_group(names: list[str]) -> list[Field]:
        if is_native and types[names[0]] == "number":
            found = dense_edges([named[name] for name in names], rows, params.max_bins, is_partial)
            pairs = zip(names, found, strict=True)
            return [Field(name, "feature", "number", edges=own.tolist()) for name, own in pairs]
        (name,) = names
        sample = named[name] if len(rows) == len(named[name]) else named[name].take(rows)
        return [fit_feature(name, types[name], sample, params, is_partial)]

    fields = {field.name: field for own in in_threads(fit_group, groups, threads) for field in own}
    return [fields[name] for name in types]


def fit_feature(
    name: str,
    column_type: ColumnType,
    sample: Column,
    params: BinningParams,
    is_partial: bool = False,
) -> Field:
    """`is_partial` says that the sample lacks some of the training rows."""
    if column_type == "category":
        categories = common_categories(sample, params.max_categories)
        return Field(name, "feature", column_type, categories=categories)
    if column_type == "boolean":
        return Field(name, "feature", column_type, edges=[0.5])
    edges = quantile_edges(sample, params.max_bins, is_partial)
    has_parts = column_type == "date" and getattr(params, "date_parts", False)
    parts = telling_parts(sample) if has_parts else None
    return Field(name, "feature", column_type, edges=edges.tolist(), date_parts=parts or None)


def without_monotone_parts(features: list[Field], monotone: Collection[str | int]) -> list[Field]:
    """A date's parts would let the score move either way."""
    names = set(map(str, monotone))
    return [
        replace(x, date_parts=None) if x.date_parts and x.name in names else x for x in features
    ]


def quantile_edges(
    sample: NDArray[np.floating], max_bins: int, is_partial: bool = False
) -> NDArray[np.float32]:
    """Strictly rising, finite edges that give bins of about equal counts."""
    numbers = as_float32(sample)
    values, counts = np.unique(numbers[~np.isnan(numbers)] + np.float32(0), return_counts=True)
    if is_partial and len(values) == 1 and values[0] == 0:
        return sign_edges(max_bins)
    are_few = len(values) <= max_bins
    last_in_bin = np.arange(len(values) - 1) if are_few else equal_count_cuts(counts, max_bins)
    return np.unique(edges_between(values[last_in_bin], values[last_in_bin + 1]))


def isolating_edges(
    sample: NDArray[np.floating], special: list[float], max_bins: int
) -> list[float]:
    """Quantile edges that also give each special value a bin to itself."""
    own = np.array(special, np.float32)
    others = sample[~np.isin(as_float32(sample), own)]
    tiny = np.finfo(np.float32).smallest_normal  # as in `sign_edges`
    below = np.minimum(np.nextafter(own, np.float32(-np.inf)), own - tiny)
    edges = np.concatenate([quantile_edges(others, max(max_bins - 2 * len(own), 2)), below, own])
    return np.unique(edges[np.isfinite(edges)]).tolist()


def sign_edges(max_bins: int) -> NDArray[np.float32]:
    """Edges round zero, for a feature so rare that the sample has none of its other values."""
    tiny = np.finfo(np.float32).smallest_normal  # some runtimes read anything smaller as zero
    return np.array([-tiny, tiny] if max_bins > 2 else [tiny], np.float32)


def edges_between(below: NDArray[np.float32], above: NDArray[np.float32]) -> NDArray[np.float32]:
    limit = np.finfo(np.float32).max
    below, above = below.clip(-limit, limit), above.clip(-limit, limit)
    middle = ((below.astype(np.float64) + above) / 2).astype(np.float32)
    return np.where(middle < above, middle, below)  # neighbours have no middle


def equal_count_cuts(counts: NDArray[np.int64], max_bins: int) -> NDArray[np.int64]:
    """The index of the last value in each bin but the last."""
    # A value that fills more than a bin counts as one bin, which leaves the rest more bins.
    bin_size = counts.sum() / max_bins
    while True:
        is_heavy = counts >= bin_size
        smaller = counts[~is_heavy].sum() / (max_bins - is_heavy.sum())
        if smaller >= bin_size:
            break
        bin_size = smaller
    sizes = np.minimum(counts, bin_size)
    centres = np.cumsum(sizes) - sizes / 2
    bins = np.minimum(centres // bin_size, max_bins - 1)
    return np.flatnonzero(np.diff(bins))


def common_categories(sample: pa.Array, max_categories: int) -> list[str]:
    """The most frequent categories, in text order."""
    values, counts = pc.value_counts(sample.drop_null()).flatten()
    values = values.cast(pa.string())  # from codes, if the column is encoded
    ranked = pa.table({"value": values, "count": counts}).sort_by(
        [("count", "descending"), ("value", "ascending")]
    )
    if len(ranked) > _CATEGORIES_ALWAYS_KEPT:  # so that an identifier column costs nothing
        ranked = ranked.filter(pc.greater(ranked["count"], 1))
    return sorted(ranked["value"][:max_categories].to_pylist())
