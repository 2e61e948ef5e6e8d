"""The events that runs emit, for Prefect's automations to alert on."""

from typing import Any

from prefect.events import emit_event

from shardfit.job.schema import Job


def announce(job: Job, event: str, **payload: Any) -> None:
    """Emits `shardfit.<event>`. Prefect adds the run and its deployment as related resources."""
    resource = {
        "prefect.resource.id": f"shardfit.job.{job.name}",
        "prefect.resource.name": job.name,
    }
    emit_event(f"shardfit.{event}", resource, payload=payload)
