"""Fits PCA: picks a solver, and turns what it finds into a basis."""

import logging
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from shardfit.algorithms.interface import Fit
from shardfit.errors import InputError
from shardfit.parallel import peers
from shardfit.parallel.checkpoints import NO_CHECKPOINTS, Checkpoints
from shardfit.parallel.compute import Compute
from shardfit.parallel.memory import require_memory
from shardfit.parallel.progress import Report
from shardfit.parallel.sharing import from_first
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
_SQUARES_HELD, _BLOCKS_HELD = 3, 12  # at once, by each solver, at the least
_ADVICE = "With few components, the randomised solver needs the least."


class NotFinite(InputError):
    def __init__(self) -> None:
        super().__init__("PCA cannot square these numbers: some are infinite, or beyond 1e150.")


def fit_pca(
    matrix: Matrix,
    params: PCAParams,
    compute: Compute,
    seed: int,
    report: Report | None = None,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> Fit:
    """On a cluster, only the first process solves: another machine might find other signs."""
    check_params(params, matrix.n_rows, matrix.width)
    solver, history = choose_solver(matrix, params), list[dict[str, float]]()
    workers = Workers.first(compute.workers, compute.device)
    passes, divisor = Passes(matrix, workers, compute), matrix.n_rows - 1
    log.info("train: the %s solver, on %s.", solver, workers)

    with engine_settings():
        is_exact = solver == "covariance"
        _require_room(matrix.width, matrix.width if is_exact else 0)
        require_memory(compute, 0, _least_bytes(matrix, params, is_exact), _ADVICE)
        saved = None if is_exact else checkpoints.restore("pass")
        if saved:
            mean, scatter = saved["moments"]
        else:
            _, mean, scatter = passes.gram_moments() if is_exact else passes.column_moments()
        variances = (scatter.diagonal() if is_exact else scatter) / divisor
        if not np.isfinite(variances.sum()):
            raise NotFinite
        varies = np.sqrt(np.maximum(variances, 0)) > _ROUNDING * np.abs(mean)
        scale = np.sqrt(np.where(varies & params.scale, variances, 1.0))
        weights = varies / (scale * np.sqrt(divisor))  # which turn the scatter into a covariance
        total = float((variances * varies / scale**2).sum())
        count_of = partial(_count, params.components, total, min(matrix.n_rows, matrix.width))

        def times(vectors: Floats) -> Floats:
            return weights[:, None] * passes.scatter_times(mean, weights[:, None] * vectors)

        def note_pass(search: randomised.Search, residual: float, goes_on: bool) -> None:
            history.append({"residual": residual})
            if report:
                report(len(history), params.passes, history[-1])
            if goes_on:
                state = {"moments": [mean, scatter], "history": history, "search": search.state()}
                checkpoints.offer(len(history), lambda: state)

        found = None
        if not is_exact:
            search = randomised.Search(matrix.width, partial(_that_fit, count_of, matrix), seed)
            if saved:
                search.restore(saved["search"])
                history += saved["history"]
            found = _searched(search, times, params.passes - len(history), note_pass)
        elif peers.rank() == 0:
            found = _leading(scatter * weights * weights[:, None], params, count_of)
        values, vectors = from_first(found)

    values = np.where(values > _ROUNDING * values[0], values, 0.0)
    options = params.whiten, params.uncentred
    basis = Basis(mean.copy(), scale, _signed(vectors.T), values, total, matrix.n_rows, *options)
    facts = {
        "parallel": {"mode": "data", "workers": len(workers), "platform": workers.platform},
        "solver": solver,
        "warnings": _warnings(history, total),
    }
    return Fit(basis, facts, history)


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
    search: randomised.Search,
    times: Callable[[Floats], Floats],
    most_passes: int,
    note_pass: Callable[[randomised.Search, float, bool], None],
) -> tuple[Floats, Floats] | None:
    found, goes_on = None, True
    while goes_on:
        product, outlook = times(from_first(search.fresh)), None
        most_passes -= 1
        if peers.rank() == 0:
            values, vectors, residual = search.learn(product)
            found, outlook = (
                (values, vectors),
                (residual, most_passes > 0 and search.fresh is not None),
            )
        residual, goes_on = from_first(outlook)
        note_pass(search, residual, goes_on)
    return found


def _that_fit(count_of: Callable[[Floats], int], matrix: Matrix, values: Floats) -> int:
    _require_room(matrix.width, 4 * (count := count_of(values)))
    return count


def _least_bytes(matrix: Matrix, params: PCAParams, is_exact: bool) -> int:
    """Rows are streamed, so only the solver's own matrices count."""
    if is_exact:
        return _SQUARES_HELD * 8 * matrix.width**2
    wanted = _FIRST_GUESS if isinstance(params.components, float) else params.components
    block = min((wanted or matrix.n_rows) + randomised.SPARE, matrix.width)
    return _BLOCKS_HELD * 8 * matrix.width * block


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
