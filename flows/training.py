"""The main flow: from raw files to a published model."""

from pathlib import Path
from typing import Any

from prefect import flow

from shardfit import tasks
from shardfit.job.loading import load_job
from shardfit.job.schema import Job
from shardfit.steps.publish import record_run


@flow(name="shardfit-train", persist_result=False)
def train(job: Job | Path) -> dict[str, Any]:
    """Trains and publishes a job's model, and returns what `shardfit run --json` prints.

    Args:
        job: The job's keys, or the path of its file.
    """
    job = job.anchored(Path.cwd()) if isinstance(job, Job) else load_job(job)

    prepared = tasks.prepare(job)
    binned = tasks.bin_fields(job, prepared)
    trained = tasks.train(job, binned)
    evaluated = tasks.evaluate(job, prepared, trained)
    exported = tasks.export(job, prepared, trained)
    published = tasks.publish(job, prepared, trained, evaluated, exported)

    return record_run(job, [prepared, binned, trained, evaluated, exported, published])
