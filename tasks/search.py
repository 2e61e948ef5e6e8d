"""A search in Prefect: its fits are tasks, and its leaderboard is on the run's page."""

from shardfit.job.schema import Job
from shardfit.report.sections.search import leaderboard_rows
from shardfit.steps import search as search_step
from shardfit.steps.prepare import Prepared
from shardfit.steps.search import Searched
from shardfit.tasks.artifacts import show_table
from shardfit.tasks.fits import as_tasks


def search(job: Job, prepared: Prepared) -> Searched:
    result = search_step.run(job, prepared, as_tasks)
    rows = leaderboard_rows(result.summary["leaderboard"], result.summary["metric"])
    show_table(job, "leaderboard", "The search, best first", rows)
    return result
