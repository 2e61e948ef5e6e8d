"""The difference between two models' metrics on the same rows, with its 95% interval.

A metric is close to a sum of one term for each row, its influence. The variance of a difference is
then the sum of squares of the differences in influence, added up first within each group of rows
that belong together. For AUC this is DeLong's method, with weights.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Difference(NamedTuple):
    new: float
    published: float
    difference: float  # new - published
    low: float
    high: float


def row_values(metric: str, predicted: Floats, target: Floats) -> Floats:
    """All that the metric needs of each row's (rows, classes or 1) predictions."""
    match metric:
        case "auc":
            return predicted[:, 1].copy()
        case "accuracy":
            return (predicted.argmax(axis=1) == target).astype(np.float64)
        case "logloss":
            of_target = predicted[np.arange(len(target)), target.astype(np.int64)]
            return -np.log(of_target.clip(np.finfo(np.float64).eps))
    return np.abs(predicted[:, 0] - target)


def difference(
    metric: str,
    new: Floats,
    published: Floats,
    target: Floats,
    weight: Floats,
    groups: NDArray[np.int64],
) -> Difference:
    """From each model's `row_values`. There must be two groups or more, numbered from 0."""
    from scipy.special import stdtrit  # slow to import, and a rerun never needs it

    ours, our_influence = _estimate(metric, new, target, weight)
    theirs, their_influence = _estimate(metric, published, target, weight)
    by_group = np.bincount(groups, our_influence - their_influence)
    n_groups = len(by_group)
    variance = np.square(by_group).sum() * n_groups / (n_groups - 1)
    gap, margin = ours - theirs, float(stdtrit(n_groups - 1, 0.975) * np.sqrt(variance))
    return Difference(ours, theirs, gap, gap - margin, gap + margin)


def _estimate(metric: str, values: Floats, target: Floats, weight: Floats) -> tuple[float, Floats]:
    """The metric, and each row's influence on it."""
    if metric == "auc":
        return _auc(values, target == 1, weight)
    if metric == "rmse":
        mean_square, influence = _mean(np.square(values), weight)
        root = mean_square**0.5
        return root, influence / (2 * root or 1.0)
    return _mean(values, weight)


def _mean(values: Floats, weight: Floats) -> tuple[float, Floats]:
    shares = weight / weight.sum()
    mean = float((shares * values).sum())
    return mean, shares * (values - mean)


def _auc(scores: Floats, is_positive: NDArray[np.bool_], weight: Floats) -> tuple[float, Floats]:
    """It is the mean share of the other class that a row is ranked rightly against."""
    ranks = np.unique(scores, return_inverse=True)[1]

    def share_below(of_class: NDArray[np.bool_]) -> Floats:
        at_rank = np.bincount(ranks, weight * of_class)
        return ((at_rank.cumsum() - at_rank / 2) / at_rank.sum())[ranks]

    auc, of_positives = _mean(share_below(~is_positive), weight * is_positive)
    _, of_negatives = _mean(1 - share_below(is_positive), weight * ~is_positive)
    return auc, of_positives + of_negatives
