"""Which metric a job's gate goes by, and whether it suits the job."""

from typing import TYPE_CHECKING

from shardfit.errors import InputError, listing

if TYPE_CHECKING:
    from shardfit.job.schema import Job

HIGHER_IS_BETTER = {"auc", "accuracy", "coherence", "explained_share"}

# By task or, where there is no target, by algorithm. The first is the default.
_METRICS = {
    "binary": ("auc", "logloss", "accuracy"),
    "multiclass": ("logloss", "accuracy"),
    "regression": ("rmse", "mae"),
    "lda": ("coherence", "perplexity"),
    "pca": ("explained_share", "reconstruction_rmse"),
}


def gate_metric(job: "Job", task: str | None) -> str:
    kind = task or job.model.algorithm
    metric = job.gate.metric or _METRICS[kind][0]
    if metric not in _METRICS[kind]:
        raise InputError(f"gate.metric is {metric}, but {kind} has {listing(_METRICS[kind])}.")
    if job.gate.at_least is not None and metric not in HIGHER_IS_BETTER:
        raise InputError(f"gate.at_least: a lower {metric} is better. Use gate.at_most.")
    return metric
