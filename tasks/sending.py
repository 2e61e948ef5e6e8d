"""Calls the Prefect server for what only watches a run, so no fault there may end or delay it.

Prefect's client tries a server that is down for a minute. So each call has a thread of its own,
and behind one that is overdue the rest queue up, with no one waiting for them.
"""

import logging
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass
from threading import Event, Thread

from prefect import get_client
from prefect.settings import PREFECT_API_URL

log = logging.getLogger(__name__)

PATIENCE = 10.0  # seconds
LAST_PATIENCE = 60.0  # at the end of a run, for a server that is being restarted


@dataclass
class _Queue:
    overdue: Thread | None = None  # the last call that no one waits for
    is_abandoned: bool = False


_queue = _Queue()


def server_name() -> str:
    url = PREFECT_API_URL.value()
    return f"The Prefect server at {url}" if url else "The temporary Prefect server"


def in_background(call: Callable[[], object]) -> Thread:
    thread = Thread(target=copy_context().run, args=[call], daemon=True)
    thread.start()
    return thread


def send(what: str, call: Callable[[], object], patience: float | None = None) -> bool:
    """Returns whether the server has taken it. With `patience`, it waits even in the queue."""
    queue, is_taken = _queue, Event()
    ahead = queue.overdue if queue.overdue and queue.overdue.is_alive() else None

    def work() -> None:
        if ahead:
            ahead.join()
        try:
            if not queue.is_abandoned:
                call()
                is_taken.set()
        except Exception as error:
            if not queue.is_abandoned:
                log.warning("%s did not take %s. The run goes on: %s", server_name(), what, error)

    thread = in_background(work)
    thread.join(patience or (0 if ahead else PATIENCE))
    if thread.is_alive():
        queue.overdue = thread
        if not ahead:
            log.warning("%s is down, or does not answer. The run goes on.", server_name())
    return is_taken.is_set()


def flush() -> bool:
    """Waits for all that was sent, or else gives it up. Returns whether the server is there."""
    global _queue
    if send("the run's end", lambda: get_client(sync_client=True).hello(), LAST_PATIENCE):
        return True
    _queue.is_abandoned, _queue = True, _Queue()
    return False
