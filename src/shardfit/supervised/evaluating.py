"""Metrics, curves and drift of each set, from scoring its rows as users will."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from shardfit.algorithms.interface import HELD_OUT_FILE
from shardfit.algorithms.problem import Learned, pooled_by
from shardfit.algorithms.summaries import EvaluateSummary, TrainSummary
from shardfit.data.labelled import Rows
from shardfit.data.shards import PreparedTable
from shardfit.data.values import as_column
from shardfit.evaluation import baseline, record
from shardfit.evaluation.baseline import Baseline, Histogram, ScoreDeciles, baseline_file
from shardfit.evaluation.curves import curves_for
from shardfit.evaluation.drift import Drift, DriftTally
from shardfit.evaluation.metrics import Scorecards, by_target
from shardfit.evaluation.ranking import Floats
from shardfit.evaluation.record import evaluation_file
from shardfit.fields.meta import FieldMeta
from shardfit.fields.unseen import count_unseen
from shardfit.model import read_parts
from shardfit.parallel.packing import unpack
from shardfit.storage.cache import StepResult
from shardfit.storage.store import Draft, Folder

Trained = StepResult[TrainSummary]
LearningCurve = Callable[[Learned, FieldMeta, PreparedTable], list[dict[str, float]]]


class _Measured(NamedTuple):
    metrics: dict[str, float]
    unseen: Counter[str]
    curves: list[dict[str, Any]]  # for each target
    drift: Drift | None
    scores: list[Histogram]


class _Shard(NamedTuple):
    """All that is needed of its rows once they are scored."""

    predicted: Floats
    truths: list[Floats]  # for each target
    weights: Floats
    stands_for: Floats | None
    unseen: Counter[str]
    tally: list[list[float]] | None


def evaluate(
    trained: Trained, table: PreparedTable, learning_curve: LearningCurve, draft: Draft
) -> EvaluateSummary:
    try:
        return _evaluate(trained, table, learning_curve, draft)
    finally:
        _model.cache_clear()


def _evaluate(
    trained: Trained, table: PreparedTable, learning_curve: LearningCurve, draft: Draft
) -> EvaluateSummary:
    _, fields, learned = _model(trained.folder.url)
    sets: dict[str, _Measured] = {}
    usual_scores: list[Histogram] = []
    for name in (name for name in ("train", "valid", "test") if name in table.shards):
        sets[name] = _measure(table, name, trained, usual_scores)
        usual_scores = sets[name].scores or usual_scores
        if name == "train" and trained.folder.has(HELD_OUT_FILE):
            sets["folds"] = _measure_folds(fields, trained.folder)
            usual_scores = [] if "valid" in table.shards else sets["folds"].scores
    metrics = {name: found.metrics for name, found in sets.items()}
    if "oob" in trained.summary:
        metrics["oob"] = trained.summary["oob"]
    curves = {name: found.curves for name, found in sets.items() if found.curves}
    history = learning_curve(learned, fields, table)

    draft.write(baseline.FILE_NAME, baseline_file(table.negative_sample, usual_scores))
    draft.write(record.FILE_NAME, evaluation_file(fields, table.weight, curves, history))
    return {
        "metrics": metrics,
        "unseen": {name: found.unseen for name, found in sets.items()},
        "pooled": pooled_by(learned, fields),
        "drift": {name: found.drift for name, found in sets.items() if found.drift},
        "rounds": getattr(learned, "n_rounds", None),
    }


def _measure(
    table: PreparedTable, set_name: str, trained: Trained, usual_scores: list[Histogram]
) -> _Measured:
    _, fields, _ = _model(trained.folder.url)
    target, is_held_out = fields.target, set_name != "train"
    scorecards, unseen = Scorecards(target, trained.summary.get("loss")), Counter[str]()
    is_alone = len(table.shards) == 1 and not trained.folder.has(HELD_OUT_FILE)
    curves = list(map(curves_for, target.each)) if is_held_out or is_alone else []
    # A model is surer of the rows that it trained on than it will be of any others.
    is_usual = set_name == ("valid" if "valid" in table.shards else "train")
    deciles, usual = ScoreDeciles(target), Baseline.of(fields, table.negative_sample, usual_scores)
    tally = DriftTally(fields, usual)

    score = partial(_score, table, trained.folder.url, usual if is_held_out else None)
    for shard in table.map(score, set_name):
        unseen += shard.unseen
        scorecards.add(shard.predicted, shard.truths, shard.weights)
        parts = by_target(target, shard.predicted)
        for own, part, truth in zip(curves, parts, shard.truths, strict=False):
            own.add(part, truth, shard.weights)
        if is_usual:
            deciles.add(shard.predicted, shard.stands_for)
        if shard.tally:
            tally.merge(shard.tally)
    found, scores = [own.result() for own in curves], deciles.result() if is_usual else []
    return _Measured(scorecards.result(), unseen, found, tally.result(), scores)


def _measure_folds(fields: FieldMeta, trained: Folder) -> _Measured:
    predicted, truth, weights = unpack(trained.read(HELD_OUT_FILE))
    target = fields.target
    scorecards, curves, deciles = Scorecards(target), curves_for(target), ScoreDeciles(target)
    scorecards.add(predicted, [truth], weights)
    curves.add(predicted, truth, weights)
    deciles.add(predicted, np.where(truth == 0, 1 / fields.negative_sample, 1))
    return _Measured(scorecards.result(), Counter(), [curves.result()], None, deciles.result())


def _score(table: PreparedTable, model: str, usual: Baseline | None, rows: Rows) -> _Shard:
    """On a cluster, this is a task on some node."""
    _, fields, learned = _model(model)
    columns = [as_column(rows.column(name)) for name in fields.feature_names]
    predicted = learned.predict(fields, columns)
    if tally := usual and DriftTally(fields, usual):
        tally.add(columns, predicted, None)
    return _Shard(
        predicted,
        [own.encode(rows.column(own.name)) for own in fields.target.each],
        np.ones(len(rows)) if (given := table.weights(rows)) is None else given,
        table.stand_for(rows),
        count_unseen(fields.features, columns),
        tally.to_json() if tally else None,
    )


@lru_cache(maxsize=1)
def _model(url: str) -> tuple[str, FieldMeta, Learned]:
    """A process opens it once for all its shards."""
    return read_parts(Folder(url))
