"""Neural nets, as the pipeline sees them. JAX and Optax are imported only to train."""

from shardfit.algorithms.interface import Algorithm, Fit, Report, StreamedProblem
from shardfit.nets.checks import check_net
from shardfit.nets.ensemble import Ensemble
from shardfit.nets.params import NetParams
from shardfit.parallel.compute import Compute


def _fit(
    problem: StreamedProblem, params: NetParams, compute: Compute, report: Report | None
) -> Fit:
    from shardfit.nets.trainer import train_nets

    return train_nets(problem, params, compute, report)


ALGORITHMS = {
    "nn": Algorithm(
        NetParams,
        "nets.npz",
        check_net,
        _fit,
        Ensemble.from_bytes,
        {name: f"shardfit.nets.{name}_export" for name in ("onnx", "pmml")},
        is_streamed=True,
    )
}
