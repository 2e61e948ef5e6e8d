"""Calls the Prefect server for what only watches a run, so no fault there may end or delay it.

Each call has a thread of its own, which tries a server that is down until the run gives it up.
Behind one that is overdue the rest queue up, with no one waiting for them.
"""

import logging
import time
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass
from threading import Event, Thread

import httpx
from prefect import get_client
from prefect.settings import PREFECT_API_URL

log = logging.getLogger(__name__)

PATIENCE = 10.0  # seconds
LAST_PATIENCE = 60.0  # at the end of a run, for a server that is being restarted
_SECONDS_BETWEEN_TRIES = 2.0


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


def is_behind() -> bool:
    return bool(_queue.overdue and _queue.overdue.is_alive())


def send(what: str, call: Callable[[], object], patience: float | None = None) -> bool:
    """Returns whether the server has taken it. With `patience`, it waits even in the queue."""
    queue, is_taken = _queue, Event()
    ahead = queue.overdue if is_behind() else None

    def work() -> None:
        if ahead:
            ahead.join()
        while not (queue.is_abandoned or is_taken.is_set()):
            try:
                call()
                is_taken.set()
            except httpx.TransportError:
                time.sleep(_SECONDS_BETWEEN_TRIES)
            except Exception as error:
                if not queue.is_abandoned:
                    log.warning("%s did not take %s: %s", server_name(), what, error)
                return

    thread = in_background(work)
    thread.join(patience or (0 if ahead else PATIENCE))
    if thread.is_alive():
        queue.overdue = thread
        if not ahead:
            log.warning("%s is down, or does not answer. The run goes on.", server_name())
    return is_taken.is_set()


def flush(patience: float | None = None) -> bool:
    """Waits for all that was sent, or else gives it up. Returns whether the server is there."""
    global _queue
    is_there = False
    try:
        hello = get_client(sync_client=True).hello
        is_there = send("the run's end", hello, patience or LAST_PATIENCE)
    finally:
        if not is_there:
            _queue.is_abandoned, _queue = True, _Queue()
    return is_there
