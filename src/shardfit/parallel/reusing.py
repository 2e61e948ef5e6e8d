"""Child processes that stay for one fit after another, and so keep what they have compiled."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from queue import LifoQueue
from threading import Lock
from typing import Any

from shardfit.errors import ShardfitError
from shardfit.parallel.child import Child, request_for
from shardfit.parallel.watch import Emit, Watch

_current: ContextVar["ChildPool | None"] = ContextVar("child pool", default=None)


class ChildPool:
    """With `on_gpus`, each child sees one GPU of its own."""

    def __init__(self, size: int, on_gpus: bool) -> None:
        self._on_gpus, self._is_closed, self._lock = on_gpus, False, Lock()
        self._children: dict[int, Child] = {}
        self._free: LifoQueue[int] = LifoQueue()  # so that few fits start few children
        for place in reversed(range(size)):
            self._free.put(place)
        self._parent = ThreadPoolExecutor(1)  # a child dies with the thread that made it

    def run(
        self,
        function: Callable[..., None],
        arguments: dict[str, Any],
        on_event: Emit,
        env: dict[str, str],
        deadline: float | None = None,
    ) -> None:
        """As `run_in_child`. A child keeps the `env` of its first call."""
        place = self._free.get()
        try:
            child = self._ask(place, request_for(function, arguments) | {"stays": True}, env)
            watch = Watch(["The training process"], on_event, deadline)
            watch.follow(lambda: [(0, message) for message in child.poll()])
        except BaseException:
            if failed := self._children.pop(place, None):
                failed.close()
            self._require_open()
            raise
        finally:
            self._free.put(place)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for child in list(self._children.values()):
            child.close()
        self._parent.shutdown()

    def _ask(self, place: int, request: dict[str, Any], env: dict[str, str]) -> Child:
        with self._lock:
            self._require_open()
            if child := self._children.get(place):
                child.ask(request)
                return child
            env = env | (_only_gpu(place) if self._on_gpus else {})
            self._children[place] = self._parent.submit(Child, request, env).result()
            return self._children[place]

    def _require_open(self) -> None:
        if self._is_closed:  # which is not worth a retry, as a killed child would be
            raise ShardfitError("The search has ended.") from None


def _only_gpu(place: int) -> dict[str, str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return {"CUDA_VISIBLE_DEVICES": visible.split(",")[place] if visible else str(place)}


@contextmanager
def reusing_children(size: int, on_gpus: bool = False) -> Iterator[Callable[[], None]]:
    """Local fits in the block's context share so many children. It gives a way to end them now."""
    token = _current.set(pool := ChildPool(size, on_gpus))
    try:
        yield pool.close
    finally:
        _current.reset(token)
        pool.close()


def current_pool() -> ChildPool | None:
    return _current.get()
