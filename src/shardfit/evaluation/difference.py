"""The difference between two models' metrics on the same rows, with its 95% interval.

A metric is close to a sum of one term for each row, its influence. The variance of a difference is
then the sum of squares of the differences in influence, added up first within each group of rows
that belong together. For AUC this is DeLong's method, with weights.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_Ranks = NDArray[np.intp]  # of the scores, rising from 0; equal ones share a rank
_Mask = NDArray[np.bool_]


class Difference(NamedTuple):
    new: float
    published: float
    difference: float  # new - published
    low: float
    high: float


def row_values(metric: str, predicted: Floats, target: Floats) -> Floats:
    """All that the metric needs of each row's (rows, classes or 1) predictions."""
    match metric:
        case "auc" | "ks" | "average_precision":
            return predicted[:, 1].copy()
        case "brier":
            return np.square(predicted[:, 1] - target)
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
    ours, our_influence = estimate(metric, new, target, weight)
    theirs, their_influence = estimate(metric, published, target, weight)
    by_group = np.bincount(groups, our_influence - their_influence).astype(np.float64)
    gap, margin = ours - theirs, margin_of(by_group)
    return Difference(ours, theirs, gap, gap - margin, gap + margin)


def margin_of(by_group: Floats) -> float:
    """Half of the 95% interval, from the influence of each of two groups or more."""
    from scipy.special import stdtrit  # slow to import, and a rerun never needs it

    n_groups = len(by_group)
    variance = np.square(by_group).sum() * n_groups / (n_groups - 1)
    return float(stdtrit(n_groups - 1, 0.975) * np.sqrt(variance))


def estimate(metric: str, values: Floats, target: Floats, weight: Floats) -> tuple[float, Floats]:
    """The metric, and each row's influence on it. Any that is not named here is a mean."""
    if of_ranking := {"auc": _auc, "ks": _ks, "average_precision": _average_precision}.get(metric):
        return of_ranking(np.unique(values, return_inverse=True)[1], target == 1, weight)
    if metric == "rmse":
        mean_square, influence = _mean(np.square(values), weight)
        root = mean_square**0.5
        return root, influence / (2 * root or 1.0)
    return _mean(values, weight)


def _mean(values: Floats, weight: Floats) -> tuple[float, Floats]:
    shares = weight / weight.sum()
    mean = float((shares * values).sum())
    return mean, shares * (values - mean)


def _auc(ranks: _Ranks, is_positive: _Mask, weight: Floats) -> tuple[float, Floats]:
    """It is the mean share of the other class that a row is ranked rightly against."""

    def share_below(of_class: _Mask) -> Floats:
        at_rank = np.bincount(ranks, weight * of_class)
        return ((at_rank.cumsum() - at_rank / 2) / at_rank.sum())[ranks]

    auc, of_positives = _mean(share_below(~is_positive), weight * is_positive)
    _, of_negatives = _mean(1 - share_below(is_positive), weight * ~is_positive)
    return auc, of_positives + of_negatives


def _ks(ranks: _Ranks, is_positive: _Mask, weight: Floats) -> tuple[float, Floats]:
    """It is a difference of two shares. To first order, the score at which it peaks stays put."""
    classes = weight * is_positive, weight * ~is_positive
    positives, negatives = (np.bincount(ranks, own).cumsum() / own.sum() for own in classes)
    widest = np.abs(positives - negatives).argmax()
    (one, of_one), (other, of_other) = (_mean(1.0 * (ranks <= widest), own) for own in classes)
    return abs(one - other), np.sign(one - other) * (of_one - of_other)


def _average_precision(ranks: _Ranks, is_positive: _Mask, weight: Floats) -> tuple[float, Floats]:
    """It is the positives' mean precision. A row also moves that of each positive below it."""
    positives = np.bincount(ranks, weight * is_positive)
    flagged = np.bincount(ranks, weight)[::-1].cumsum()[::-1]
    precision = positives[::-1].cumsum()[::-1] / flagged
    mean, as_positive = _mean(precision[ranks], weight * is_positive)
    pull = positives / positives.sum() / flagged
    on_others = is_positive * pull.cumsum()[ranks] - (pull * precision).cumsum()[ranks]
    return mean, as_positive + weight * on_others
