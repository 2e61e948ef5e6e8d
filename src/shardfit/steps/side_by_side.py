"""Runs many small fits at once, as far as the machine or the cluster has room for them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from shardfit.job.schema import Job
from shardfit.parallel import cluster
from shardfit.parallel.compute import usable_cores
from shardfit.parallel.devices import count_workers
from shardfit.parallel.launching import Placement
from shardfit.parallel.memory import machine_memory
from shardfit.parallel.reusing import reusing_children
from shardfit.parallel.threads import thread_pool
from shardfit.steps.running import placement_of
from shardfit.storage.cache import StepResult
from shardfit.storage.filesystems import filesystem

Result = StepResult[Any]

_PROCESS_BYTES, _BYTES_A_STORED_BYTE = 1e9, 6  # that a fit is allowed


class SmallFit(Protocol):
    def run(self, job: Job, table: Result, /) -> Result:
        """Through the cache. `table` is the result of the step that all the fits share."""


# Starts these fits, and gives for each a function that waits for its result.
MapFits = Callable[[Sequence[Job], Result, Sequence[SmallFit]], Sequence[Callable[[], Result]]]
Mapper = Callable[[int], AbstractContextManager[MapFits]]  # given how many may run at once


class Room(NamedTuple):
    at_once: int
    on_gpus: bool  # whether each fit takes a GPU of this machine
    threads: int | None  # for each

    @classmethod
    def of(cls, job: Job, table: Result, n_fits: int, asked: int | None) -> "Room":
        placement = placement_of(job)
        compute, launch = placement.compute, placement.launch
        if launch.cluster:
            return cls(asked or cluster.count_workers(compute, launch), False, compute.threads)
        n_gpus = count_workers(replace(compute, workers=None), on_cpu=0)
        stored = filesystem(table.folder.url).du(table.folder.url)
        by_memory = int(machine_memory() // (_PROCESS_BYTES + _BYTES_A_STORED_BYTE * stored))
        usual = max(min(n_gpus or usable_cores() // (compute.threads or 1), by_memory, n_fits), 1)
        at_once = min(asked, n_gpus or asked) if asked else usual
        return cls(at_once, n_gpus > 0, compute.threads or max(usable_cores() // at_once, 1))


@contextmanager
def side_by_side(room: Room, mapper: Mapper) -> Iterator[MapFits]:
    with reusing_children(room.at_once, room.on_gpus) as close, mapper(room.at_once) as map_fits:
        try:
            yield map_fits
        finally:
            close()  # first, or a run that is cancelled would wait for the fits


@contextmanager
def in_threads(at_once: int) -> Iterator[MapFits]:
    def start(
        jobs: Sequence[Job], table: Result, fits: Sequence[SmallFit]
    ) -> list[Callable[[], Result]]:
        pairs = zip(jobs, fits, strict=True)
        return [threads.submit(fit.run, job, table).result for job, fit in pairs]

    threads = thread_pool(at_once)
    try:
        yield start
    finally:
        threads.shutdown(cancel_futures=True)


def on_one_worker(job: Job, threads: int | None, key: str) -> Placement:
    usual = placement_of(job)
    compute = replace(usual.compute, workers=1, threads=threads)
    return replace(usual, compute=compute, launch=replace(usual.launch, min_workers=None), key=key)
