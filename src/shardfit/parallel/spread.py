"""Runs a piece of work on a cluster's node, from where it can spread tasks over all the nodes.

Functions travel as Ray sends them, pickled, between processes of one run. Nothing stored is.
"""

import base64
import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from shardfit.errors import PassingError
from shardfit.parallel import cluster
from shardfit.parallel.actor import require_same_software, software
from shardfit.parallel.child import request_for
from shardfit.parallel.compute import Launch
from shardfit.parallel.overlap import map_ahead
from shardfit.parallel.watch import STALL_SECONDS, Emit
from shardfit.storage import access

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class _Terms:
    """What every task of one piece of work is given."""

    deadline: float
    shared_file: str | None
    software: dict[str, str]
    env: dict[str, str]


_terms: _Terms | None = None  # only in the process that `run_on_cluster` starts


def run_on_cluster(work: Callable[[], T], launch: Launch, shared_file: str | None = None) -> T:
    """Returns what `work` does, which must be JSON. Every node must be able to see the file."""
    import cloudpickle

    arguments = {
        "work": base64.b64encode(cloudpickle.dumps(work)).decode(),
        "deadline": launch.deadline or STALL_SECONDS,
        "shared_file": shared_file,
    }
    results: list[T] = []
    cluster.run_alone(request_for(_lead, arguments), results.append, launch)
    return results[0]


def is_on_cluster() -> bool:
    return _terms is not None


def spread(task: Callable[[T], R], pieces: Iterable[T], threads: int | None = 1) -> Iterator[R]:
    """As `map`. Inside `run_on_cluster`, each piece is a task on some node, and may run twice.

    Elsewhere, `threads` share the pieces; None stands for one for each core.
    """
    if not is_on_cluster():
        yield from map(task, pieces) if threads == 1 else map_ahead(task, pieces, threads)
        return
    tasks = Tasks(task)
    for piece in pieces:
        yield from tasks.add(piece)
    yield from tasks.finish()


class Tasks(Generic[T, R]):
    """`spread`, for a caller that has the pieces one by one. Results come in order.

    A single piece is done here, as starting a task would take longer than it saves.
    """

    def __init__(self, task: Callable[[T], R]) -> None:
        assert _terms is not None
        self._terms, self._task = _terms, task
        self._first: list[T] | None = []  # None once there is a second
        self._running: deque[Any] = deque()

    def add(self, piece: T) -> list[R]:
        """Returns the results that it had to wait for, so as not to run too far ahead."""
        if self._first == []:
            self._first = [piece]
            return []
        if self._first:
            self._connect()
            self._submit(self._first.pop())
            self._first = None
        self._submit(piece)
        return [self._oldest()] if len(self._running) > self._most_running else []

    def finish(self) -> Iterator[R]:
        yield from map(self._task, self._first or ())
        while self._running:
            yield self._oldest()

    def _connect(self) -> None:
        import cloudpickle
        import ray

        if not ray.is_initialized():
            ray.init("auto", logging_level=logging.ERROR, log_to_driver=False)
        self._remote, self._sent = ray.remote(_run_task), ray.put(cloudpickle.dumps(self._task))
        self._most_running = 2 * int(ray.cluster_resources().get("CPU", 1))

    def _submit(self, piece: T) -> None:
        import cloudpickle

        self._running.append(self._remote.remote(self._terms, self._sent, cloudpickle.dumps(piece)))

    def _oldest(self) -> R:
        import ray
        from ray.exceptions import GetTimeoutError, RayError, RayTaskError

        try:
            return ray.get(self._running.popleft(), timeout=self._terms.deadline)
        except RayTaskError as error:
            raise error.cause from error
        except GetTimeoutError:
            raise PassingError(
                f"A task on the cluster made no progress for {self._terms.deadline:g} s. "
                "If the work is merely slow, raise compute.deadline."
            ) from None
        except RayError as error:  # Ray has already tried it on other processes
            raise PassingError(f"A task on the cluster was lost: {error}") from None


def _lead(emit: Emit, work: str, deadline: float, shared_file: str | None) -> None:
    import cloudpickle

    global _terms
    if shared_file:
        cluster.require_visible(shared_file)
    _terms = _Terms(deadline, shared_file, software(), access.environment())
    emit(cloudpickle.loads(base64.b64decode(work))())


def _run_task(terms: _Terms, task: bytes, piece: bytes) -> Any:
    import cloudpickle
    import ray

    require_same_software(terms.software, software(), ray.util.get_node_ip_address())
    os.environ.update(terms.env, JAX_PLATFORMS="cpu")  # Ray gives each driver its own processes
    if terms.shared_file:
        cluster.require_visible(terms.shared_file)
    return cloudpickle.loads(task)(cloudpickle.loads(piece))
