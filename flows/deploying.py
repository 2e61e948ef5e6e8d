"""Makes deployments of job files, for `shardfit serve` and for `prefect deploy`."""

import json
from typing import Any

from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from shardfit.flows.scoring import score
from shardfit.flows.training import train
from shardfit.job.loading import load_undated
from shardfit.job.schema import Job


def deployments_of(job: Job) -> list[Any]:
    """One that trains and, if the job has `scoring`, one that scores."""
    flows = [(train, job.schedule.cron), *[(score, job.scoring.cron)] * bool(job.scoring.data)]
    return [
        flow.to_deployment(
            job.name,
            parameters={"job": job.model_dump(mode="json")},
            schedules=[Cron(cron, timezone=job.schedule.timezone, slug="job")] if cron else [],
            concurrency_limit=1,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for flow, cron in flows
    ]


def read_job(file: str, set: dict[str, Any] | None = None) -> dict[str, Any]:
    """A build step for `prefect.yaml`, which then need not repeat what the job says.

    With its keys as the parameter, the run form has a field for each, and a worker needs no file.
    `set` overrides keys, by their dotted names.
    """
    given = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in (set or {}).items()]
    job = load_undated(file, given)
    return {
        "keys": job.model_dump(mode="json"),
        "cron": job.schedule.cron,
        "scoring_cron": job.scoring.cron,
        "timezone": job.schedule.timezone,
    }
