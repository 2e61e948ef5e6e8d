"""Shows the progress of training: in the log, and as a bar on the run's page."""

import logging
from threading import Thread
from time import monotonic
from typing import Any

from prefect.artifacts import create_progress_artifact, update_progress_artifact

from shardfit.tasks.sending import in_background, is_behind, send

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_UPDATES = 2.0
# Prefect Cloud limits the logs in a minute. The console is given every round.
_FIRST_LINES, _SECONDS_BETWEEN_LINES = 20, 10.0


class RoundReporter:
    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._n_lines, self._logged = 0, 0.0
        self._held_back: str | None = None
        self._artifact: Any = None
        self._update: Thread | None = None
        self._updated = -_SECONDS_BETWEEN_UPDATES

    def report(self, number: int, total: int, metrics: dict[str, float]) -> None:
        now = monotonic()
        text = ", ".join(f"{name} {value:.6g}" for name, value in metrics.items())
        line = f"{self._unit} {number}/{total}: {text}"
        is_due = self._n_lines < _FIRST_LINES or now - self._logged >= _SECONDS_BETWEEN_LINES
        log.info("%s", line, extra={"progress": (number, total, text), "send_to_api": is_due})
        self._held_back = None if is_due else line
        if is_due:
            self._n_lines, self._logged = self._n_lines + 1, now
        is_busy = is_behind() or (self._update and self._update.is_alive())
        if not is_busy and now - self._updated >= _SECONDS_BETWEEN_UPDATES:
            self._update = in_background(lambda: self._show(100 * number / total))
            self._updated = now

    def finish(self) -> None:
        if self._held_back:
            log.info("%s", self._held_back, extra={"on_console": False})
        if self._update:
            self._update.join()
            self._show(100.0)

    def _show(self, percent: float) -> None:
        def show() -> None:
            if self._artifact is None:
                self._artifact = create_progress_artifact(0.0, description="Training")
            update_progress_artifact(self._artifact, percent)

        send("the progress of training", show)
