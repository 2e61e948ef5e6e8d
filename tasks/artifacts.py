"""What a run shows in Prefect: tables, charts, the progress of training, and events to alert on.

These only watch a run, so none of them can end it.
"""

import logging
import re
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from prefect.artifacts import (
    create_image_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.events import emit_event
from prefect.settings import PREFECT_API_URL

from shardfit.job.schema import Job
from shardfit.report.page import pictures
from shardfit.storage.cache import StepResult, content_key

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_UPDATES = 2.0
_MOST_DRIFTS = 100  # in an event, which Prefect refuses past 1.5 MB


@contextmanager
def _if_possible(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("Prefect could not be given %s, and the run goes on: %s", what, error)


def show_table(job: Job, topic: str, title: str, rows: list[dict[str, Any]]) -> None:
    """Users' text goes only into cells, which Prefect shows as text; a title is Markdown."""
    key = _key(job, topic)
    _once(job, key, rows, lambda: create_table_artifact(rows, key=key, description=title))


def show_pictures(job: Job, result: StepResult[Any]) -> None:
    """The report's main charts of the step `train` or `evaluate`."""

    def show() -> None:
        for title, svg in pictures(result).items():
            url = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
            create_image_artifact(url, key=_key(job, f"{title} chart"), description=title)

    _once(job, _key(job, f"{result.name} charts"), result.key, show)


def _key(job: Job, topic: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", f"{job.name}-{topic}".lower()).strip("-")


def _once(job: Job, key: str, content: Any, show: Callable[[], object]) -> None:
    """Storing artifacts is a large part of an unchanged rerun, so a server is given each once."""
    server, shown = PREFECT_API_URL.value(), job.cache_folder / "shown"
    receipt = content_key([server, content]).encode()
    with _if_possible(f"the artifact {key}"):
        if not (server and shown.has(key) and shown.read(key) == receipt):
            show()
            shown.write(key, receipt)


class RoundReporter:
    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._artifact: Any = None
        self._updated, self._works = 0.0, True

    def report(self, number: int, total: int, metrics: dict[str, float]) -> None:
        text = ", ".join(f"{name} {value:.6g}" for name, value in metrics.items())
        progress = number, total, text
        log.info("%s %d/%d: %s", self._unit, *progress, extra={"progress": progress})
        if time.monotonic() - self._updated > _SECONDS_BETWEEN_UPDATES:
            self._show(100 * number / total)

    def finish(self) -> None:
        if self._artifact is not None:
            self._show(100.0)

    def _show(self, percent: float) -> None:
        """Not after a failure, since each try at a server that is down would hold training up."""
        if not self._works:
            return
        self._works = False
        with _if_possible("the progress of training"):
            if self._artifact is None:
                self._artifact = create_progress_artifact(0.0, description="Training")
            update_progress_artifact(self._artifact, percent)
            self._updated, self._works = time.monotonic(), True


def announce(job: Job, event: str, **payload: Any) -> None:
    """Emits `shardfit.<event>`. Prefect adds the run and its deployment as related resources."""
    resource = {
        "prefect.resource.id": f"shardfit.job.{job.name}",
        "prefect.resource.name": job.name,
    }
    if drift := payload.get("drift"):  # whose columns come with the largest first
        payload["drift"] = drift | {"fields": dict(islice(drift["fields"].items(), _MOST_DRIFTS))}
    with _if_possible(f"the event shardfit.{event}"):
        emit_event(f"shardfit.{event}", resource, payload=payload)
