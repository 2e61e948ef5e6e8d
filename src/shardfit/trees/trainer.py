"""Drives boosting from the host: runs rounds, reports them and stops early."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from shardfit.algorithms import Problem, Report
from shardfit.fields.binned import BinnedRows
from shardfit.fields.meta import FieldMeta
from shardfit.parallel.compute import Compute, usable_cores
from shardfit.parallel.workers import (
    Workers,
    engine_settings,
    first_copy,
    padded_size,
)
from shardfit.trees.boosting import Booster, Request
from shardfit.trees.dealing import deal
from shardfit.trees.forest import Forest, ForestBuilder
from shardfit.trees.grower import TreeShape
from shardfit.trees.kernels import choose_kernels
from shardfit.trees.objectives import OBJECTIVES, exact_sum
from shardfit.trees.params import BoostingParams
from shardfit.trees.records import Layout, Rules

log = logging.getLogger(__name__)

_SECONDS_PER_CALL = 1.0  # long enough to hide a call's set-up, short enough for live progress
_MAX_ROUNDS_PER_CALL = 32
_TREE_BYTES_PER_CALL = 16 << 20
_NODE_BYTES = 56


def boost(
    problem: Problem, params: BoostingParams, compute: Compute, report: Report | None = None
) -> Forest:
    """Trains boosted trees on this process's devices."""
    with engine_settings():
        run = _Run(problem, params, compute, watch_train=report is not None)
        stopper = _EarlyStopper(params.early_stopping if _can_judge(problem) else 0)
        stride = 1
        while (n_rounds := min(stride, stopper.last_round(params.rounds) - run.rounds_done)) > 0:
            first, started = run.rounds_done + 1, time.monotonic()
            for number, metrics in enumerate(run.advance(n_rounds), first):
                stopper.observe(number, metrics.get(f"valid {run.objective.metric}"))
                if report:
                    report(number, params.rounds, metrics)
            seconds_per_round = max(time.monotonic() - started, 1e-6) / n_rounds
            stride = max(int(_SECONDS_PER_CALL / seconds_per_round), 1)

    forest = run.builder.build()
    if not stopper.patience:
        return forest
    log.info("Keeping the best round, %d of %d.", stopper.best_round, run.rounds_done)
    return forest.first_trees(stopper.best_round * len(forest.base))


def _can_judge(problem: Problem) -> bool:
    """Whether the validation loss says anything about when to stop."""
    valid = problem.sets.get("valid")
    if valid and problem.fields.target.classes and np.ptp(valid.target) == 0:
        log.warning("The validation rows are all of one class, so early stopping is off.")
        return False
    return valid is not None


class _EarlyStopper:
    def __init__(self, patience: int) -> None:
        self.patience = patience
        self.best_round = 0
        self._best_loss = np.inf

    def observe(self, number: int, loss: float | None) -> None:
        if loss is not None and loss < self._best_loss:
            self.best_round, self._best_loss = number, loss

    def last_round(self, rounds: int) -> int:
        """The round to stop after, unless a better one comes first."""
        return min(self.best_round + self.patience, rounds) if self.patience else rounds


class _Run:
    """The arrays on the devices, and the trees so far."""

    def __init__(
        self, problem: Problem, params: BoostingParams, compute: Compute, watch_train: bool
    ) -> None:
        workers = Workers.first(compute.workers)
        threads = compute.threads or max(usable_cores() // len(workers), 1)
        kernels = choose_kernels(compute.kernels, workers.platform, threads)
        log.info("Training on %d %s worker(s), with %s.", len(workers), workers.platform, kernels)

        sets = {name: _with_weights_scaled(rows) for name, rows in problem.sets.items()}
        target, train = problem.fields.target, sets["train"]
        self.objective = OBJECTIVES[target.task]
        self.rounds_done = 0
        self._total_weights = {name: exact_sum(rows.weights) for name, rows in sets.items()}
        base = np.array(
            self.objective.base_margins(train.target, train.weights, len(target.classes))
        )
        self.builder = ForestBuilder(base)

        self._data = deal(sets, problem.seed, workers)
        start = {
            name: np.repeat(base[:, None], share.target.shape[-1], axis=1)
            for name, share in self._data.sets.items()
        }
        self._margins = workers.place([start] * len(workers))

        self._request = _request(problem.fields, params)
        shape = _tree_shape(self._request.layout, params, len(train))
        tree_bytes = shape.max_splits * (2 * _NODE_BYTES + 4 * shape.set_width)
        affordable = _TREE_BYTES_PER_CALL // (tree_bytes * len(base))
        self._max_rounds = max(min(affordable, _MAX_ROUNDS_PER_CALL), 1)
        watched = tuple(name for name in problem.sets if watch_train or name != "train")
        booster = Booster(self.objective, shape, kernels, watched, self._max_rounds)
        self._program = _compiled(workers, booster)

    def advance(self, n_rounds: int) -> list[dict[str, float]]:
        """Runs up to `n_rounds` rounds, and returns the metrics of each."""
        n_rounds = min(n_rounds, self._max_rounds)
        request = self._request._replace(
            first_round=_scalar(self.rounds_done, np.int32), n_rounds=_scalar(n_rounds, np.int32)
        )
        self._margins, replicated = self._program(self._margins, self._data, request)
        trees, loss_sums = first_copy(replicated)
        parts = trees.nodes, trees.sets, trees.values, trees.statistics
        self.builder.add(*(part[:n_rounds].reshape(-1, *part.shape[2:]) for part in parts))
        self.rounds_done += n_rounds
        return [
            {
                f"{name} {self.objective.metric}": self.objective.metric_of(
                    float(sums[index]) / self._total_weights[name]
                )
                for name, sums in loss_sums.items()
            }
            for index in range(n_rounds)
        ]


@lru_cache(maxsize=16)
def _compiled(workers: Workers, booster: Booster) -> Callable[..., Any]:
    return workers.program(booster)


def _scalar(value: float, dtype: type = np.float64) -> Any:
    return np.asarray(value, dtype)


def _with_weights_scaled(rows: BinnedRows) -> BinnedRows:
    """Brings the mean weight into 1 to 10.

    Far smaller weights would be drowned by the L2 penalty, and amounts of money would switch it
    off. Small counts are left alone, so that a weight of 2 still means a repeated row.
    """
    if rows.weight is None:
        return rows
    mean = exact_sum(rows.weight) / len(rows)
    return replace(rows, weight=rows.weight / (mean / min(max(mean, 1.0), 10.0)))


def _request(fields: FieldMeta, params: BoostingParams) -> Request:
    offsets: Any = np.cumsum([0, *(field.n_bins for field in fields.features)], dtype=np.int32)
    offsets[-1] = padded_size(int(offsets[-1]))  # the last feature gets the spare, empty bins
    is_categorical: Any = np.array([field.is_categorical for field in fields.features])
    return Request(
        Layout(offsets, is_categorical),
        Rules(*(_scalar(getattr(params, name)) for name in Rules._fields)),
        learning_rate=_scalar(params.learning_rate),
        first_round=_scalar(0, np.int32),
        n_rounds=_scalar(0, np.int32),
    )


def _tree_shape(layout: Layout, params: BoostingParams, n_rows: int) -> TreeShape:
    max_leaves = min(2**params.max_depth, padded_size(n_rows // params.min_rows))
    return TreeShape(
        n_bins=int(layout.offsets[-1]),
        set_width=params.max_category_set if layout.is_categorical.any() else 0,
        max_depth=params.max_depth,
        max_splits=max_leaves - 1,
    )
