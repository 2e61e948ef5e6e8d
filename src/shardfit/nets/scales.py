"""Brings targets and weights to sizes that suit float32 and a fixed learning rate."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from shardfit.errors import InputError
from shardfit.nets.blocks import Block
from shardfit.nets.net import Floats


@dataclass(frozen=True)
class Scales:
    """The net learns (target - centre) / spread, with weights whose mean is 1."""

    centre: Floats
    spread: Floats
    mean_weight: float
    output_biases: Floats  # those of the best constant


def measure(blocks: Iterable[Block], output: str, n_classes: int) -> Scales:
    """`n_classes` is 0 unless the target holds the numbers of more than two."""
    n_rows, total, sums, squares, origin = 0, 0.0, np.zeros(1), np.zeros(1), None
    for block in blocks:
        is_row = block.weight > 0
        target, weight = block.target[is_row], block.weight[is_row]
        if n_classes:
            sums = sums + np.bincount(target[:, 0].astype(int), weight, n_classes)
        elif output == "sigmoid":
            if target.min() < 0 or target.max() > 1:
                raise InputError("output_activation is 'sigmoid', so targets must lie in 0 to 1.")
            sums = sums + (weight[:, None] * target).sum(axis=0)
        else:
            origin = target[0] if origin is None else origin  # or a large mean would cancel
            sums = sums + (weight[:, None] * (target - origin)).sum(axis=0)
            squares = squares + (weight[:, None] * (target - origin) ** 2).sum(axis=0)
        n_rows, total = n_rows + len(weight), total + weight.sum()

    means = sums / total
    if origin is not None:
        spread = np.sqrt(np.maximum(squares / total - means**2, 0))
        return Scales(origin + means, spread, total / n_rows, np.zeros_like(means))
    shares = means.clip(1e-6, 1 - 1e-6)
    biases = np.log(shares if output == "softmax" else shares / (1 - shares))
    return Scales(np.zeros(1), np.ones(1), total / n_rows, biases)
