"""Draws samples of rows, and trains one model on each. Nothing here knows about any algorithm."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from shardfit.algorithms.problem import Problem
from shardfit.errors import InputError
from shardfit.fields.binned import BinnedRows
from shardfit.hashing import row_hashes
from shardfit.parallel import peers
from shardfit.parameters import parameter

_MOST_DRAWS = 12  # of one row; at a rate of 1, more has a chance of 1 in 10 billion


@dataclass(kw_only=True, eq=False, repr=False)
class BaggingParams:
    bags: int = parameter(
        1,
        "Models to train, each on its own sample of rows. The score is their mean.",
        ge=1,
        le=1000,
    )
    bag_sample: float = parameter(
        1.0, "With several bags, the draws for each, as a share of the rows.", gt=0, le=1
    )
    bag_replacement: bool = parameter(True, "Whether a bag may draw a row more than once.")


def check_bagging(params: BaggingParams) -> None:
    if params.bags == 1 and params.bag_sample < 1:
        raise InputError("bag_sample needs bags to be 2 or more.")


def draw_limits(rate: float, replacement: bool) -> NDArray[np.uint32]:
    """A row is drawn once for each of these limits that its 32-bit hash does not exceed.

    Each row's count is Poisson or Bernoulli, so it does not depend on any other row.
    """
    chances = [rate]
    if replacement:
        exactly = (math.exp(-rate) * rate**n / math.factorial(n) for n in range(_MOST_DRAWS))
        chances = [1 - at_most for at_most in accumulate(exactly)]
    return np.array([round(max(chance, 0) * (2**32 - 1)) for chance in chances], np.uint32)


def count_draws(
    seed: int, numbers: NDArray[np.int64], limits: NDArray[np.uint32]
) -> NDArray[np.uint8]:
    hashes = row_hashes(seed, "bag", numbers).astype(np.uint32)
    return sum((hashes <= limit for limit in limits), np.zeros(numbers.shape, np.uint8))


def bag_seed(seed: int, bag: int) -> int:
    return int(row_hashes(seed, "bags", np.array([bag]))[0])


def bags_of(problem: Problem, params: BaggingParams) -> Iterator[Problem]:
    """A problem for each bag, with its own seed. A row's draws multiply its weight."""
    if params.bags == 1:
        yield problem
        return
    train = problem.sets["train"]
    limits = draw_limits(params.bag_sample, params.bag_replacement)
    for bag in range(params.bags):
        seed = bag_seed(problem.seed, bag)
        draws = count_draws(seed, train.numbers, limits)
        if not peers.total(len(drawn := np.flatnonzero(draws))):
            n_rows = peers.total(len(train))
            raise InputError(f"Bag {bag + 1} drew none of the {n_rows} rows. Raise bag_sample.")
        weight = (draws * train.weights)[drawn]
        rows = BinnedRows(train.numbers[drawn], train.bins[drawn], train.target[drawn], weight)
        yield replace(problem, sets=problem.sets | {"train": rows}, seed=seed)
