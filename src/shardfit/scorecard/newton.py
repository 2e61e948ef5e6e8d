"""Fits a logistic model by Newton's method, to convergence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardfit.errors import InputError
from shardfit.fields.evidence import Floats
from shardfit.parallel import peers
from shardfit.scorecard.sums import Design, Sums

_MOST_PASSES = 300
_LONGEST_MOVE = 5.0  # of the log odds, by one feature in one step
_CONVERGED, _RUNNING_AWAY = 1e-8, 0.01  # likewise
_FLAT_STEPS = 4  # after which Newton's method has converged, if there is anything to converge to


class Solution(NamedTuple):
    coefficients: Floats  # the intercept, and then one for each feature
    covariance: Floats
    separating: list[int]  # the features that a penalty holds, as they have no best coefficient


def solve(design: Design, features: Sequence[int], start: Floats) -> Solution:
    """The maximum likelihood, unless some features part the classes perfectly."""
    held: list[int] = []
    while True:
        coefficients, covariance, running = _descend(design, features, start, held)
        if not running:
            return Solution(coefficients, covariance, held)
        held += running


def _descend(
    design: Design, features: Sequence[int], start: Floats, held: list[int]
) -> tuple[Floats, Floats, list[int]]:
    """Also gives the features whose coefficients keep growing once the loss is flat."""
    row_weight = design.class_weights.sum() / design.n_rows
    penalties = row_weight * np.array([False, *(at in held for at in features)])
    spans = np.array([1.0, *map(design.span, features)])
    flat_gain = row_weight * max(1e-6, 1e-9 * design.n_rows)

    def penalised(coefficients: Floats, is_precise: bool) -> Sums:
        loss, gradient, hessian = design.sums(features, coefficients, is_precise)
        pull = penalties * coefficients
        return Sums(
            loss + (pull * coefficients).sum() / 2, gradient - pull, hessian + np.diag(penalties)
        )

    coefficients, step, loss, n_flat = start, np.zeros(len(start)), np.inf, 0
    for _ in range(_MOST_PASSES):
        sums = penalised(coefficients + step, is_precise := n_flat > 0)
        if sums.loss > loss * (1 + 1e-9):
            step = step / 2
            continue
        coefficients, loss, covariance = coefficients + step, sums.loss, inverse(sums.hessian)
        step = (covariance * sums.gradient).sum(axis=1)
        moves = np.abs(step) * spans
        n_flat = n_flat + 1 if (step * sums.gradient).sum() < flat_gain else 0
        if is_precise and (moves.max() < _CONVERGED or n_flat > _FLAT_STEPS):
            if moves.max() < _RUNNING_AWAY:
                return coefficients + step, covariance, []
            free = {at: x for at, x in zip(features, moves[1:], strict=True) if at not in held}
            if running := [at for at in free if free[at] >= max(free.values()) / 10]:
                return coefficients, covariance, running
        step *= _LONGEST_MOVE / max(moves.max(), _LONGEST_MOVE)
    raise InputError("The scorecard's fit did not converge. Look for extreme weights or WOE.")


def inverse(matrix: Floats) -> Floats:
    """The first process's, since another CPU might round otherwise and so take other steps."""
    spreads = np.sqrt(matrix.diagonal())
    scales = np.outer(*[np.where(spreads > 0, spreads, 1)] * 2)
    return peers.gather(np.linalg.pinv(matrix / scales, 1e-15, hermitian=True) / scales)[0]
