"""Scorecards, as the steps see them."""

from typing import Any, ClassVar

from shardfit.algorithms.interface import Fit, FitContext, ScoreOptions, Scoring
from shardfit.algorithms.problem import Problem
from shardfit.algorithms.summaries import EvaluateSummary, Parity, TrainSummary
from shardfit.data.shards import PreparedTable
from shardfit.data.target import Target
from shardfit.errors import InputError
from shardfit.fields.meta import FieldMeta, Inputs
from shardfit.scorecard.card import FILE_NAME, Card
from shardfit.scorecard.inputs import CoarseTable
from shardfit.scorecard.params import SPARSE_ROWS, ScorecardParams, require_binary, trends_of
from shardfit.scorecard.scoring import PointsScorer
from shardfit.scorecard.tables import as_csv, card_rows, coefficient_rows
from shardfit.storage.cache import StepResult
from shardfit.storage.store import Draft, Folder
from shardfit.supervised.algorithm import SupervisedAlgorithm


class Scorecard(SupervisedAlgorithm[ScorecardParams, Problem]):
    input = CoarseTable()
    title, params, file_name = "A scorecard", ScorecardParams, FILE_NAME
    formats, exporters = ("onnx", "pmml", "sql"), "shardfit.scorecard.{}_export"
    explains = True
    code: ClassVar = {
        "evaluate": ["shardfit.scorecard.tables"],
        "export": ["shardfit.scorecard.parity", *map(exporters.format, formats)],
    }
    load = staticmethod(Card.from_bytes)

    def check(self, params: ScorecardParams, inputs: Inputs | None, target: Target | None) -> None:
        require_binary(target)
        if inputs is None:
            raise InputError(SPARSE_ROWS)
        is_categorical = dict(zip(inputs.names, inputs.is_categorical.tolist(), strict=True))
        trends_of(params, is_categorical, inputs.dropped)

    def compute_keys(self, params: ScorecardParams) -> tuple[str, ...]:
        return ()

    def fit(self, data: Problem, params: ScorecardParams, context: FitContext) -> Fit:
        from shardfit.scorecard.trainer import fit_scorecard

        return fit_scorecard(data, params, context.compute.threads)

    def evaluate(
        self, trained: StepResult[TrainSummary], prepared: Folder, draft: Draft
    ) -> EvaluateSummary:
        card = self.read(trained.folder)
        draft.write("scorecard.csv", as_csv(card_rows(card)))
        draft.write("coefficients.csv", as_csv(coefficient_rows(card)))
        return super().evaluate(trained, prepared, draft)

    def export(
        self, format: str, learned: Any, fields: FieldMeta, prepared: Folder
    ) -> tuple[bytes, Parity]:
        from shardfit.scorecard.parity import check_points

        exported, parity = super().export(format, learned, fields, prepared)
        rows = next(PreparedTable.open(prepared).read("train"))
        check_points(format, exported, learned, fields, rows)
        return exported, parity

    def scorer(self, learned: Any, fields: FieldMeta, options: ScoreOptions) -> Scoring:
        return PointsScorer(fields, learned, options)
