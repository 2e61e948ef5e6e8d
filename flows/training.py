"""The main flow: from raw files to a published model."""

import datetime
from typing import Any

from prefect import flow, get_run_logger

from shardfit import tasks
from shardfit.flows.dating import scheduled_time
from shardfit.flows.heartbeat import heartbeat
from shardfit.job.loading import as_job
from shardfit.job.schema import Job
from shardfit.steps.deliver import check_delivery
from shardfit.steps.publish import record_run
from shardfit.storage.leases import leasing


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
    job = as_job(job, date or scheduled_time())
    check_delivery(job)

    with heartbeat(), leasing(job.cache_folder):
        prepared = tasks.prepare(job)
        binned = tasks.bin_fields(job, prepared)
        trained = tasks.train(job, binned)
        evaluated = tasks.evaluate(job, prepared, trained)
        exported = tasks.export(job, prepared, trained)
        published = tasks.publish(job, prepared, trained, evaluated, exported)
        steps = [prepared, binned, trained, evaluated, exported, published]
        if job.deliver.to and published.summary["verdict"]["published"]:
            steps.append(tasks.deliver(job, published))
        result = record_run(job, steps)
    get_run_logger().info("The report is %s", result["report"])
    return result
