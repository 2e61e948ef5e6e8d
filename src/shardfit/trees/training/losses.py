"""Chooses the objective for a job's task and loss."""

import numpy as np

from shardfit.algorithms.problem import Problem
from shardfit.errors import InputError
from shardfit.trees.params import BoostingParams
from shardfit.trees.training import objectives
from shardfit.trees.training.objectives import Objective
from shardfit.trees.training.totals import extremes, weighted_mean, weighted_quantile


def choose_objective(problem: Problem, params: BoostingParams) -> Objective:
    if problem.fields.target.task == "binary":
        return objectives.Squared() if params.loss == "squared" else objectives.Logistic()
    if problem.fields.target.task == "multiclass":
        return objectives.Softmax(is_full=params.multiclass == "full_hessian")
    match params.loss:
        case "absolute":
            return objectives.Absolute(0.5)
        case "quantile":
            return objectives.Quantile(params.quantile)
        case "huber":
            return objectives.Huber(float(params.huber_delta or _typical_distance(problem)))
        case "poisson":
            for name, rows in problem.sets.items():
                if (worst := extremes(rows.target)[0]) < 0:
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
