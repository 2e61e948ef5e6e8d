"""Reads ahead in a remote file, at each of the places where it is being read.

fsspec keeps one large block. That is far too much for a look at a file's head, and Parquet's
reader, which goes from column to column, would fetch a new one at every turn.
"""

from collections.abc import Callable
from typing import NamedTuple

from fsspec.caching import BaseCache, register_cache

_LEAST_AHEAD, _MOST_AHEAD, _MOST_HELD = 1 << 17, 1 << 25, 1 << 28


class _Run(NamedTuple):
    """Reads that follow on from each other."""

    block: bytes = b""
    used: int = 0  # of the block
    length: int = 0


class ReadAhead(BaseCache):
    name = "shardfit"

    def __init__(self, blocksize: int, fetcher: Callable[[int, int], bytes], size: int) -> None:
        super().__init__(blocksize, fetcher, size)
        self._runs: dict[int, _Run] = {}  # by where they have got to, the stalest first
        self._held = 0

    def _fetch(self, start: int | None, stop: int | None) -> bytes:
        start, stop = start or 0, self.size if stop is None else min(stop, self.size)
        if start >= stop:
            return b""
        block, used, length = self._take(start)
        if (have := start + len(block) - used) < stop:
            ahead = min(max(length // 2, _LEAST_AHEAD), _MOST_AHEAD)
            block, used = block[used:] + self.fetcher(have, min(stop + ahead, self.size)), 0
        content = block[used : used + stop - start]
        self._take(stop)
        self._runs[stop] = _Run(block, used + len(content), length + len(content))
        self._held += len(block)
        while self._held > _MOST_HELD:
            self._take(next(iter(self._runs)))
        return content

    def _take(self, place: int) -> _Run:
        run = self._runs.pop(place, _Run())
        self._held -= len(run.block)
        return run


register_cache(ReadAhead, clobber=True)
