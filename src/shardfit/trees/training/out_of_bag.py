"""Scores a random forest on the rows that each tree left out."""

import logging
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from shardfit.algorithms.problem import Problem
from shardfit.data.settings import Task
from shardfit.evaluation.metrics import Scorecard
from shardfit.parallel import peers
from shardfit.parallel.workers import every_copy
from shardfit.trees.forest import Forest
from shardfit.trees.growing.sharding import row_keys
from shardfit.trees.growing.tree_builder import Recipe
from shardfit.trees.kernels.sampling import row_draws, row_noise
from shardfit.trees.links import predictions, with_odds_scaled
from shardfit.trees.records import SET_SIZE, SET_START
from shardfit.trees.training.averaging import OutOfBag
from shardfit.trees.training.session import Session
from shardfit.trees.training.totals import Floats

log = logging.getLogger(__name__)

_FURTHEST = 50  # times that an odds factor may lie below the share of negatives kept, or above 1
_SCALES = 1.0, 0.99, 0.96, 0.9, 0.8, 0.6, 0.3


def start(session: Session, problem: Problem, grown: Forest, recipe: Recipe, width: int) -> None:
    """From the trees of a checkpoint, if any, which so need hold nothing about rows."""
    train, runs = problem.sets["train"], session.runs["train"]
    sums, counts = np.zeros((len(train), width)), np.zeros(len(train), np.int32)
    if len(grown.spans) and recipe.draw_limits is not None:
        keys: Any = row_keys(problem.seed, train.numbers)
        for number in range(len(grown.spans)):
            noise = row_noise(keys, np.int32(number))  # type: ignore[arg-type]
            is_out = np.asarray(row_draws(noise, recipe.draw_limits) == 0)
            if peers.total(np.count_nonzero(~is_out)):  # or all rows stood in for the sample
                sums[is_out, -len(grown.base) :] += _tree(grown, number).margins(train.bins)[is_out]
                counts += is_out
    dealt = zip(runs.deal(sums), runs.deal(counts), strict=True)
    session.start([OutOfBag(own.T, own_counts) for own, own_counts in dealt])


class Scored(NamedTuple):
    margins: Floats
    target: Floats
    weight: Floats


def scored(problem: Problem, session: Session, centre: float, n_outputs: int) -> Scored | None:
    """The rows that some tree left out. On a cluster, only the first process has them."""
    train, runs = problem.sets["train"], session.runs["train"]
    sums = runs.join([part.T for part in every_copy(session.state.sums)])[:, -n_outputs:]
    counts = runs.join(every_copy(session.state.counts))
    rows = np.flatnonzero(counts)
    n_drawn_by_all = peers.total(len(train) - len(rows))
    parts = peers.collect(
        (centre + sums[rows] / counts[rows, None], train.target[rows], train.weights[rows])
    )
    if not any(len(part[0]) for part in parts):
        return None
    if n_drawn_by_all:
        log.info(
            "Every tree drew %d of the rows, so they have no out-of-bag score.", n_drawn_by_all
        )
    return Scored(*map(np.concatenate, zip(*parts, strict=True)))


class Calibration(NamedTuple):
    """The leaves are multiplied by `scale`, and then the odds of their mean by `odds_factor`."""

    scale: float
    odds_factor: float

    def of(self, shares: Floats) -> Floats:
        return with_odds_scaled(self.scale * shares, self.odds_factor)


def calibration(rows: Scored | None, kept: float) -> Calibration:
    """Of those whose mean score is the rate before down-sampling, the best by Brier score.

    If a forest's shares had no noise, it would only multiply the odds by `kept`, the share of
    negatives that trained. But a few trees often give a share of 1, which no odds factor moves.
    """
    best = Calibration(1.0, kept)
    if rows and (fitted := [x for scale in _SCALES if (x := _with_true_mean(rows, scale, kept))]):
        best = min(fitted, key=lambda own: math.fsum(_errors(rows, own) ** 2 * rows.weight))
    return Calibration(*peers.gather(list(best))[0])


def _with_true_mean(rows: Scored, scale: float, kept: float) -> Calibration | None:
    def excess(log_factor: float) -> float:
        return math.fsum(_errors(rows, Calibration(scale, math.exp(log_factor))) * rows.weight)

    low, high = math.log(kept / _FURTHEST), math.log(_FURTHEST)
    if not excess(low) < 0 < excess(high):
        return None
    return Calibration(scale, float(f"{math.exp(brentq(excess, low, high, xtol=1e-6)):.4g}"))


def _errors(rows: Scored, calibration: Calibration) -> Floats:
    return calibration.of(rows.margins[:, 0]) - rows.target


def metrics(rows: Scored | None, task: Task, calibration: Calibration | None) -> dict[str, float]:
    if not rows:
        return {}
    (margins, target, weight), scorecard = rows, Scorecard(task)
    margins = calibration.of(margins) if calibration else margins
    scorecard.add(predictions(margins, "identity", task), target, weight)
    found = scorecard.result()
    if task == "regression" and np.ptp(target):
        gaps = target - np.average(target, weights=weight)
        found["r2"] = 1 - found["rmse"] ** 2 / float(np.average(np.square(gaps), weights=weight))
    return found


def _tree(forest: Forest, number: int) -> Forest:
    first, size, _ = forest.spans[number]
    own = slice(first, first + size)
    nodes = forest.nodes[own].copy()
    sets = forest.sets[nodes[0, SET_START] :][: nodes[:, SET_SIZE].sum()]
    nodes[:, SET_START] -= nodes[0, SET_START]
    spans = np.array([[0, size, 0]], np.int32)
    return replace(forest, spans=spans, nodes=nodes, sets=sets, values=forest.values[own])
