"""Which rows a bag trains on and holds out, and in what order. Each is a hash of row numbers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardfit.algorithms.bagging import bag_seed, count_draws, draw_limits
from shardfit.hashing import row_uniforms
from shardfit.nets.params import NetParams
from shardfit.nets.programs import Route

_LEVEL_BITS = np.uint64(2**32 - 1)
_LAST = np.uint64(2**63)


@dataclass(frozen=True)
class Sample:
    seed: int
    valid_share: float
    limits: NDArray[np.uint32]

    @classmethod
    def of(cls, params: NetParams, seed: int, bag: int) -> "Sample":
        replaces = params.bags > 1 if params.bag_replacement is None else params.bag_replacement
        own_seed = bag_seed(0 if params.bag_fixed else seed, bag)
        return cls(own_seed, params.bag_valid or 0.0, draw_limits(params.bag_sample, replaces))

    def held_out(self, numbers: NDArray[np.int64]) -> NDArray[np.bool_]:
        if not self.valid_share:
            return np.zeros(numbers.shape, bool)
        return row_uniforms(self.seed, "held out", numbers) < self.valid_share

    def draws(self, numbers: NDArray[np.int64]) -> NDArray[np.uint8]:
        """How often each row counts in training."""
        return count_draws(self.seed, numbers, self.limits) * ~self.held_out(numbers)


def route_through(weight: NDArray[np.float32], noise: NDArray[np.uint64] | None) -> Route:
    """Orders each lane's rows by their noise. Those of no weight go last, and are not visited.

    The arrays are (depth, lanes), perhaps after an axis of workers.
    """
    ranks = np.arange(weight.shape[-2], dtype=np.uint64)[:, None] | (weight == 0) * _LAST
    if noise is not None:
        ranks |= noise & ~(_LAST | _LEVEL_BITS)
    levels = (np.sort(ranks, axis=-2) & _LEVEL_BITS).astype(np.int32)
    n_batches = np.count_nonzero(weight, axis=-2).max(axis=-1).astype(np.int32)
    return Route(levels, np.take_along_axis(weight, levels, axis=-2), n_batches)
