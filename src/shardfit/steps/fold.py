"""fit: one candidate on one fold, with the fold's own rows and bins, each through the cache."""

from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from threading import Lock
from typing import Any

from shardfit.algorithms.summaries import FoldSummary
from shardfit.data.shards import PreparedTable
from shardfit.job.schema import Job
from shardfit.parallel.checkpoints import Checkpoints
from shardfit.parameters import checked
from shardfit.steps import bin as bin_step
from shardfit.steps.code import code_of, code_version
from shardfit.steps.prepare import Prepared
from shardfit.steps.running import model_keys
from shardfit.steps.side_by_side import on_one_worker
from shardfit.storage.cache import Step, StepResult, run_cached
from shardfit.storage.store import Draft
from shardfit.supervised.cross_validating import measure_fold

Measured = StepResult[FoldSummary]

_making: dict[str, Lock] = defaultdict(Lock)  # by key, since many fits want one fold at once


@dataclass(frozen=True)
class FoldFit:
    fold: int
    loss: dict[str, Any]  # a metric to take besides the usual ones
    threads: int | None

    def run(self, job: Job, prepared: Prepared) -> Measured:
        """The job's `model` is the candidate."""
        return run_cached(plan(job, prepared, self), job.cache_folder, None)


def plan(job: Job, prepared: Prepared, fit: FoldFit) -> Step[FoldSummary]:
    chosen, cutting = job.algorithm, _plan_fold(job, prepared, fit.fold)
    params = checked(chosen.params, job.model)

    def measure(draft: Draft) -> FoldSummary:
        fold = _shared(job, cutting)
        binned = _shared(job, bin_step.plan(job, fold))
        placement = on_one_worker(job, fit.threads, step.key)
        folders = fold.folder, binned.folder
        summary = measure_fold(chosen.name, params, *folders, placement, job.seed, fit.loss)
        Checkpoints(placement.checkpoints).clear()
        return summary

    settings = {"seed": job.seed, "model.algorithm": chosen.name, "loss": fit.loss}
    # A key needs no files, so a fit that is cached does not even look for its fold's.
    inputs = {"the binned fold": bin_step.plan(job, replace(prepared, key=cutting.key)).key}
    code = code_of("train", chosen) + code_version((__name__,), ())
    step = Step("fit", measure, code, settings | model_keys(params), inputs)
    return step


def _plan_fold(job: Job, prepared: Prepared, fold: int) -> Step[Any]:
    folds = job.folds(job.search.n_folds)

    def cut(draft: Draft) -> dict[str, Any]:
        return {"rows": folds.write(PreparedTable.open(prepared.folder), fold, draft)}

    settings, inputs = asdict(folds) | {"fold": fold}, {"the prepared table": prepared.key}
    return Step("fold", cut, code_of("prepare", job.algorithm), settings, inputs)


def _shared(job: Job, step: Step[Any]) -> StepResult[Any]:
    with _making[step.key]:
        return run_cached(step, job.cache_folder, None)
