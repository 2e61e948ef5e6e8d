"""Weighted metrics over all of a set's rows, fed a shard at a time."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.data.settings import Task
from shardfit.data.target import Target

Floats = NDArray[np.float64]


class Scorecard:
    def __init__(self, task: Task, loss: dict[str, Any] | None = None) -> None:
        """`loss` has the name of the metric that training minimised, and its settings."""
        self._task, self._loss = task, loss or {}
        self._weight = 0.0
        self._sums: dict[str, float] = defaultdict(float)
        self._for_auc: list[tuple[Floats, Floats, Floats]] = []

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
            self._for_auc.append((target, predicted[:, 1].copy(), weight))
        self._weight += float(weight.sum())
        for name, values in by_row.items():
            self._sums[name] += float((values * weight).sum())

    def result(self) -> dict[str, float]:
        """AUC is exact, and is left out for a set with only one class."""
        means = {name: total / self._weight for name, total in self._sums.items()}
        if self._task == "regression":
            return means | {"rmse": math.sqrt(means["rmse"])}
        if self._for_auc:
            from sklearn.metrics import roc_auc_score  # slow to import, and a rerun never needs it

            target, score, weight = map(np.concatenate, zip(*self._for_auc, strict=True))
            if target.min() < target.max():
                return {"auc": float(roc_auc_score(target, score, sample_weight=weight))} | means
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
