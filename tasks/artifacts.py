"""What a run shows in Prefect: tables and charts on its page, and events to alert on."""

import re
from base64 import b64encode
from itertools import islice
from typing import Any

from prefect.artifacts import create_image_artifact, create_table_artifact
from prefect.events import emit_event

from shardfit.job.schema import Job
from shardfit.report.page import pictures
from shardfit.storage.cache import StepResult
from shardfit.tasks.sending import send

_DIGITS = 6  # as in the log
_MOST_DRIFTS = 100  # in an event, which Prefect refuses past 1.5 MB


def key_of(job: Job, topic: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", f"{job.name}-{topic}".lower()).strip("-")


def show_table(job: Job, topic: str, title: str, rows: list[dict[str, Any]]) -> None:
    """Users' text goes only into cells, which Prefect shows as text; a title is Markdown."""
    key, table = key_of(job, topic), [{name: _rounded(x[name]) for name in x} for x in rows]
    send(f"the artifact {key}", lambda: create_table_artifact(table, key=key, description=title))


def _rounded(cell: Any) -> Any:
    return float(f"{cell:.{_DIGITS}g}") if isinstance(cell, float) else cell


def show_pictures(job: Job, result: StepResult[Any]) -> None:
    """The report's main charts of the step `train` or `evaluate`."""

    def show() -> None:
        for title, svg in pictures(result).items():
            url = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
            create_image_artifact(url, key=key_of(job, f"{title} chart"), description=title)

    send(f"the charts of {result.name}", show)


def announce(job: Job, event: str, **payload: Any) -> None:
    """Emits `shardfit.<event>`. Prefect adds the run and its deployment as related resources."""
    resource = {
        "prefect.resource.id": f"shardfit.job.{job.name}",
        "prefect.resource.name": job.name,
    }
    if drift := payload.get("drift"):  # whose columns come with the largest first
        payload["drift"] = drift | {"fields": dict(islice(drift["fields"].items(), _MOST_DRIFTS))}
    name = f"shardfit.{event}"
    send(f"the event {name}", lambda: emit_event(name, resource, payload=payload))
