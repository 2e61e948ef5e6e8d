"""The main flow: from raw files to a published model."""

import datetime
from typing import Any

from prefect import flow, get_run_logger

from shardfit import tasks
from shardfit.flows.dating import scheduled_time
from shardfit.flows.heartbeat import heartbeat
from shardfit.job.loading import as_job
from shardfit.job.schema import Job
from shardfit.steps.pipeline import Pipeline


# `as_job` validates, because its messages name the key and suggest the right one.
@flow(name="shardfit-train", persist_result=False, validate_parameters=False)
def train(job: Job | str, date: datetime.date | None = None) -> dict[str, Any]:
    """Trains a job's model, and publishes it if it passes the job's gate.

    Args:
        job: The job's keys, or the path of its file.
        date: What {date} in the job means. By default, the day that the run was scheduled for.

    Returns:
        What `shardfit run --json` prints.
    """
    pipeline = Pipeline(
        tasks.prepare,
        tasks.bin_fields,
        tasks.train,
        tasks.evaluate,
        tasks.export,
        tasks.publish,
        tasks.deliver,
    )
    job = as_job(job, date or scheduled_time())
    with heartbeat():
        result = pipeline.run(job)
    get_run_logger().info("The report is %s", result["report"])
    return result
