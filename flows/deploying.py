"""Makes deployments of job files, for `shardfit serve` and for `prefect deploy`."""

import json
from typing import Any

from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from shardfit.errors import InputError
from shardfit.flows.job_flow import excess_size
from shardfit.flows.monitoring import monitor
from shardfit.flows.scoring import score
from shardfit.flows.training import train
from shardfit.job.loading import load_undated
from shardfit.job.schema import Job


def deployments_of(job: Job) -> list[Any]:
    """One that trains and, if the job has those keys, one for `scoring` and for `monitoring`."""
    flows: list[tuple[Any, str | None]] = [(train, job.schedule.cron)]
    flows += [(score, job.scoring.cron)] * bool(job.scoring.data)
    flows += [(monitor, job.monitoring.cron)] * bool(job.monitoring.labels)
    return [
        flow.to_deployment(
            job.name,
            parameters={"job": _keys_of(job)},
            enforce_parameter_schema=False,  # the run names the key, where the server names none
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
        "keys": _keys_of(job),
        "cron": job.schedule.cron,
        "scoring_cron": job.scoring.cron,
        "monitoring_cron": job.monitoring.cron,
        "timezone": job.schedule.timezone,
    }


def _keys_of(job: Job) -> dict[str, Any]:
    keys = job.model_dump(mode="json")
    if excess := excess_size({"job": keys, "date": "YYYY-MM-DD"}):
        raise InputError(
            f"The job {job.name} is too large for a deployment: its keys take {excess}. "
            "Shorten its lists of columns, or raise PREFECT_SERVER_API_MAX_PARAMETER_SIZE here "
            "and on the server."
        )
    return keys
