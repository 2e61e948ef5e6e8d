"""The flow that judges a model on late labels."""

import datetime
from typing import Any

from shardfit.errors import redacted
from shardfit.flows.dating import scheduled_time
from shardfit.flows.job_flow import job_flow
from shardfit.job.loading import as_monitoring_job
from shardfit.job.schema import Job
from shardfit.tasks import monitoring
from shardfit.tasks.artifacts import announce


@job_flow("shardfit-monitor")
def monitor(job: Job | str, date: datetime.date | None = None) -> dict[str, Any]:
    """Judges a job's published model on `monitoring.labels`, and tells of a limit that is passed.

    Args:
        job: The job's keys, or the path of its file.
        date: What {date} in the job means. By default, the day that the run was scheduled for.

    Returns:
        What `shardfit evaluate --json` prints, and `version`, `checks`, `outcome` and `report`.
    """
    job = as_monitoring_job(job, date or scheduled_time())
    try:
        return monitoring.monitor(job).summary
    except Exception as error:
        if job.monitoring.at_least or job.monitoring.at_most:
            announce(job, "metrics.unchecked", checks=[], reason=redacted(str(error)))
        raise
