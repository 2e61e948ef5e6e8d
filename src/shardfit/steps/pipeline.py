"""The one sequence of steps, which the flow and the `run_job` fixture both run."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ParamSpec, TypeVar

from shardfit.errors import InputError, PassingError
from shardfit.job.schema import Job
from shardfit.steps import bin, deliver, evaluate, export, extract, prepare, publish, search, train
from shardfit.steps.bin import Binned
from shardfit.steps.deliver import check_delivery
from shardfit.steps.evaluate import Evaluated
from shardfit.steps.export import Exported
from shardfit.steps.extract import Checked
from shardfit.steps.prepare import Prepared
from shardfit.steps.publish import Published, record_run, restore_own_start
from shardfit.steps.search import Searched, winner_of
from shardfit.steps.train import Trained
from shardfit.storage.cache import StepResult
from shardfit.storage.filesystems import is_remote
from shardfit.storage.leases import leasing
from shardfit.storage.store import Folder, require_writable
from shardfit.tracking.updating import tracked

log = logging.getLogger(__name__)

P = ParamSpec("P")
R = TypeVar("R", bound=StepResult[Any])


@dataclass(frozen=True)
class Pipeline:
    """By default each step is a plain function. The flow gives a Prefect task for each."""

    prepare: Callable[[Job], Prepared] = prepare.run
    bin: Callable[[Job, Prepared], Binned] = bin.run
    train: Callable[[Job, Binned], Trained] = train.run
    evaluate: Callable[[Job, Prepared, Trained], Evaluated] = evaluate.run
    export: Callable[[Job, Prepared, Trained], Exported] = export.run
    publish: Callable[..., Published] = publish.run
    deliver: Callable[[Job, Published], StepResult[Any]] = deliver.run
    search: Callable[[Job, Prepared], Searched] = search.run
    check: Callable[[Job, Prepared], Checked] = extract.run

    def run(self, job: Job, no_publish: bool = False) -> dict[str, Any]:
        """Returns what `shardfit run --json` prints."""
        with job.storage.in_use(), tracked(job), leasing(job.cache_folder):
            check_delivery(job)
            with suppress(OSError, PassingError):  # an outage, which only a step is retried for
                _try_writing(job)
                restore_own_start(job)
            prepared = _timed(self.prepare, job)
            _try_writing(job)
            checks = [_timed(self.check, job, prepared)] if job.checks.is_on else []
            searches = [_timed(self.search, job, prepared)] if job.search.is_on else []
            job = winner_of(job, *searches) if searches else job
            binned = _timed(self.bin, job, prepared)
            trained = _timed(self.train, job, binned)
            evaluated = _timed(self.evaluate, job, prepared, trained)
            exported = _timed(self.export, job, prepared, trained)
            published = _timed(
                self.publish, job, prepared, trained, evaluated, exported, hold=no_publish
            )
            steps: list[StepResult[Any]] = [
                prepared,
                *checks,
                *searches,
                binned,
                trained,
                evaluated,
                exported,
                published,
            ]
            if no_publish or not published.summary["verdict"]["published"]:
                return record_run(job, steps)
            try:
                delivered = [_timed(self.deliver, job, published)] if job.deliver.to else []
                return record_run(job, [*steps, *delivered])
            except Exception as error:
                note = (
                    f"The version {published.summary['version']} is published and live, but the "
                    "run failed after that. Run it again to finish the rest."
                )
                log.error("%s", note)
                error.add_note(note)
                raise


def _timed(step: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """A task has timed itself, without Prefect's work and its earlier tries."""
    started = time.monotonic()
    result = step(*args, **kwargs)
    return replace(result, seconds=result.seconds or round(time.monotonic() - started, 3))


def _try_writing(job: Job) -> None:
    """Now, and not after training. The cache is tried only by a step that has to write to it."""
    folders = [("output", job.folder)]
    if not is_remote(job.output):  # where each folder has rights of its own
        folders += [("output", job.folder / name) for name in ("history", "models", "runs")]
    folders += [("deliver.to", Folder(url)) for url in job.deliver.to]
    for key, folder in folders:
        try:
            require_writable(folder)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
