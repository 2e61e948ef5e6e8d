"""Scored rows with their labels, held in memory, and their metrics with 95% intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.data.groups import Keys
from shardfit.data.settings import Task
from shardfit.evaluation.difference import estimate, margin_of, row_values
from shardfit.evaluation.metrics import HIGHER_IS_BETTER, METRICS, OF_RANKING
from shardfit.evaluation.ranking import Floats

LEAST_FOR_INTERVAL = 10  # rows of each class, and groups; with fewer it would be far too narrow


@dataclass(frozen=True)
class Outcomes:
    """Of one target."""

    task: Task
    score: Floats  # the positive class's chance, or the predicted value
    truth: Floats
    weight: Floats
    groups: Keys  # 0 for a row that is a group by itself
    terms: Floats  # (rows, metrics that are means), so that no row needs a score for each class

    @classmethod
    def of(
        cls, task: Task, predicted: Floats, truth: Floats, weight: Floats, groups: Keys | None
    ) -> "Outcomes":
        terms = np.column_stack([row_values(name, predicted, truth) for name in _means(task)])
        groups = np.zeros(len(truth), np.int64) if groups is None else groups
        return cls(task, predicted[:, -1].copy(), truth, weight, groups, terms)

    @classmethod
    def joined(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        arrays = zip(*(part._arrays for part in parts), strict=True)
        return cls(parts[0].task, *map(np.concatenate, arrays))

    def __len__(self) -> int:
        return len(self.truth)

    def take(self, rows: NDArray[Any]) -> "Outcomes":
        return Outcomes(self.task, *(array[rows] for array in self._arrays))

    def by_group(self, values: Floats) -> Floats:
        """Their sums."""
        if not self.groups.any():
            return values
        has_group = self.groups != 0
        return np.append(np.bincount(self._numbers, values[has_group]), values[~has_group])

    def measured(self) -> dict[str, Any]:
        """JSON: `rows`, `metrics`, `intervals`, and the `observed` and `predicted` means."""
        found: dict[str, Any] = {"rows": len(self), "metrics": {}, "intervals": {}}
        if not len(self):
            return found
        is_binary = self.task == "binary"
        n_rarer = min(self.truth.sum(), (1 - self.truth).sum()) if is_binary else len(self)

        def measure(name: str, values: Floats) -> float:
            value, influence = estimate(name, values, self.truth, self.weight)
            by_group = self.by_group(influence)
            if min(n_rarer, len(by_group)) >= LEAST_FOR_INTERVAL and values.min() < values.max():
                is_share = name in (*HIGHER_IS_BETTER, "brier") or (
                    is_binary and name == "observed"
                )
                least = -np.inf if name == "observed" and not is_binary else 0.0
                if (margin := margin_of(by_group)) > 1e-12:  # a perfect ranking shows no spread
                    ends = [value - margin, value + margin]
                    found["intervals"][name] = np.clip(
                        ends, least, 1 if is_share else None
                    ).tolist()
            return value

        terms = dict(zip(_means(self.task), self.terms.T, strict=True))
        for name in METRICS[self.task]:
            if name in terms or n_rarer:
                found["metrics"][name] = measure(name, terms.get(name, self.score))
        if self.task != "multiclass":
            found["observed"] = measure("observed", self.truth)
            found["predicted"] = float(np.average(self.score, weights=self.weight))
        return found

    @property
    def _arrays(self) -> tuple[NDArray[Any], ...]:
        return self.score, self.truth, self.weight, self.groups, self.terms

    @cached_property
    def _numbers(self) -> NDArray[np.intp]:
        return np.unique(self.groups[self.groups != 0], return_inverse=True)[1]


def _means(task: Task) -> list[str]:
    return [name for name in METRICS[task] if name not in OF_RANKING]
