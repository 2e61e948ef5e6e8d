"""Where a job's steps run: here, or on its cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from shardfit.parallel import cluster
from shardfit.parallel.checkpoints import Checkpoints
from shardfit.parallel.compute import Compute, Launch
from shardfit.parallel.devices import count_workers, require_device
from shardfit.parallel.launching import MARKER, Placement, shared_scratch
from shardfit.parallel.spread import run_on_cluster
from shardfit.parameters import checked
from shardfit.storage.cache import Step, Summary
from shardfit.storage.store import Draft

if TYPE_CHECKING:
    from shardfit.job.schema import Job


def placed(job: "Job", step: Step) -> Step:
    """On a cluster, the step runs on one of its nodes. `train` places its own workers."""
    launch = checked(Launch, job.compute)
    if not launch.cluster or step.name == "train":
        return step
    run_there = step.run

    def run(draft: Draft) -> Summary:
        url = draft.folder.url

        def work() -> tuple[Summary, dict[str, str]]:
            there = Draft.at(url)
            return run_there(there), there.checksums

        with shared_scratch(job.cache_folder) as scratch:
            summary, checksums = run_on_cluster(work, launch, scratch.path(MARKER))
        draft.adopt(checksums)
        return summary

    return replace(step, run=run)


def placement_of(job: "Job") -> Placement:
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


@contextmanager
def resumable(placement: Placement, step: Step) -> Iterator[Placement]:
    """The step's checkpoints last until the block has ended well."""
    placement = replace(placement, key=step.key)
    yield placement
    Checkpoints(placement.checkpoints).clear()
