"""Many small fits in Prefect: each is a task, mapped over them all."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from prefect import unmapped
from prefect.task_runners import ThreadPoolTaskRunner
from prefect.utilities.annotations import quote

from shardfit.job.schema import Job
from shardfit.steps.side_by_side import MapFits, Result, SmallFit
from shardfit.tasks.step_task import step_task


@step_task("fit", is_logged=False)
def fit(job: Job, table: Result, fit: SmallFit) -> Result:
    return fit.run(job, table)


@contextmanager
def as_tasks(at_once: int) -> Iterator[MapFits]:
    def start(
        jobs: Sequence[Job], table: Result, fits: Sequence[SmallFit]
    ) -> list[Callable[[], Result]]:
        given = {"job": list(map(quote, jobs)), "table": unmapped(table), "fit": fits}
        futures: Any = runner.map(cast(Any, fit), given)
        return [future.result for future in futures]

    runner: ThreadPoolTaskRunner[Any]
    with ThreadPoolTaskRunner(at_once) as runner:
        yield start
