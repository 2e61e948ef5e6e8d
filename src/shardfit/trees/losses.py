"""Chooses a job's objective and metrics, and refuses those that do not suit its target."""

import numpy as np

from shardfit.algorithms import Problem
from shardfit.errors import InputError, listing
from shardfit.trees import objectives
from shardfit.trees.objectives import Objective, weighted_mean, weighted_quantile
from shardfit.trees.params import BoostingParams

_MAX_FULL_CLASSES = 100  # each bin has a sum for each pair of classes
_OTHER_METRICS = {
    "binary": ["auc", "accuracy"],
    "multiclass": ["accuracy"],
    "regression": ["rmse", "mae"],
}


def choose_objective(problem: Problem, params: BoostingParams) -> Objective:
    target = problem.fields.target
    if params.loss is not None and (params.loss == "log") != bool(target.classes):
        advice = " For counts or ratings, set the task to regression." * bool(target.classes)
        raise InputError(f"loss is {params.loss!r}, but the task is {target.task}.{advice}")
    if params.quantile != BoostingParams.quantile and params.loss != "quantile":
        raise InputError("quantile is set, so loss must be 'quantile'.")
    if params.huber_delta is not None and params.loss != "huber":
        raise InputError("huber_delta is set, so loss must be 'huber'.")
    if target.task == "regression":
        return _for_regression(problem, params)
    if target.task == "binary":
        return objectives.Logistic()
    is_full = params.multiclass == "full_hessian"
    if is_full and (params.l1 or not params.l2):
        raise InputError("With the full Hessian, l2 must be above 0, and l1 must be 0.")
    if is_full and len(target.classes) > _MAX_FULL_CLASSES:
        raise InputError(f"The full Hessian takes at most {_MAX_FULL_CLASSES} classes.")
    return objectives.Softmax(is_full)


def choose_metrics(problem: Problem, params: BoostingParams, objective: Objective) -> list[str]:
    """The first judges the rounds."""
    known = list(dict.fromkeys([objective.metric, *_OTHER_METRICS[problem.fields.target.task]]))
    if unknown := [name for name in params.metrics or () if name not in known]:
        raise InputError(
            f"metrics lists {listing(unknown)}, but this task and loss have {listing(known)}."
        )
    return list(dict.fromkeys([*(params.metrics or ()), objective.metric]))


def _for_regression(problem: Problem, params: BoostingParams) -> Objective:
    match params.loss:
        case "absolute":
            return objectives.Absolute(0.5)
        case "quantile":
            return objectives.Quantile(params.quantile)
        case "huber":
            return objectives.Huber(float(params.huber_delta or _typical_distance(problem)))
        case "poisson":
            for name, rows in problem.sets.items():
                if (worst := rows.target.min()) < 0:
                    raise InputError(
                        f"The poisson loss needs a target of 0 or more, but "
                        f"{problem.fields.target.name!r} is {worst:g} in the {name} rows."
                    )
            return objectives.Poisson()
    return objectives.Squared()


def _typical_distance(problem: Problem) -> float:
    """From the median: the median one or, if most targets are equal, the mean."""
    target, weight = problem.sets["train"].target, problem.sets["train"].weights
    distances = np.abs(target - weighted_quantile(target, weight, 0.5))
    return weighted_quantile(distances, weight, 0.5) or weighted_mean(distances, weight) or 1.0
