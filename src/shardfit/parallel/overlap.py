"""Lets reading, working and writing run side by side, with only a few batches in memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from shardfit.parallel.compute import usable_cores
from shardfit.parallel.threads import thread_pool

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 4  # more would only wait for the one that takes their results


def map_ahead(
    task: Callable[[T], R], items: Iterable[T], threads: int | None = None
) -> Iterator[R]:
    """Like `map`, but the next few results are being worked out while one is used."""
    items = iter(items)
    for item in items:  # a caller that only looks at the head starts no work that it will not use
        yield task(item)
        break
    yield from map_in_threads(task, items, min(threads or usable_cores(), _MOST_THREADS))


def map_in_threads(task: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """The results in order. Only enough items are taken ahead to keep the threads busy."""
    waiting: deque[Future[R]] = deque()
    with thread_pool(threads) as pool:
        for item in items:
            waiting.append(pool.submit(task, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


class Background:
    """Runs one task at a time in another thread. A task's error is raised by the next call."""

    def __init__(self) -> None:
        self._pool = thread_pool(1)
        self._running: Future[object] | None = None

    def __enter__(self) -> "Background":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._pool.shutdown()
        if error_type is None:
            self._wait()

    def run(self, task: Callable[[], object]) -> None:
        self._wait()
        self._running = self._pool.submit(task)

    def _wait(self) -> None:
        if self._running:
            self._running.result()
