"""Statistics of a column on the host, over the rows of all processes, however those were dealt."""

import math
from bisect import bisect_left

import numpy as np
from numpy.typing import NDArray

from shardfit.parallel import peers

Floats = NDArray[np.float64]
Weights = Floats | None  # None if every row's is 1

_SAMPLE_ROWS = 20_000


def extremes(values: Floats) -> tuple[float, float]:
    own = float(values.min(initial=math.inf)), float(values.max(initial=-math.inf))
    lowest, highest = zip(*peers.gather(own), strict=True)
    return min(lowest), max(highest)


def sample_with_ends(values: Floats, numbers: NDArray[np.int64]) -> Floats:
    """Those of every so many rows, by the rows' numbers; then the least and the greatest."""
    step = peers.total(len(values)) // _SAMPLE_ROWS + 1
    parts = peers.gather(values[numbers % step == 0].tolist())
    return np.concatenate([*parts, extremes(values)])


def exact_sum(terms: Floats) -> float:
    """Through integers, so the order of the terms cannot matter."""
    integers, shift = _as_integers(terms)
    return math.ldexp(peers.total(int(integers.sum())), -shift)


def weighted_mean(values: Floats, weight: Weights) -> float:
    if weight is None:
        return exact_sum(values) / peers.total(len(values))
    return exact_sum(values * weight) / exact_sum(weight)


def weighted_quantile(values: Floats, weight: Weights, share: float) -> float:
    """The least value with at least this share of the weight at or below it.

    It bisects the floats, so that only counts pass between processes.
    """
    if weight is None:
        rising, below = np.sort(values), np.arange(len(values) + 1)
    else:
        order = np.argsort(values)
        rising, below = values[order], np.append(0, _as_integers(weight)[0][order].cumsum())
    whole = peers.total(int(below[-1]))

    def is_enough(value: float) -> bool:
        return peers.total(int(below[np.searchsorted(rising, value, "right")])) / whole >= share

    sign = -1.0 if is_enough(-math.ulp(0)) else 1.0
    # The bits of a float that is not negative rise with it.
    patterns = range(int(np.float64(math.inf).view(np.int64)))

    def value_of(pattern: int) -> float:
        return sign * float(np.int64(pattern).view(np.float64))

    ordered = patterns if sign > 0 else patterns[::-1]
    return value_of(ordered[bisect_left(ordered, True, key=lambda x: is_enough(value_of(x)))])


def _as_integers(terms: Floats) -> tuple[NDArray[np.int64], int]:
    """The terms times a power of two at which their sum cannot overflow; and that power."""
    own = len(terms), float(np.abs(terms).max(initial=0.0))
    counts, largest = zip(*peers.gather(own), strict=True)
    shift = 62 - sum(counts).bit_length() - math.frexp(max(largest))[1]
    return np.rint(np.ldexp(terms, shift)).astype(np.int64), shift
