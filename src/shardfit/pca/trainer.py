"""Fits PCA: picks a solver, and turns what it finds into a basis."""

import logging
from collections.abc import Callable
from functools import partial
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from shardfit.algorithms import Outcome, Report
from shardfit.errors import InputError
from shardfit.parallel.compute import Compute
from shardfit.parallel.workers import Workers, engine_settings
from shardfit.pca import randomised
from shardfit.pca.basis import Basis
from shardfit.pca.matrix import Matrix
from shardfit.pca.params import PCAParams, check_params
from shardfit.pca.passes import Passes

log = logging.getLogger(__name__)

Floats = NDArray[np.float64]

_WIDE = {"dense": 2048, "sparse": 1024, "for a share": 4096}  # columns, past which `auto` switches
_MOST_CELLS = 1 << 29  # 4 GB, of a solver's largest matrix
_FIRST_GUESS = 20  # of how many components a share takes
_ROUNDING = 16 * np.finfo(np.float64).eps
_TIE = 1e-5


class NotFinite(InputError):
    def __init__(self) -> None:
        super().__init__("PCA cannot square these numbers: some are infinite, or beyond 1e150.")


def fit_pca(
    matrix: Matrix, params: PCAParams, compute: Compute, seed: int, report: Report | None = None
) -> Outcome:
    check_params(params, matrix.n_rows, matrix.width)
    solver, history = choose_solver(matrix, params), list[dict[str, float]]()
    workers = Workers.first(compute.workers, compute.device)
    passes, divisor = Passes(matrix, workers, compute), matrix.n_rows - 1
    log.info("train: the %s solver, on %s.", solver, workers)

    with engine_settings():
        is_exact = solver == "covariance"
        _require_room(matrix.width, matrix.width if is_exact else 0)
        _, mean, scatter = passes.gram_moments() if is_exact else passes.column_moments()
        variances = (scatter.diagonal() if is_exact else scatter) / divisor
        if not np.isfinite(variances.sum()):
            raise NotFinite
        varies = np.sqrt(np.maximum(variances, 0)) > _ROUNDING * np.abs(mean)
        scale = np.sqrt(np.where(varies & params.scale, variances, 1.0))
        weights = varies / (scale * np.sqrt(divisor))  # which turn the scatter into a covariance
        total = float((variances * varies / scale**2).sum())
        count_of = partial(_count, params.components, total, min(matrix.n_rows, matrix.width))

        if is_exact:
            values, vectors = _leading(scatter * weights * weights[:, None], params, count_of)
        else:

            def times(vectors: Floats) -> Floats:
                return weights[:, None] * passes.scatter_times(mean, weights[:, None] * vectors)

            values, vectors, history = _searched(times, matrix, params, count_of, seed, report)

    values = np.where(values > _ROUNDING * values[0], values, 0.0)
    options = params.whiten, params.uncentred
    basis = Basis(mean.copy(), scale, _signed(vectors.T), values, total, matrix.n_rows, *options)
    facts = {
        "parallel": {"mode": "data", "workers": len(workers), "platform": workers.platform},
        "solver": solver,
        "warnings": _warnings(history, total),
    }
    return Outcome(basis, facts, history)


def choose_solver(matrix: Matrix, params: PCAParams) -> str:
    if params.solver != "auto":
        return params.solver
    if isinstance(params.components, float):
        is_better = matrix.width > _WIDE["for a share"]
    else:
        block = (params.components or matrix.n_rows) + randomised.SPARE
        is_wide = matrix.width > _WIDE["sparse" if matrix.is_sparse else "dense"]
        is_better = is_wide and 8 * block < matrix.width
    return "randomised" if is_better else "covariance"


def _count(wanted: float | None, total: float, most: int, values: Floats) -> int:
    """How many components to keep. If these do not reach a share, twice as many may."""
    if not isinstance(wanted, float):
        return wanted or most
    enough = int(np.searchsorted(np.cumsum(np.maximum(values, 0)), wanted * total)) + 1
    return min(enough if enough <= len(values) else max(2 * len(values), _FIRST_GUESS), most)


def _leading(
    covariance: Floats, params: PCAParams, count_of: Callable[[Floats], int]
) -> tuple[Floats, Floats]:
    width, wanted = len(covariance), params.components
    if isinstance(wanted, int) and 4 * wanted < width:
        values, vectors = eigh(covariance, subset_by_index=(width - wanted, width - 1))
    else:
        values, vectors = eigh(covariance, driver="evd")
    count = count_of(values[::-1])
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def _searched(
    times: Callable[[Floats], Floats],
    matrix: Matrix,
    params: PCAParams,
    count_of: Callable[[Floats], int],
    seed: int,
    report: Report | None,
) -> tuple[Floats, Floats, list[dict[str, float]]]:
    def count_that_fits(values: Floats) -> int:
        _require_room(matrix.width, 4 * (count := count_of(values)))
        return count

    history = []
    estimates = randomised.estimates(times, matrix.width, count_that_fits, seed)
    for estimate in islice(estimates, params.passes):
        history.append({"residual": estimate.residual})
        if report:
            report(len(history), params.passes, history[-1])
    return estimate.values, estimate.vectors, history


def _require_room(width: int, depth: int) -> None:
    if width * min(depth, width) > _MOST_CELLS:
        raise InputError(
            f"With {width:,} columns, this PCA needs a matrix of over 4 GB. Set components to a "
            "smaller count, and leave solver at auto."
        )


def _signed(components: Floats) -> Floats:
    """Each one's largest entry is positive: the first, among those that only rounding parts."""
    sizes = np.abs(components)
    largest = (sizes >= (1 - _TIE) * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
    signs = np.sign(components[np.arange(len(components)), largest])
    return np.ascontiguousarray(components * signs[:, None] + 0.0)


def _warnings(history: list[dict[str, float]], total: float) -> list[str]:
    if not total:
        return ["Every column is constant, so the components mean nothing."]
    if history and (residual := history[-1]["residual"]) > randomised.TOLERANCE:
        return [
            f"The randomised solver had not settled after {len(history)} passes: its residual is "
            f"{residual:.1g}, and the last components are the least sure. Raise `passes`."
        ]
    return []
