"""Brings targets and weights to sizes that suit float32 and a fixed learning rate."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfit.errors import InputError
from shardfit.nets.blocks import Block, Blocks
from shardfit.nets.net import Floats
from shardfit.parallel.sharing import from_first, summed


@dataclass(frozen=True)
class Scales:
    """The net learns (target - centre) / spread, with weights whose mean is 1."""

    centre: Floats
    spread: Floats
    mean_weight: float
    output_biases: Floats  # those of the best constant


def measure(blocks: Blocks, output: str, n_classes: int) -> Scales:
    """`n_classes` is 0 unless the target holds the numbers of more than two."""
    is_standardised = not n_classes and output != "sigmoid"
    # Sums are about the first row's target, or a large mean would cancel.
    origin = from_first(next(iter(blocks))[0].target[0, 0]) * is_standardised

    def sums_of(block: Block) -> Floats:
        is_row = block.weight > 0
        target, weight = block.target[is_row] - origin, block.weight[is_row]
        if n_classes:
            sums = squares = np.bincount(target[:, 0].astype(int), weight, n_classes)
        elif output == "sigmoid" and ((target < 0) | (target > 1)).any():
            raise InputError("output_activation is 'sigmoid', so targets must lie in 0 to 1.")
        else:
            sums, squares = ((weight[:, None] * x).sum(axis=0) for x in (target, target**2))
        return np.r_[len(weight), weight.sum(), sums, squares]

    by_worker: Any = sum(np.array(list(map(sums_of, parts))) for parts in blocks)
    (n_rows, total), powers = np.split(summed(by_worker), [2])
    means, mean_squares = np.split(powers / total, 2)
    if is_standardised:
        spread = np.sqrt(np.maximum(mean_squares - means**2, 0))
        return Scales(origin + means, spread, total / n_rows, np.zeros_like(means))
    shares = means.clip(1e-6, 1 - 1e-6)
    biases = np.log(shares if output == "softmax" else shares / (1 - shares))
    return Scales(np.zeros(1), np.ones(1), total / n_rows, biases)
