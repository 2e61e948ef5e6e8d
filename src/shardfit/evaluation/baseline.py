"""What drift is measured against: how a model's own rows fell into bins."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.data.target import Target
from shardfit.evaluation.ranking import Floats, Ranking, cut_evenly
from shardfit.fields.coarse import CategoryBins, CoarseBins, NumberBins
from shardfit.fields.drift_bins import DriftBins
from shardfit.fields.meta import Field, FieldMeta
from shardfit.storage.store import Folder, check_format, to_json

FILE_NAME = "baseline.json"
FORMAT = 1

_N_RANGES = 10
_LEAST_RANGE_ROWS = 50  # with fewer, the baseline's own noise would pass for drift
_MOST_CATEGORIES = 20


@dataclass(frozen=True)
class Histogram:
    bins: CoarseBins | DriftBins
    rows: Floats


@dataclass(frozen=True)
class Baseline:
    fields: dict[str, Histogram]
    scores: list[Histogram]  # for each of `score_values`; none in a model of an earlier release
    finer: dict[str, Histogram]  # with the counts no larger than down-sampling left them

    @classmethod
    def of(cls, meta: FieldMeta, negative_sample: float, scores: list[Histogram]) -> "Baseline":
        found = {field.name: _histogram(field, negative_sample) for field in meta.features}
        finer = {
            field.name: Histogram(field.drift.bins, np.array(field.drift.rows) * negative_sample)
            for field in meta.features
            if field.drift
        }
        return cls({name: own for name, own in found.items() if own}, scores, finer)

    @classmethod
    def read(cls, folder: Folder | None, meta: FieldMeta) -> "Baseline":
        """From a model's folder. Another tool's model has none."""
        if folder and folder.has(FILE_NAME):
            stored = folder.read_json(FILE_NAME)
            check_format(stored, FORMAT, folder.path(FILE_NAME))
            scores = [
                Histogram(NumberBins(x["edges"]), np.array(x["rows"])) for x in stored["scores"]
            ]
            return cls.of(meta, stored["negative_sample"], scores)
        data = folder.read_json("job.json")["data"] if folder and folder.has("job.json") else {}
        return cls.of(meta, data.get("negative_sample", 1.0), [])


def baseline_file(negative_sample: float, scores: list[Histogram]) -> bytes:
    """All that the field meta does not hold."""
    stored = [{"edges": vars(own.bins)["edges"], "rows": own.rows.tolist()} for own in scores]
    return to_json({"format": FORMAT, "negative_sample": negative_sample, "scores": stored})


def score_values(target: Target, predicted: Floats) -> list[Floats]:
    """What is watched of predictions: each target's score, or the number of the likeliest class."""
    if target.others:
        return list(predicted.T)
    return [predicted.argmax(axis=1) * 1.0 if target.task == "multiclass" else predicted[:, -1]]


class ScoreDeciles:
    """Makes the histograms of a set's scores: by decile, or by class."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._rankings = [Ranking(1 << 16, target.task == "binary") for _ in target.each]

    def add(self, predicted: Floats, stands_for: Floats | None) -> None:
        counts = np.ones(len(predicted)) if stands_for is None else stands_for
        values = score_values(self._target, predicted)
        for ranking, own in zip(self._rankings, values, strict=True):
            ranking.add(own, counts)

    def result(self) -> list[Histogram]:
        return [self._histogram(*ranking.result()) for ranking in self._rankings]

    def _histogram(self, values: Floats, sums: Floats) -> Histogram:
        edges: NDArray[Any] = np.arange(1, len(self._target.classes))
        if self._target.task != "multiclass":
            n_ranges = int(np.clip(sums[0].sum() // _LEAST_RANGE_ROWS, 2, _N_RANGES))
            edges = values[cut_evenly(sums[0], n_ranges)[1:]]
        largest = np.finfo(np.float32).max
        bins = NumberBins(np.unique(edges.clip(-largest, largest).astype(np.float32)).tolist())
        return Histogram(bins, np.bincount(bins.assign(values), sums[0], len(bins)).astype(float))


def _histogram(field: Field, negative_sample: float) -> Histogram | None:
    if field.coarse and field.bins:
        by_class = np.array([row["rows"] for row in field.bins], np.float64)
        by_class[:, 0] /= negative_sample
        return Histogram(field.coarse, by_class.sum(axis=1))
    if not field.statistics or "bin_rows" not in field.statistics:
        return None
    # The first release counted only fine bins, which are pooled here.
    n_unbinned, *fine = field.statistics["bin_rows"]
    if field.categories is None:
        starts = cut_evenly(np.array(fine, np.float64), _N_RANGES) if any(fine) else np.array([0])
        edges = np.nextafter(field.edge_array[starts[1:] - 1], np.float32(np.inf))
        rows = [*np.add.reduceat(fine, starts), n_unbinned]
        return Histogram(NumberBins(edges.tolist()), np.array(rows, np.float64))
    commonest = np.argsort(np.negative(fine), kind="stable")[:_MOST_CATEGORIES]
    rows, n_missing = [fine[at] for at in commonest], field.statistics["missing"]
    rows += [sum(fine) - sum(rows) + n_unbinned - n_missing, n_missing]
    groups = [[field.categories[at]] for at in commonest]
    return Histogram(CategoryBins(groups, other=True), np.array(rows, np.float64))
