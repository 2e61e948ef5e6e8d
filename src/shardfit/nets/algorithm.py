"""Neural nets, as the steps see them. JAX and Optax are imported only to train."""

from statistics import fmean
from typing import Any, ClassVar

from shardfit.algorithms.interface import Fit, FitContext, Permuted
from shardfit.algorithms.problem import StreamedProblem
from shardfit.data.shards import PreparedTable
from shardfit.fields.meta import FieldMeta
from shardfit.nets.checks import check_net
from shardfit.nets.ensemble import Ensemble
from shardfit.nets.export_sizes import check_net_export
from shardfit.nets.importance import permutation_importance
from shardfit.nets.params import NetParams
from shardfit.storage.store import Folder
from shardfit.supervised.algorithm import SupervisedAlgorithm
from shardfit.supervised.inputs import StreamedTable


class NeuralNets(SupervisedAlgorithm[NetParams, StreamedProblem]):
    input = StreamedTable()
    title, params = "A neural net", NetParams
    file_name, unit = "nets.npz", "epoch"
    formats, exporters = ("onnx", "pmml"), "shardfit.nets.{}_export"
    layouts = "dtrain", "model_set"
    takes_several_targets = True
    code: ClassVar = {
        "train": ["optax"],
        "export": ["shardfit.nets.export_sizes", *map(exporters.format, formats)],
    }
    check, check_export = staticmethod(check_net), staticmethod(check_net_export)
    load = staticmethod(Ensemble.from_bytes)

    def compute_keys(self, params: NetParams) -> tuple[str, ...]:
        return ("workers",)  # which round their gradients apart

    def fit(self, data: StreamedProblem, params: NetParams, context: FitContext) -> Fit:
        from shardfit.nets.trainer import train_nets

        return train_nets(data, params, context.compute, context.report)

    def kept(self, fit: Fit) -> float:
        return fmean(fit.facts["kept_epochs"])

    def refit_keys(self, params: NetParams, kept: float, n_folds: int) -> dict[str, Any]:
        if params.bag_valid or not (params.early_stopping or params.keep_best):
            return {}
        return {"epochs": round(kept), "early_stopping": 0, "keep_best": False}

    def permuted(
        self, learned: Ensemble, fields: FieldMeta, prepared: Folder, seed: int
    ) -> Permuted:
        return permutation_importance(learned, fields, PreparedTable.open(prepared), seed)
