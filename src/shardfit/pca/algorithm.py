"""PCA, as the pipeline sees it. Each part is imported only once needed."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from shardfit.algorithms.interface import (
    Findings,
    NoTarget,
    Outcome,
    Report,
    Scoring,
    Source,
    Stored,
)
from shardfit.data.dialect import Dialect
from shardfit.parallel.compute import Compute
from shardfit.pca.params import InputParams, PCAParams
from shardfit.storage.store import Draft, Folder

if TYPE_CHECKING:
    from shardfit.pca.projection import Projection


class PrincipalComponents(NoTarget):
    params, prepare_params = PCAParams, InputParams
    data_keys = "ignore", "numeric", "missing", "filter", "test_filter", "max_malformed"
    formats = ("onnx",)
    file_name, unit = "components.npz", "pass"

    def check(self, source: Source, params: PCAParams) -> Findings:
        from shardfit.pca.preparing import check

        return check(source, params)

    def prepare(self, source: Source, params: InputParams, draft: Draft) -> Findings:
        from shardfit.pca.preparing import prepare

        return prepare(source, params, draft)

    def fit(self, stored: Stored, params: PCAParams, compute: Compute, report: Report) -> Outcome:
        from shardfit.pca.projection import Projection
        from shardfit.pca.shards import PreparedMatrix
        from shardfit.pca.trainer import fit_pca

        prepared = PreparedMatrix.open(stored.prepared)
        matrix = prepared.matrix("train")
        outcome = fit_pca(matrix, params, compute, stored.seed, report, stored.checkpoints)
        columns = prepared.inputs, prepared.indices, params.output_column
        return replace(outcome, learned=Projection(outcome.learned, *columns))

    def load(self, content: bytes) -> "Projection":
        from shardfit.pca.projection import Projection

        return Projection.from_bytes(content)

    def evaluate(self, learned: "Projection", stored: Stored, draft: Draft) -> Findings:
        from shardfit.pca.evaluating import evaluate
        from shardfit.pca.shards import PreparedMatrix

        return evaluate(learned, PreparedMatrix.open(stored.prepared), draft)

    def export(
        self, learned: "Projection", name: str, prepared: Folder
    ) -> tuple[bytes, dict[str, Any]]:
        from shardfit.pca.onnx_export import checked_export
        from shardfit.pca.shards import PreparedMatrix

        table = PreparedMatrix.open(prepared)
        return checked_export(learned, table.read(next(iter(table.shards["train"]))))

    def scoring(self, learned: "Projection", dialect: Dialect) -> Scoring:
        from shardfit.pca.scoring import Projector

        return Projector(learned, dialect)


ALGORITHMS = {"pca": PrincipalComponents()}
