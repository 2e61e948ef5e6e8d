"""Has the portfolio fitted, weighs its members by their held-out rows, and makes one forest."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from statistics import fmean, stdev

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from shardfit.algorithms.interface import Fit, FitParts, HeldOut, Part
from shardfit.algorithms.summaries import Ranked
from shardfit.data.settings import Task
from shardfit.evaluation.metrics import Scorecard
from shardfit.trees.auto.portfolio import Keys, Portfolio
from shardfit.trees.forecast import TableSize
from shardfit.trees.forest import blended
from shardfit.trees.links import USUAL_LINKS, predictions
from shardfit.trees.params import AutoParams

_PICKS = 5  # more give no lower loss, and a larger model
_UNJUDGED = (
    "There are too few rows, or too few of some class, to hold any out. "
    "So the model is a short fit that nothing has tested."
)


def fit_blend(params: AutoParams, size: TableSize, is_by_time: bool, fit_parts: FitParts) -> Fit:
    portfolio, task = Portfolio.of(params, size), size.fields.target.task
    members, n_held = portfolio.members, 1 if is_by_time else portfolio.n_held
    # Fold by fold, so that fits which run side by side compile different programs.
    parts = [
        {"keys": keys, "fold": fold, "n_folds": portfolio.n_folds, "draw": 100 * at + fold}
        for fold in range(n_held)
        for at, keys in enumerate(members)
    ]
    if portfolio.is_large:
        fit_parts = partial(_one_by_one, fit_parts)
    fits = fit_parts(parts)
    judged = [fit for fit in fits if fit.held_out]
    by_member = [(judged or fits)[at :: len(members)] for at in range(len(members))]
    weights = _weights(by_member, task) if judged else [1 / len(members)] * len(members)

    chosen = [at for at, weight in enumerate(weights) if weight]
    final = {at: by_member[at] for at in chosen}
    if is_by_time and judged:  # as the latest rows matter most, and none of those has trained
        again = [_on_all_rows(members[at], final[at][0], portfolio.n_folds, at) for at in chosen]
        final = {at: [fit] for at, fit in zip(chosen, fit_parts(again), strict=True)}
    forests = [fit.learned for own in final.values() for fit in own]
    shares = [weights[at] / len(own) for at, own in final.items() for _ in own]
    forest = blended(forests, shares, len(size.fields.inputs.n_bins))
    facts = {key: fits[0].facts[key] for key in ("parallel", "loss")}
    if not judged:
        return Fit(forest, facts | {"leaderboard": [], "warnings": [_UNJUDGED]})

    blend = [_mixed(own, weights) for own in zip(*map(_held_out, by_member), strict=True)]
    board = [
        _ranked({"algorithm": "gbt"} | keys, _held_out(own), own, task) | {"weight": weight}
        for keys, own, weight in zip(members, by_member, weights, strict=True)
    ]
    if len(members) > 1:
        board.insert(0, _ranked({"algorithm": "auto", "effort": params.effort}, blend, fits, task))
    facts["leaderboard"] = sorted(board, key=lambda row: row["loss"])
    pooled = _pooled(blend)
    held_out = pooled._replace(scores=predictions(pooled.scores, USUAL_LINKS[task], task))
    return Fit(forest, facts, _history(by_member[int(np.argmax(weights))]), held_out=held_out)


def _one_by_one(fit_parts: FitParts, parts: list[Part]) -> list[Fit]:
    """So that each has all the workers, and all the memory."""
    return [fit for part in parts for fit in fit_parts([part])]


def _weights(by_member: list[list[Fit]], task: Task) -> list[float]:
    """Greedy selection: time after time, adds the member that most improves the mean."""
    if len(by_member) == 1:
        return [1.0]
    pooled = [_pooled(_held_out(fits)) for fits in by_member]
    total, picks = np.zeros_like(pooled[0].scores), Counter[int]()
    for count in range(1, _PICKS + 1):
        losses = [_loss((total + own.scores) / count, own, task) for own in pooled]
        picks[best := int(np.argmin(losses))] += 1
        total += pooled[best].scores
    return [picks[at] / _PICKS for at in range(len(by_member))]


def _loss(margins: NDArray[np.float64], rows: HeldOut, task: Task) -> float:
    """To nine digits, which hides the last bits in which machines' logarithms differ."""
    if task == "regression":
        losses = np.square(margins[:, 0] - rows.target)
    else:
        by_class = np.pad(margins, ((0, 0), (int(task == "binary"), 0)))
        losses = -log_softmax(by_class, axis=1)[np.arange(len(margins)), rows.target.astype(int)]
    return float(f"{(losses * rows.weight).sum():.9g}")


def _on_all_rows(keys: Keys, fit: Fit, n_folds: int, draw: int) -> Part:
    rounds = round(fit.learned.n_rounds * (1 + 1 / n_folds))
    return {"keys": keys | {"rounds": rounds}, "draw": draw}


def _held_out(fits: Sequence[Fit]) -> list[HeldOut]:
    return [fit.held_out for fit in fits if fit.held_out]


def _pooled(folds: list[HeldOut]) -> HeldOut:
    return HeldOut(*map(np.concatenate, zip(*folds, strict=True)))


def _mixed(of_members: Sequence[HeldOut], weights: list[float]) -> HeldOut:
    pairs = zip(weights, of_members, strict=True)
    return of_members[0]._replace(scores=np.sum([x * own.scores for x, own in pairs], axis=0))


def _ranked(model: Keys, folds: list[HeldOut], fits: Sequence[Fit], task: Task) -> Ranked:
    def metrics_of(fold: HeldOut) -> dict[str, float]:
        scorecard = Scorecard(task)
        scorecard.add(predictions(fold.scores, USUAL_LINKS[task], task), fold.target, fold.weight)
        return scorecard.result()

    taken = list(map(metrics_of, folds))
    losses = [own["rmse" if task == "regression" else "logloss"] for own in taken]
    return {
        "model": model,
        "loss": fmean(losses),
        "spread": stdev(losses) if losses[1:] else 0.0,
        "folds": losses,
        "stopped": False,
        "metrics": {name: fmean(own[name] for own in taken) for name in taken[0]},
        "seconds": round(sum(fit.facts["seconds"] for fit in fits), 3),
    }


def _history(fits: list[Fit]) -> list[dict[str, float]]:
    """One member's learning curves, with each fold as a bag."""
    return [
        {"bag": at} | {name.replace("valid", "folds"): value for name, value in entry.items()}
        for at, fit in enumerate(fits, 1)
        for entry in fit.history
    ]
