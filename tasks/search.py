"""A search in Prefect: each fit of a candidate on a fold is a task, mapped over them all."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from prefect import unmapped
from prefect.task_runners import ThreadPoolTaskRunner
from prefect.utilities.annotations import quote

from shardfit.job.schema import Job
from shardfit.report.sections.search import leaderboard_rows
from shardfit.steps import fold
from shardfit.steps import search as search_step
from shardfit.steps.fold import FoldFit, Measured
from shardfit.steps.prepare import Prepared
from shardfit.steps.search import MapFits, Searched
from shardfit.tasks.artifacts import show_table
from shardfit.tasks.step_task import step_task


@step_task("fit", is_logged=False)
def fit(job: Job, prepared: Prepared, fit: FoldFit) -> Measured:
    return fold.run(job, prepared, fit)


def search(job: Job, prepared: Prepared) -> Searched:
    result = search_step.run(job, prepared, _as_tasks)
    show_table(job, "leaderboard", "The search, best first", leaderboard_rows(result.summary))
    return result


@contextmanager
def _as_tasks(at_once: int) -> Iterator[MapFits]:
    def start(
        jobs: Sequence[Job], prepared: Prepared, fits: Sequence[FoldFit]
    ) -> list[Callable[[], Measured]]:
        given = {"job": list(map(quote, jobs)), "prepared": unmapped(prepared), "fit": fits}
        futures: Any = runner.map(cast(Any, fit), given)
        return [future.result for future in futures]

    runner: ThreadPoolTaskRunner[Any]
    with ThreadPoolTaskRunner(at_once) as runner:
        yield start
