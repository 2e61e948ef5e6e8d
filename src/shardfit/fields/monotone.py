"""Merges neighbouring bins into those with the largest IV whose WOE only rises, or only falls."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.fields.evidence import Floats, information, woe

_DIGITS = 10  # rounding must not decide between equals, or the scale of the weights would


def monotone_starts(
    class_shares: Floats,
    sizes: Floats,
    pad: float,
    most_bins: int,
    least_size: float,
    trend: int = 0,
) -> list[int]:
    """The first of the given bins in each merged one. Each has rows, and `least_size`.

    With a `trend` of 1 the WOE must rise, and with -1 fall.
    """
    spans, span_sizes = _span_sums(class_shares), _span_sums(sizes)
    is_allowed = (span_sizes.round(_DIGITS) >= least_size) & (span_sizes > 0)
    spans[~is_allowed] = 0
    gains = np.where(is_allowed, information(spans, pad).round(_DIGITS) * 10**_DIGITS, -np.inf)
    levels = woe(spans, pad).round(_DIGITS)
    signs = [trend] if trend else [1, -1]
    found = (_best_rising(gains.round(), sign * levels, most_bins) for sign in signs)
    return max(found, key=lambda best: best[0])[1]


def _span_sums(values: Floats) -> Floats:
    """At [start, stop], the sum of values[start:stop]; not above 0 for an empty span."""
    running = np.concatenate([np.zeros_like(values[:1]), values.cumsum(axis=0)])
    return running[None, :] - running[:, None]


def _best_rising(gains: Floats, levels: Floats, most_bins: int) -> tuple[float, list[int]]:
    """By dynamic programming: best[start, stop] covers all up to `stop`, ending in that span."""
    may_follow = levels[:, :, None] < levels[None, :, :]  # [earlier start, start, stop]
    best = np.full_like(gains, -np.inf)
    best[0] = gains[0]
    end = len(gains) - 1
    earlier_starts: list[NDArray[Any]] = []
    winner = best[0, end], [0]
    for _ in range(min(most_bins, end) - 1):
        choices = np.where(may_follow, best[:, :, None], -np.inf)
        earlier_starts.append(choices.argmax(axis=0))
        best = choices.max(axis=0) + gains
        if best[:, end].max() > winner[0]:
            winner = best[:, end].max(), _walk_back(earlier_starts, int(best[:, end].argmax()), end)
        if best.max() == -np.inf:
            break
    return winner


def _walk_back(earlier_starts: list[NDArray[Any]], start: int, stop: int) -> list[int]:
    starts = [start]
    for table in reversed(earlier_starts):
        start, stop = int(table[start, stop]), start
        starts.append(start)
    return starts[::-1]
