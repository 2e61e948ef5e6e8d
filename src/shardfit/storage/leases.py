"""Tells `shardfit clean` which cache keys are in use, and when each last was.

A run keeps one small file, which lists its keys. It renews the file while it lives, and marks
it as ended when it ends. The file of a run that was killed simply grows stale.
"""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context

from shardfit.storage.filesystems import filesystem
from shardfit.storage.store import Folder, to_json

FOLDER = "leases"
FORMAT = 1
RENEWED_EVERY = 60.0  # seconds
STALE_AFTER = 900.0  # long enough for an outage, and for clocks that differ


class Lease:
    def __init__(self, cache: Folder) -> None:
        self.cache = cache
        self._name = f"{secrets.token_hex(8)}.json"
        self._keys: list[str] = []
        self._ended = threading.Event()
        self._writing = threading.Lock()
        threading.Thread(target=copy_context().run, args=[self._keep_renewing], daemon=True).start()

    def take(self, key: str) -> None:
        """Before looking for the key's result, so that it cannot vanish once it is found."""
        self._keys.append(key)
        self._write()

    def give_back(self, key: str) -> None:
        """Of a step that failed. A run that got nowhere then leaves nothing."""
        with self._writing, suppress(OSError):
            self._keys.remove(key)
            if not self._keys:
                filesystem(self.cache.url).rm_file((self.cache / FOLDER).path(self._name))

    def end(self) -> None:
        self._ended.set()
        self._write()

    def _keep_renewing(self) -> None:
        while not self._ended.wait(RENEWED_EVERY):
            self._write()

    def _write(self) -> None:
        # A cache that is full or read-only can still serve results.
        with self._writing, suppress(OSError):
            if self._keys:
                lease = {"format": FORMAT, "keys": self._keys, "ended": self._ended.is_set()}
                (self.cache / FOLDER).write(self._name, to_json(lease))


_current: ContextVar[Lease | None] = ContextVar("lease", default=None)


@contextmanager
def leasing(cache: Folder) -> Iterator[Lease]:
    """What steps use of this cache inside the block is safe from cleaning until the block ends."""
    if (outer := _current.get()) and outer.cache == cache:
        yield outer
        return
    lease = Lease(cache)
    token = _current.set(lease)
    try:
        yield lease
    finally:
        _current.reset(token)
        lease.end()
