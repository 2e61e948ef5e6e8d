"""Weighted curves and tables of one target in one set, fed a shard at a time. Results are JSON."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.data.target import Target
from shardfit.evaluation.ranking import Floats, Ranking, cut_evenly

MOST_CURVED_CLASSES = 8  # that each get curves of their own
_MOST_TABLED_CLASSES = 30
_N_MISTAKES = 15
_N_POINTS = 200
_N_BANDS = 10
_N_RESIDUAL_BANDS = 20
_N_RESIDUAL_BINS = 40
_QUANTILES = 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99


class ScoreCurves:
    """How well chances rank the rows of one class above the rest, and how true they are."""

    def __init__(self, most: int = 1 << 20) -> None:
        self._ranking = Ranking(most, are_chances=True)

    def add(self, chance: Floats, is_positive: NDArray[np.bool_], weight: Floats) -> None:
        amounts = np.ones(len(chance)), weight * ~is_positive, weight * is_positive, weight * chance
        self._ranking.add(chance, *amounts)

    def result(self) -> dict[str, Any]:
        """With only one class there are bands, but no curves."""
        scores, sums = self._ranking.result()
        has_weight = sums[1] + sums[2] > 0
        scores, sums = scores[has_weight][::-1], sums[:, has_weight][:, ::-1]
        _, negatives, positives, _ = sums
        found = {"bands": _bands(scores, sums)}
        return found | (_curves(scores, negatives, positives) if sums[1:3].any(1).all() else {})


class ClassCurves:
    def __init__(self, n_classes: int) -> None:
        self._n_classes = n_classes
        self._pairs: Counter[int] = Counter()  # the weight of each (actual, predicted)
        # Of the positive class; or, with more than two, of the likeliest being right.
        self._main = ScoreCurves()
        n_curved = n_classes if 2 < n_classes <= MOST_CURVED_CLASSES else 0
        self._each = [ScoreCurves(1 << 16) for _ in range(n_curved)]

    def add(self, predicted: Floats, target: Floats, weight: Floats) -> None:
        likeliest = predicted.argmax(axis=1)
        pairs, places = np.unique(target * self._n_classes + likeliest, return_inverse=True)
        sums = np.bincount(places, weight).tolist()
        self._pairs.update(dict(zip(pairs.astype(np.int64).tolist(), sums, strict=True)))
        if self._n_classes == 2:
            self._main.add(predicted[:, 1], target == 1, weight)
        else:
            self._main.add(predicted.max(axis=1), target == likeliest, weight)
        for number, own in enumerate(self._each):
            own.add(predicted[:, number], target == number, weight)

    def result(self) -> dict[str, Any]:
        main = self._main.result()
        if self._n_classes > 2:
            main = {"bands": main["bands"], "by_class": [own.result() for own in self._each]}
        return main | self._confusion()

    def _confusion(self) -> dict[str, Any]:
        n_classes, weights = self._n_classes, np.array([*self._pairs.values()], np.float64)
        actual, predicted = np.divmod([*self._pairs], n_classes)
        by_class = {
            "actual": np.bincount(actual, weights, n_classes),
            "predicted": np.bincount(predicted, weights, n_classes),
            "right": np.bincount(actual, weights * (actual == predicted), n_classes),
        }
        found: dict[str, Any] = {"classes": {key: x.tolist() for key, x in by_class.items()}}
        if n_classes <= _MOST_TABLED_CLASSES:
            cells = np.bincount([*self._pairs], weights, n_classes**2)
            return found | {"confusion": cells.reshape(n_classes, -1).tolist()}
        ranked = ([*divmod(pair, n_classes), weight] for pair, weight in self._pairs.most_common())
        return found | {"mistakes": [row for row in ranked if row[0] != row[1]][:_N_MISTAKES]}


class ResidualCurves:
    """A residual is the actual value less the predicted one."""

    def __init__(self) -> None:
        self._by_prediction, self._by_residual = Ranking(), Ranking()
        self._origin: float | None = None  # near the targets, so that their squares keep their bits
        self._moments = np.zeros(2)

    def add(self, predicted: Floats, target: Floats, weight: Floats) -> None:
        value, residual = predicted[:, 0], target - predicted[:, 0]
        amounts = weight, weight * value, weight * residual, weight * residual**2
        self._by_prediction.add(value, *amounts)
        self._by_residual.add(residual, weight)
        self._origin = float(target[0]) if self._origin is None else self._origin
        self._moments += [weight @ (target - self._origin) ** power for power in (1, 2)]

    def result(self) -> dict[str, Any]:
        _, sums = self._by_prediction.result()
        sums = sums[:, sums[0] > 0]
        weights, *totals = np.add.reduceat(sums, cut_evenly(sums[0], _N_RESIDUAL_BANDS), axis=1)
        predicted, residual, square = totals / weights
        bands = {"predicted": predicted, "residual": residual, "rmse": np.sqrt(square)}
        variation = self._moments[1] - self._moments[0] ** 2 / weights.sum()
        r2 = float(1 - totals[2].sum() / variation) if variation > 0 else None
        return {"r2": r2, "bands": _as_rows(bands), **self._residuals()}

    def _residuals(self) -> dict[str, Any]:
        values, (weights,) = self._by_residual.result()
        shares = weights / weights.sum()
        quantiles = values[np.searchsorted(shares.cumsum(), _QUANTILES)]
        edges = np.linspace(quantiles[0], quantiles[-1], _N_RESIDUAL_BINS + 1)
        in_bins = np.histogram(values, edges, weights=shares)[0]
        return {
            "quantiles": dict(zip(map(str, _QUANTILES), quantiles.tolist(), strict=True)),
            "histogram": {"edges": edges.tolist(), "shares": in_bins.tolist()},
        }


def curves_for(target: Target) -> ClassCurves | ResidualCurves:
    return ClassCurves(len(target.classes)) if target.classes else ResidualCurves()


def _curves(scores: Floats, negatives: Floats, positives: Floats) -> dict[str, Any]:
    """A point is of the rows that score `score` or more. Scores fall."""
    false, true = negatives.cumsum(), positives.cumsum()
    fpr, recall, precision = false / false[-1], true / true[-1], true / (true + false)
    widest = int(np.abs(recall - fpr).argmax())
    along = np.searchsorted(fpr + recall, np.linspace(0, 2, _N_POINTS))
    kept = np.union1d(along, [widest, len(scores) - 1])
    points = {
        "score": scores,
        "share": (true + false) / (true + false)[-1],
        "fpr": fpr,
        "recall": recall,
        "precision": precision,
    }
    return {
        "auc": float(np.trapezoid(np.append(0, recall), np.append(0, fpr))),
        "average_precision": float(precision @ positives / true[-1]),
        "ks": float(abs(recall[widest] - fpr[widest])),
        "ks_score": float(scores[widest]),
        "points": {name: values[kept].tolist() for name, values in points.items()},
    }


def _bands(scores: Floats, sums: Floats) -> list[dict[str, float]]:
    """Tenths of the weight, from the highest score down."""
    starts = cut_evenly(sums[1] + sums[2], _N_BANDS)
    rows, negatives, positives, expected = np.add.reduceat(sums, starts, axis=1)
    weights = negatives + positives
    lowest = scores[np.append(starts[1:], len(scores)) - 1]
    columns = {"rows": rows, "weight": weights, "positives": positives}
    return _as_rows(columns | {"lowest_score": lowest, "mean_score": expected / weights})


def _as_rows(columns: dict[str, Floats]) -> list[dict[str, float]]:
    rows = np.column_stack([*columns.values()]).tolist()
    return [dict(zip(columns, row, strict=True)) for row in rows]
