"""The flow of batch scoring."""

import datetime
from typing import Any

from shardfit import tasks
from shardfit.flows.dating import scheduled_time
from shardfit.flows.job_flow import job_flow
from shardfit.job.loading import as_scoring_job
from shardfit.job.schema import Job


@job_flow("shardfit-score")
def score(job: Job | str, date: datetime.date | None = None) -> dict[str, Any]:
    """Scores a job's `scoring.data` with its published model, and measures the drift.

    Args:
        job: The job's keys, or the path of its file.
        date: What {date} in the job means. By default, the day that the run was scheduled for.

    Returns:
        What `shardfit score --json` prints, and the model's `version`.
    """
    return tasks.score(as_scoring_job(job, date or scheduled_time())).summary
