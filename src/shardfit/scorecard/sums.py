"""The sums that a logistic fit needs, exactly: no order of rows, threads or workers changes them.

Each term is rounded to a whole number of steps, so few that a block's sum is exact in float64,
even in BLAS. What the rounding left over can be summed in the same way, as a second limb.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from shardfit.fields.evidence import Floats
from shardfit.parallel import peers
from shardfit.parallel.compute import usable_cores
from shardfit.parallel.progress import note_progress
from shardfit.parallel.threads import in_threads, runs_of

_BLOCK_ROWS = 1 << 11
_STEPS = 2.0**40  # in 1; a block's sum then has at most 51 bits
_FACTOR_STEPS = 2.0**20  # likewise, for what is multiplied first
_LARGEST_LOSS = 2.0**10  # of a row
_LOW_BITS = 26


class Sums(NamedTuple):
    loss: float
    gradient: Floats  # of the log likelihood; the intercept comes first
    hessian: Floats  # of the loss


class Design:
    """This process's rows. Each feature's value is the WOE of the row's bin."""

    def __init__(
        self,
        bins: NDArray[Any],
        woes: Sequence[Floats],
        target: Floats,
        weights: Floats,
        threads: int | None = None,
    ) -> None:
        self._bins, self._woes, self._is_positive = bins.T, woes, target == 1
        self._threads = threads or usable_cores()
        self._unit = _power_above(max(peers.gather(float(weights.max(initial=0)))))
        self._weights = weights / self._unit
        self.n_rows: int = peers.total(len(weights))
        self.class_weights = _joined(self._total(self._by_class, 4).reshape(2, 2)) * self._unit

    def span(self, feature: int) -> float:
        return float(np.ptp(self._woes[feature]))

    def sums(self, features: Sequence[int], coefficients: Floats, is_precise: bool) -> Sums:
        """Unless it `is_precise`, the Hessian has only six digits, which is enough for a step."""
        values = [np.ones(1), *(self._woes[at] for at in features)]
        sizes = [len(own) for own in values]
        starts, n_columns, n_bins = np.cumsum([0, *sizes[:-1]]), len(values), sum(sizes)
        scales = np.array([_power_above(np.abs(own).max()) for own in values])
        table = np.concatenate(values)
        terms = np.rint(table * np.repeat(coefficients, sizes) * _STEPS) / _STEPS
        factors = table / np.repeat(scales, sizes) * _FACTOR_STEPS
        chosen, n_limbs = np.array(features, np.intp), 1 + is_precise

        def of_block(run: slice) -> Floats:
            places = np.zeros((n_columns, run.stop - run.start), np.intp)
            np.add(self._bins[chosen, run], starts[1:, None], out=places[1:])
            signs, weights = np.where(self._is_positive[run], 1.0, -1.0), self._weights[run]
            margins = signs * terms.take(places, mode="clip").sum(axis=0)
            wrong, right = expit(-margins), expit(margins)
            losses = np.minimum(np.logaddexp(0, -margins) / _LARGEST_LOSS, 1)
            by_bin = [
                np.bincount(places.ravel(), np.tile(limb, n_columns), n_bins)
                for limb in _limbs(weights * signs * wrong)[:n_limbs]
            ]
            scaled = factors.take(places, mode="clip")
            scaled *= np.sqrt(weights * wrong * right)
            high = np.rint(scaled)
            products = [high @ high.T]
            if is_precise:
                scaled -= high
                scaled *= _FACTOR_STEPS
                low = np.rint(scaled, out=scaled)
                products += [high @ low.T, low @ low.T]
            return np.concatenate([_limbs(weights * losses).sum(axis=1), *by_bin, *products], None)

        width = 2 + n_limbs * n_bins + (1 + 2 * is_precise) * n_columns**2
        total = self._total(of_block, width) * self._unit
        losses, by_bin, products = np.split(total, [2, 2 + n_limbs * n_bins])
        residuals = _joined(by_bin.reshape(n_limbs, n_bins))
        hessian, *rest = products.reshape(-1, n_columns, n_columns)
        if rest:
            hessian = hessian + (rest[0] + rest[0].T + rest[1] / _FACTOR_STEPS) / _FACTOR_STEPS
        return Sums(
            float(_joined(losses)) * _LARGEST_LOSS,
            np.add.reduceat(residuals * table, starts),
            hessian * np.outer(scales, scales) / _FACTOR_STEPS**2,
        )

    def _by_class(self, run: slice) -> Floats:
        limbs = _limbs(self._weights[run])
        return np.concatenate([np.bincount(self._is_positive[run], own, 2) for own in limbs])

    def _total(self, of_block: Callable[[slice], Floats], width: int) -> Floats:
        """Adds whole numbers over all blocks and processes, in two parts that cannot overflow."""
        blocks = runs_of(len(self._weights), _BLOCK_ROWS)

        def of_thread(first: int) -> NDArray[np.int64]:
            parts = np.zeros((2, width), np.int64)
            for run in blocks[first :: self._threads]:
                whole = of_block(run).astype(np.int64)
                parts[0] += whole >> _LOW_BITS
                parts[1] += whole & ((1 << _LOW_BITS) - 1)
            return parts

        n_threads = max(min(self._threads, len(blocks)), 1)
        high, low = peers.total(sum(in_threads(of_thread, range(n_threads), n_threads)))
        note_progress()
        carry, low = np.divmod(low, 1 << _LOW_BITS)
        return (high + carry) * 2.0**_LOW_BITS + low


def _limbs(values: Floats) -> Floats:
    """For values within 1: their steps, and the finer steps of what those leave."""
    high = np.rint(steps := values * _STEPS)
    return np.array([high, np.rint((steps - high) * _STEPS)])


def _joined(limbs: Floats) -> Floats:
    return (limbs[0] + limbs[1:].sum(axis=0) / _STEPS) / _STEPS


def _power_above(size: float) -> float:
    """Of 2, so that dividing by it rounds nothing."""
    return float(2.0 ** np.frexp(size)[1])
