"""Boosted trees and random forests, as the pipeline sees them. JAX is imported only once needed."""

from shardfit.algorithms.interface import Algorithm, Fit, Learned, Problem, Report
from shardfit.parallel.compute import Compute
from shardfit.trees.checks import check_boosting, check_forest
from shardfit.trees.forecast import forecast
from shardfit.trees.params import BoostingParams, ForestParams


def _boost(
    problem: Problem, params: BoostingParams, compute: Compute, report: Report | None
) -> Fit:
    from shardfit.trees.training.trainer import boost

    return boost(problem, params, compute, report)


def _grow(problem: Problem, params: ForestParams, compute: Compute, report: Report | None) -> Fit:
    from shardfit.trees.training.random_forest import grow_forest

    return grow_forest(problem, params, compute, report)


def _load(stored: bytes) -> Learned:
    from shardfit.trees.forest import Forest

    return Forest.from_bytes(stored)


_EXPORTERS = {name: f"shardfit.trees.export.{name}_export" for name in ("onnx", "pmml", "xgboost")}

ALGORITHMS = {
    "gbt": Algorithm(
        BoostingParams, "trees.npz", check_boosting, _boost, _load, _EXPORTERS, forecast=forecast
    ),
    "rf": Algorithm(
        ForestParams, "trees.npz", check_forest, _grow, _load, _EXPORTERS, forecast=forecast
    ),
}
