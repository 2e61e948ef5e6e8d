"""Weighted metrics over all of a set's rows, fed a shard at a time."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.data.settings import Task
from shardfit.data.target import Target

Floats = NDArray[np.float64]

METRICS: dict[str | None, tuple[str, ...]] = {  # by task, with the usual one first
    "binary": ("auc", "logloss", "accuracy", "ks", "average_precision", "brier"),
    "multiclass": ("logloss", "accuracy"),
    "regression": ("rmse", "mae"),
}
OF_RANKING = "auc", "ks", "average_precision"  # which need rows of both classes
HIGHER_IS_BETTER = *OF_RANKING, "accuracy"


class Scorecard:
    def __init__(self, task: Task, loss: dict[str, Any] | None = None) -> None:
        """`loss` has the name of the metric that training minimised, and its settings."""
        self._task, self._loss = task, loss or {}
        self._weight = 0.0
        self._sums: dict[str, float] = defaultdict(float)
        self._to_rank: list[tuple[Floats, Floats, Floats]] = []

    def add(self, predicted: Floats, target: Floats, weight: Floats | None) -> None:
        weight = np.ones(len(target)) if weight is None else weight
        if self._task == "regression":
            errors = predicted[:, 0] - target
            by_row = {"rmse": np.square(errors), "mae": np.abs(errors)}
            by_row |= _own_loss(predicted[:, 0], target, **self._loss)
        else:
            of_target = predicted[np.arange(len(target)), target.astype(np.int64)]
            by_row = {
                "logloss": -np.log(of_target.clip(np.finfo(np.float64).eps)),
                "accuracy": predicted.argmax(axis=1) == target,
            }
        if self._task == "binary":
            by_row["brier"] = np.square(predicted[:, 1] - target)
            self._to_rank.append((target, predicted[:, 1].copy(), weight))
        self._weight += float(weight.sum())
        for name, values in by_row.items():
            self._sums[name] += float((values * weight).sum())

    def result(self) -> dict[str, float]:
        """Those of the ranking are exact, and are left out for a set with only one class."""
        means = {name: total / self._weight for name, total in self._sums.items()}
        if self._task == "regression":
            return means | {"rmse": math.sqrt(means["rmse"])}
        if self._to_rank:
            target, score, weight = map(np.concatenate, zip(*self._to_rank, strict=True))
            if target.min() < target.max():
                means |= _of_ranking(target, score, weight)
                return {name: means[name] for name in METRICS["binary"]}
        return means


class Scorecards:
    """One for each target. With several, a metric's name ends in its target's."""

    def __init__(self, target: Target, loss: dict[str, Any] | None = None) -> None:
        self._target = target
        self._cards = [Scorecard(target.task, loss) for _ in target.each]

    def add(self, predicted: Floats, targets: list[Floats], weight: Floats | None) -> None:
        parts = by_target(self._target, predicted)
        for card, part, target in zip(self._cards, parts, targets, strict=True):
            card.add(part, target, weight)

    def result(self) -> dict[str, float]:
        return {
            f"{metric}_{own.name}" if self._target.others else metric: value
            for own, card in zip(self._target.each, self._cards, strict=True)
            for metric, value in card.result().items()
        }


def by_target(target: Target, predicted: Floats) -> list[Floats]:
    """The predictions for each target, as a model of that one alone would give them."""
    parts = np.hsplit(predicted, len(target.each))
    if target.others and target.task == "binary":  # only the positive's chance
        return [np.hstack([1 - chance, chance]) for chance in parts]
    return parts


def _of_ranking(target: Floats, score: Floats, weight: Floats) -> dict[str, float]:
    """All from one curve, so that the rows are sorted once."""
    from sklearn.metrics import roc_curve  # slow to import, and a rerun never needs it

    fpr, recall, _ = roc_curve(target, score, sample_weight=weight, drop_intermediate=False)
    true, false = recall[1:] * weight[target == 1].sum(), fpr[1:] * weight[target != 1].sum()
    return {
        "auc": float(np.trapezoid(recall, fpr)),
        "ks": float(np.abs(recall - fpr).max()),
        "average_precision": float((np.diff(recall) * true / (true + false)).sum()),
    }


def _own_loss(
    predicted: Floats, target: Floats, metric: str = "", quantile: float = 0, delta: float = 0
) -> dict[str, Floats]:
    errors = predicted - target
    match metric:
        case "quantile":
            return {metric: errors * ((errors > 0) - quantile)}
        case "huber":
            from scipy.special import huber  # slow to import, and a rerun never needs it

            return {metric: huber(delta, errors)}
        case "poisson":
            from scipy.special import kl_div

            return {metric: 2 * kl_div(target, predicted)}
    return {}
