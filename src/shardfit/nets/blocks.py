"""Deals a stream of rows into equal blocks, in memory or on disk. Each is a fair sample of it."""

import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfit.arrays import aligned_zeros
from shardfit.hashing import row_hashes
from shardfit.parallel.workers import padded_size
from shardfit.streams import Stream

BLOCK_CELLS = 1 << 22


class Block(NamedTuple):
    """Each array starts with the axes (depth, lanes). A batch takes one row from each lane.

    Rows are shuffled within their lanes, so workers can share out the lanes and keep them.
    """

    numbers: NDArray[np.int64]
    inputs: NDArray[np.float32]
    target: NDArray[np.float64]
    weight: NDArray[np.float64]  # 0 for padding


class Blocks:
    def __init__(self, stream: Stream, n_lanes: int, files: ExitStack | None) -> None:
        """With `files`, the rows go into temporary ones, which last until it closes."""
        self._parts: list[Any] = []
        start = 0
        for rows in stream.read():
            parts = Block(rows.numbers, rows.inputs, rows.target, rows.weights)
            if not self._parts:
                self._allot(parts, stream.n_rows, n_lanes, files)
            self._deal(parts, start)
            start += len(rows.numbers)

    def __iter__(self) -> Iterator[Block]:
        for at in range(self._count):
            parts = (part[at, :] for part in self._parts)
            yield Block(*(part.reshape(*self._shape, *part.shape[1:]) for part in parts))

    def _allot(self, like: Block, n_rows: int, n_lanes: int, files: ExitStack | None) -> None:
        most_depth = max(BLOCK_CELLS // (like.inputs.shape[1] + 8) // n_lanes, 1)
        self._count = math.ceil(n_rows / (most_depth * n_lanes))
        depth = math.ceil(padded_size(math.ceil(n_rows / self._count)) / n_lanes)
        self._shape = depth, n_lanes
        for part in like:
            shape = self._count, depth * n_lanes, *part.shape[1:]
            store = _OnDisk(shape, part.dtype, files) if files else aligned_zeros(shape, part.dtype)
            self._parts.append(store)

    def _deal(self, rows: Block, start: int) -> None:
        """As cards are dealt, but each round starts at a random block."""
        rounds, turns = np.divmod(start + np.arange(len(rows.numbers)), self._count)
        openers = (row_hashes(0, "blocks", rounds) % np.uint64(self._count)).astype(np.int64)
        homes = (openers + turns) % self._count
        in_order = np.argsort(homes, kind="stable")
        for hand in np.split(in_order, np.flatnonzero(np.diff(homes[in_order])) + 1):
            home, first = homes[hand[0]], rounds[hand[0]]
            for store, part in zip(self._parts, rows, strict=True):
                store[home, first : first + len(hand)] = np.asarray(part)[hand]


class _OnDisk:
    """An array of zeros in a file. A memory map would count against the process's memory."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, files: ExitStack) -> None:
        self._shape, self._dtype = shape, dtype
        self._row_bytes = math.prod(shape[2:]) * dtype.itemsize
        self._file = files.enter_context(tempfile.TemporaryFile(prefix="shardfit-"))  # noqa: SIM115
        self._file.truncate(self._offset(shape[0], 0))

    def __setitem__(self, where: tuple[int, slice], rows: NDArray[Any]) -> None:
        self._file.seek(self._offset(where[0], where[1].start))
        self._file.write(np.ascontiguousarray(rows).data)
        self._file.flush()

    def __getitem__(self, where: tuple[int, slice]) -> NDArray[Any]:
        """A whole block. Threads may read at once."""
        block = aligned_zeros(self._shape[1:], self._dtype)
        os.preadv(self._file.fileno(), [block.data], self._offset(where[0], 0))
        return block

    def _offset(self, block: int, row: int) -> int:
        return (int(block) * self._shape[1] + int(row)) * self._row_bytes
