"""Deals a stream of rows into equal blocks, in memory or on disk. Each is a fair sample of it.

A row's place depends on its position in the stream alone, whichever process has read it.
"""

import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfit.algorithms.streams import Stream, ValueRows
from shardfit.arrays import aligned_zeros
from shardfit.hashing import row_hashes
from shardfit.parallel import peers
from shardfit.parallel.progress import note_progress
from shardfit.parallel.sharing import delivered
from shardfit.parallel.workers import Workers, padded_size

BLOCK_CELLS = 1 << 22


class Block(NamedTuple):
    """One worker's part. Each array starts with the axes (depth, lanes).

    A batch takes one row from each lane. Rows are shuffled within their lanes, so workers can
    share out the lanes and keep them.
    """

    numbers: NDArray[np.int64]
    inputs: NDArray[np.float32]
    target: NDArray[np.float64]
    weight: NDArray[np.float64]  # 0 for padding


class _Layout(NamedTuple):
    n_blocks: int
    depth: int
    n_lanes: int
    own_lanes: int  # of each worker; the last ones' may be empty


Parcel = Sequence[NDArray[Any]]  # some rows' blocks, their slots there, and a Block's four arrays


class Blocks:
    """Each one comes as the parts of the workers in this process."""

    def __init__(
        self, stream: Stream, n_inputs: int, n_lanes: int, workers: Workers, files: ExitStack | None
    ) -> None:
        """With `files`, the rows go into temporary ones, which last until it closes."""
        most_depth = max(BLOCK_CELLS // (n_inputs + 8) // n_lanes, 1)
        n_blocks = math.ceil(stream.n_rows / (most_depth * n_lanes))
        depth = math.ceil(padded_size(math.ceil(stream.n_rows / n_blocks)) / n_lanes)
        self._layout = _Layout(n_blocks, depth, n_lanes, math.ceil(n_lanes / len(workers)))
        self._shares = [_Share(self._layout, files) for _ in workers.ranks]

        pieces, start = stream.read(), 0
        while start < stream.n_rows:
            rows = next(pieces, None)
            sizes = peers.gather(None if rows is None else len(rows.numbers))
            assert sizes[0] is not None, "the stream is shorter than it said"
            parcels: Sequence[Parcel] = [()] * len(workers)
            if rows is not None:
                own_start = start + sum(filter(None, sizes[: peers.rank()]))
                parcels = self._parcels(rows, own_start, len(workers))
            for share, received in zip(self._shares, delivered([parcels]), strict=True):
                for parcel in filter(len, received):
                    share.add(*parcel)
            start += sum(filter(None, sizes))
            note_progress()

    def __iter__(self) -> Iterator[list[Block]]:
        for at in range(self._layout.n_blocks):
            note_progress()
            yield [share.block(at) for share in self._shares]

    def _parcels(self, rows: ValueRows, start: int, n_workers: int) -> list[Parcel]:
        """As cards are dealt, but each round starts at a random block."""
        n_blocks, _, n_lanes, own_lanes = self._layout
        rounds, turns = np.divmod(start + np.arange(len(rows.numbers)), n_blocks)
        openers = (row_hashes(0, "blocks", rounds) % np.uint64(n_blocks)).astype(np.int64)
        homes = (openers + turns) % n_blocks
        levels, lanes = np.divmod(rounds, n_lanes)
        owners, lanes = np.divmod(lanes, own_lanes)
        parts = homes, levels * own_lanes + lanes, rows.numbers, rows.inputs, rows.target
        in_order = np.argsort(owners * n_blocks + homes, kind="stable")
        hands = np.split(in_order, np.cumsum(np.bincount(owners, minlength=n_workers))[:-1])
        return [[part[hand] for part in (*parts, rows.weights)] for hand in hands]


class _Share:
    """One worker's lanes of every block."""

    def __init__(self, layout: _Layout, files: ExitStack | None) -> None:
        self._layout, self._files = layout, files
        self._stores: list[Any] = []

    def add(self, homes: NDArray[np.int64], slots: NDArray[np.int64], *parts: NDArray[Any]) -> None:
        """The rows come block by block."""
        self._stores = self._stores or list(map(self._allot, parts))
        for first, stop in pairwise([*np.flatnonzero(np.diff(homes, prepend=-1)), len(homes)]):
            for store, part in zip(self._stores, parts, strict=True):
                store[homes[first], slots[first:stop]] = part[first:stop]

    def block(self, at: int) -> Block:
        shape = self._layout.depth, self._layout.own_lanes
        parts = (store[at, :] for store in self._stores)
        return Block(*(part.reshape(*shape, *part.shape[1:]) for part in parts))

    def _allot(self, like: NDArray[Any]) -> Any:
        n_blocks, depth, _, own_lanes = self._layout
        shape = n_blocks, depth * own_lanes, *like.shape[1:]
        if self._files:
            return _OnDisk(shape, like.dtype, self._files)
        return aligned_zeros(shape, like.dtype)


class _OnDisk:
    """An array of zeros in a file. A memory map would count against the process's memory."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, files: ExitStack) -> None:
        self._shape, self._dtype = shape, dtype
        self._row_bytes = math.prod(shape[2:]) * dtype.itemsize
        self._file = files.enter_context(tempfile.TemporaryFile(prefix="shardfit-"))  # noqa: SIM115
        self._file.truncate(self._offset(shape[0], 0))

    def __setitem__(self, where: tuple[int, NDArray[np.int64]], rows: NDArray[Any]) -> None:
        """The slots rise, and any gap between them is an empty lane."""
        block, slots = where
        span = np.zeros((slots[-1] + 1 - slots[0], *self._shape[2:]), self._dtype)
        span[slots - slots[0]] = rows
        self._file.seek(self._offset(block, slots[0]))
        self._file.write(span.data)
        self._file.flush()

    def __getitem__(self, where: tuple[int, slice]) -> NDArray[Any]:
        """A whole block. Threads may read at once."""
        block = aligned_zeros(self._shape[1:], self._dtype)
        os.preadv(self._file.fileno(), [block.data], self._offset(where[0], 0))
        return block

    def _offset(self, block: int, row: int) -> int:
        return (int(block) * self._shape[1] + int(row)) * self._row_bytes
