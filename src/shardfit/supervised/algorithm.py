"""The base of algorithms with a target. What they learn can `predict`, and the rest follows."""

from importlib import import_module
from typing import Any, ClassVar

from shardfit.algorithms.interface import Algorithm, Data, Params, ScoreOptions, Scoring
from shardfit.algorithms.problem import Learned
from shardfit.algorithms.summaries import EvaluateSummary, Parity, TrainSummary
from shardfit.data.shards import PreparedTable
from shardfit.export.parity import check_parity
from shardfit.fields.meta import FieldMeta
from shardfit.model.scorers import BagScorer, Scorer
from shardfit.storage.cache import StepResult
from shardfit.storage.store import Draft, Folder
from shardfit.supervised.evaluating import evaluate
from shardfit.supervised.inputs import Table


class SupervisedAlgorithm(Algorithm[Params, Data]):
    input: Table[Data]
    exporters: str  # with a format for {}, names a module that has export(learned, fields) -> bytes
    metrics: ClassVar = {
        "binary": ("auc", "logloss", "accuracy"),
        "multiclass": ("logloss", "accuracy"),
        "regression": ("rmse", "mae"),
    }
    higher_is_better = "auc", "accuracy"

    def evaluate(
        self, trained: StepResult[TrainSummary], prepared: Folder, draft: Draft
    ) -> EvaluateSummary:
        return evaluate(trained, PreparedTable.open(prepared), self.learning_curve, draft)

    def learning_curve(
        self, learned: Any, fields: FieldMeta, table: PreparedTable, /
    ) -> list[dict[str, float]]:
        """For an algorithm whose fit measures none."""
        return []

    def export(
        self, format: str, learned: Learned, fields: FieldMeta, prepared: Folder
    ) -> tuple[bytes, Parity]:
        exported = import_module(self.exporters.format(format)).export(learned, fields)
        rows = next(PreparedTable.open(prepared).read("train"))
        return exported, check_parity(format, exported, learned, fields, rows)

    def scorer(self, learned: Learned, fields: FieldMeta, options: ScoreOptions) -> Scoring:
        return (BagScorer if options.bags else Scorer)(fields, learned, options)
