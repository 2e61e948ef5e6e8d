"""What a run shows in Prefect: tables, and the progress of training."""

import logging
import re
import time
from typing import Any

from prefect.artifacts import (
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.settings import PREFECT_API_URL

from shardfit.cache import content_key
from shardfit.job.schema import Job

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_UPDATES = 2.0


def show_table(job: Job, topic: str, title: str, rows: list[dict[str, Any]]) -> None:
    """Users' text goes only into cells, which Prefect shows as text; a title is Markdown."""
    key = re.sub(r"[^a-z0-9]+", "-", f"{job.name}-{topic}".lower()).strip("-")
    # Storing a table is a large part of an unchanged rerun, so a server is given each only once.
    server, shown = PREFECT_API_URL.value(), job.cache_folder / "shown"
    receipt = content_key([server, rows]).encode()
    if server and shown.has(key) and shown.read(key) == receipt:
        return
    create_table_artifact(rows, key=key, description=title)
    shown.write(key, receipt)


class RoundReporter:
    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._artifact: Any = None
        self._updated = 0.0

    def report(self, number: int, total: int, metrics: dict[str, float]) -> None:
        text = ", ".join(f"{name} {value:.6g}" for name, value in metrics.items())
        progress = number, total, text
        log.info("%s %d/%d: %s", self._unit, *progress, extra={"progress": progress})
        if self._artifact is None:
            self._artifact = create_progress_artifact(0.0, description="Training")
        if time.monotonic() - self._updated > _SECONDS_BETWEEN_UPDATES:
            update_progress_artifact(self._artifact, 100 * number / total)
            self._updated = time.monotonic()

    def finish(self) -> None:
        if self._artifact is not None:
            update_progress_artifact(self._artifact, 100.0)
