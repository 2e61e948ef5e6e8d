"""PCA, as the steps see it. Every job imports this, so each part is imported only when used."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from shardfit.algorithms.interface import (
    Algorithm,
    Binning,
    Code,
    Fit,
    FitContext,
    InputKind,
    Preview,
    ScoreOptions,
    Scoring,
    Source,
)
from shardfit.algorithms.summaries import EvaluateSummary, Parity, PrepareSummary, TrainSummary
from shardfit.evaluation.drift import OutputTally
from shardfit.pca.params import InputParams, PCAParams
from shardfit.storage.cache import StepResult
from shardfit.storage.store import Draft, Folder


class Numbers(InputKind[Any]):
    """Its data is a `PreparedMatrix`."""

    reads = "matrix"
    data_keys = "ignore", "numeric", "missing", "filter", "test_filter", "max_malformed"
    prepare_params = InputParams
    code: ClassVar[Code] = {"prepare": ["shardfit.pca"]}

    def check(self, source: Source, params: PCAParams, binning: Binning) -> Preview:
        from shardfit.pca.preparing import check

        return check(source, params)

    def prepare(self, source: Source, params: InputParams, draft: Draft) -> PrepareSummary:
        from shardfit.pca.preparing import prepare

        return prepare(source, params, draft)

    def open(self, prepared: Folder, binned: Folder, context: FitContext) -> Any:
        from shardfit.pca.shards import PreparedMatrix

        return PreparedMatrix.open(prepared)


class PrincipalComponents(Algorithm[PCAParams, Any]):
    input = Numbers()
    title, params = "Principal components", PCAParams
    file_name, unit = "components.npz", "pass"
    metrics: ClassVar[Mapping[str | None, Sequence[str]]] = {
        None: ("explained_share", "reconstruction_rmse")
    }
    higher_is_better, formats = ("explained_share",), ("onnx",)
    code: ClassVar[Code] = {"export": ["shardfit.pca.onnx_export"]}

    def fit(self, data: Any, params: PCAParams, context: FitContext) -> Fit:
        from shardfit.pca.projection import Projection
        from shardfit.pca.trainer import fit_pca

        how = context.compute, context.seed, context.report, context.checkpoints
        fit = fit_pca(data.matrix("train"), params, *how)
        columns = data.inputs, data.indices, params.output_column
        return replace(fit, learned=Projection(fit.learned, *columns))

    def load(self, content: bytes) -> Any:
        from shardfit.pca.projection import Projection

        return Projection.from_bytes(content)

    def evaluate(
        self, trained: StepResult[TrainSummary], prepared: Folder, draft: Draft
    ) -> EvaluateSummary:
        from shardfit.pca.evaluating import evaluate

        return evaluate(self.read(trained.folder), prepared, draft)

    def export(
        self, format: str, learned: Any, fields: None, prepared: Folder
    ) -> tuple[bytes, Parity]:
        from shardfit.pca.onnx_export import checked_export

        return checked_export(learned, prepared)

    def scorer(self, learned: Any, fields: None, options: ScoreOptions) -> Scoring:
        from shardfit.pca.scoring import Projector

        return Projector(learned, options.dialect)

    def output_tally(self, learned: Any) -> OutputTally:
        from shardfit.pca.scoring import ComponentTally

        return ComponentTally(learned)
