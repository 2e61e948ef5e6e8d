"""Ranks the settings of a search by their losses on its folds."""

import math
from dataclasses import dataclass, field
from statistics import fmean, median, stdev
from typing import Any

from shardfit.algorithms.summaries import FoldSummary, Ranked
from shardfit.errors import InputError, listing
from shardfit.job.schema import Job
from shardfit.job.search_section import Keys

_FEWEST_RIVALS = 4  # whole trials, before any other is stopped


@dataclass(frozen=True)
class Ranking:
    """What every candidate is judged by, whichever loss it trains on."""

    metric: str
    loss: dict[str, Any]  # the settings of one that is not always taken
    suffixes: list[str]  # of its name, for each target
    is_reversed: bool  # so the loss is 1 less the metric

    @classmethod
    def of(cls, job: Job, task: str, targets: list[str]) -> "Ranking":
        known, loss = job.algorithm.metrics[task], _own_loss(job) if task == "regression" else {}
        usual = loss.get("metric", "rmse" if task == "regression" else "logloss")
        if (metric := job.search.metric or usual) not in (*known, usual):
            raise InputError(f"search.metric is {metric}, but {task} has {listing(known)}.")
        suffixes = [f"_{name}" for name in targets] if len(targets) > 1 else [""]
        return cls(metric, loss, suffixes, metric in job.algorithm.higher_is_better)

    @property
    def title(self) -> str:
        return f"1 - {self.metric}" if self.is_reversed else self.metric

    def loss_of(self, fold: FoldSummary) -> float:
        names = [self.metric + suffix for suffix in self.suffixes]
        if not all(name in fold["metrics"] for name in names):
            raise InputError(
                f"A fold's held-out rows are all of one class, so they have no {self.metric}. "
                "Lower search.folds, or choose another search.metric."
            )
        value = fmean(fold["metrics"][name] for name in names)
        return 1 - value if self.is_reversed else value


def _own_loss(job: Job) -> dict[str, Any]:
    keys = job.model.model_dump()
    match keys.get("loss"):
        case "quantile":
            return {"metric": "quantile", "quantile": keys["quantile"]}
        case "huber" if keys["huber_delta"]:
            return {"metric": "huber", "delta": keys["huber_delta"]}
        case "absolute" | "huber":  # whose own delta differs from fold to fold
            return {"metric": "mae"}
        case "poisson":
            return {"metric": "poisson"}
    return {}


@dataclass(eq=False)
class Contender:
    keys: Keys  # that it overrides
    job: Job  # with those as its model
    is_trial: bool
    folds: list[FoldSummary] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    failure: str | None = None
    estimate: float | None = None  # of its loss on all folds, if it was stopped

    @property
    def is_running(self) -> bool:
        return self.failure is None and self.estimate is None

    @property
    def loss(self) -> float:
        if self.failure:
            return math.inf
        return fmean(self.losses) if self.estimate is None else self.estimate

    def stop_if_hopeless(self, rivals: list["Contender"]) -> None:
        """If on each fold so far it is worse than the median of these, which ran on all."""
        if len(rivals) < _FEWEST_RIVALS or not self.is_running:
            return
        middles = [median(x.losses[at] for x in rivals) for at in range(len(self.losses))]
        best = min(rivals, key=lambda x: fmean(x.losses))
        behind = fmean(self.losses) - fmean(best.losses[: len(self.losses)])
        if behind > 0 and all(map(float.__gt__, self.losses, middles)):
            self.estimate = fmean(best.losses) + behind

    def ranked(self) -> Ranked:
        taken = [fold["metrics"] for fold in self.folds]
        names = [name for name in taken[0] if all(name in own for own in taken)]
        return {
            "model": {"algorithm": self.job.model.algorithm} | self.keys,
            "loss": self.loss,
            "spread": stdev(self.losses),
            "folds": self.losses,
            "stopped": self.estimate is not None,
            "metrics": {name: fmean(own[name] for own in taken) for name in names},
            "seconds": round(sum(fold["seconds"] for fold in self.folds), 3),
        }


def in_order(contenders: list[Contender]) -> list[Contender]:
    """The best first, and of equals the earliest. Those that failed are left out."""
    return sorted((x for x in contenders if not x.failure), key=lambda x: x.loss)
