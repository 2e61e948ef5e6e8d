"""Shows a run's log on standard error, with rounds as a progress bar in a terminal."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from shardfit.errors import redacted

_RUN_LOGGERS = "prefect.flow_runs", "prefect.task_runs"


class ConsoleLog(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bar: Progress | None = None

    def emit(self, record: logging.LogRecord) -> None:
        is_ours = getattr(record, "on_console", record.name.startswith("shardfit."))
        # Prefect's account of a failure is a traceback; the command ends with a plain message.
        if not is_ours and (record.name in _RUN_LOGGERS or record.levelno < logging.ERROR):
            return
        progress = getattr(record, "progress", None)
        if progress and self._console.is_terminal:
            self._advance(*progress)
        else:
            self.close()
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            print(prefix + redacted(record.getMessage()), file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _advance(self, number: int, total: int, metrics: str) -> None:
        if self._bar is None:
            columns = BarColumn(20), MofNCompleteColumn(), TimeRemainingColumn()
            text = TextColumn("{task.description}", markup=False)
            self._bar = Progress("train", *columns, text, console=self._console)
            self._bar.add_task("", total=total)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=number, description=metrics)


@contextmanager
def library_log_on_stderr() -> Iterator[None]:
    """For a command that runs steps without Prefect."""
    log, handler = logging.getLogger("shardfit"), ConsoleLog()
    before = log.handlers, log.level, log.propagate
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.handlers, level, log.propagate = before
        log.setLevel(level)


@contextmanager
def run_log_on_stderr() -> Iterator[None]:
    """Also keeps standard output for the result, whatever a library or a child process prints."""
    handler = ConsoleLog()
    logging.root.handlers = [handler]
    # It would print each event that a server which is down has missed. The run says that it is.
    logging.getLogger("prefect._internal.concurrency").addFilter(lambda _: False)
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
        handler.close()
