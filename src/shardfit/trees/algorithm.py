"""Boosted trees, as the pipeline sees them. JAX is imported only once it is needed."""

from shardfit.algorithms import Algorithm, Learned, Problem, Report
from shardfit.parallel.compute import Compute
from shardfit.trees.params import BoostingParams


def _fit(
    problem: Problem, params: BoostingParams, compute: Compute, report: Report | None
) -> Learned:
    from shardfit.trees.trainer import boost

    return boost(problem, params, compute, report)


def _load(stored: bytes) -> Learned:
    from shardfit.trees.forest import Forest

    return Forest.from_bytes(stored)


ALGORITHM = Algorithm(
    params=BoostingParams,
    file_name="trees.npz",
    fit=_fit,
    load=_load,
    exporters={"onnx": "shardfit.trees.onnx_export"},
)
