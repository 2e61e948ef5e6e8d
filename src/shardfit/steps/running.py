"""What the steps share: where they run, here or on the job's cluster, and what they log."""

import logging
from dataclasses import asdict, replace
from typing import Any

from shardfit.job.schema import Job
from shardfit.parallel import cluster
from shardfit.parallel.compute import Compute, Launch
from shardfit.parallel.devices import count_workers, require_device
from shardfit.parallel.launching import MARKER, Placement, shared_scratch
from shardfit.parallel.spread import run_on_cluster
from shardfit.parameters import checked
from shardfit.storage.cache import Step, StepResult, Summary, run_cached
from shardfit.storage.store import Draft

log = logging.getLogger(__name__)


def run_step(job: Job, step: Step[Summary]) -> StepResult[Summary]:
    """Through the cache. On a cluster, the step runs on one of its nodes."""
    launch = checked(Launch, job.compute)

    def run_there(draft: Draft) -> Summary:
        url, run = draft.folder.url, step.run

        def work() -> tuple[Summary, dict[str, str]]:
            there = Draft.at(url)
            return run(there), there.checksums

        with shared_scratch(job.cache_folder) as scratch:
            summary, checksums = run_on_cluster(work, launch, scratch.path(MARKER))
        draft.adopt(checksums)
        return summary

    placed = replace(step, run=run_there) if launch.cluster else step
    return run_cached(placed, job.cache_folder, job.name)


def model_keys(params: Any) -> dict[str, Any]:
    return {f"model.{key}": value for key, value in asdict(params).items()}


def log_notes(result: StepResult[Any]) -> None:
    for note in result.summary.get("notes", ()):
        log.info("%s: %s", result.name, note)
    for warning in result.summary.get("warnings", ()):
        log.warning("%s: %s", result.name, warning)


def placement_of(job: Job) -> Placement:
    """Fails if it is plain that the job cannot train there, even if the cache has the model."""
    placement = Placement(
        checked(Compute, job.compute), checked(Launch, job.compute), job.cache_folder
    )
    if not placement.launch.cluster:
        require_device(placement.compute.device)
    return placement


def with_fixed_workers(placement: Placement, on_cpu: int = 1) -> Placement:
    """For a fit whose result depends on their number, which is then in its cache key."""
    if placement.launch.cluster:
        count = cluster.count_workers(placement.compute, placement.launch)
    else:
        count = count_workers(placement.compute, on_cpu)
    compute, launch = (
        replace(placement.compute, workers=count),
        replace(placement.launch, min_workers=None),
    )
    return replace(placement, compute=compute, launch=launch)
