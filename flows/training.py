"""The main flow: from raw files to a published model."""

from typing import Any

from prefect import flow

from shardfit import tasks
from shardfit.job.loading import as_job
from shardfit.job.schema import Job
from shardfit.steps.publish import record_run


# `as_job` validates, because its messages name the key and suggest the right one.
@flow(name="shardfit-train", persist_result=False, validate_parameters=False)
def train(job: Job | str) -> dict[str, Any]:
    """Trains and publishes a job's model, and returns what `shardfit run --json` prints.

    Args:
        job: The job's keys, or the path of its file.
    """
    job = as_job(job)

    prepared = tasks.prepare(job)
    binned = tasks.bin_fields(job, prepared)
    trained = tasks.train(job, binned)
    evaluated = tasks.evaluate(job, prepared, trained)
    exported = tasks.export(job, prepared, trained)
    published = tasks.publish(job, prepared, trained, evaluated, exported)

    return record_run(job, [prepared, binned, trained, evaluated, exported, published])
