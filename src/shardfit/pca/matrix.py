"""Rows of numbers that are read a block at a time, so that they need not fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from shardfit.parallel.progress import note_progress
from shardfit.parallel.threads import runs_of

Block = Any  # a NumPy array, or a CSR matrix

_BLOCK_CELLS = 1 << 22
_BLOCK_ROWS = 1024, 8192  # fewer would waste the BLAS; more would round float32 sums further
_SPARSE_ROWS = 1 << 16


@dataclass(frozen=True)
class Matrix:
    n_rows: int
    width: int
    is_sparse: bool  # in any part
    read: Callable[[slice], Iterable[Block]]  # a run of rows, in parts of any size

    @classmethod
    def of(cls, whole: Block) -> "Matrix":
        def read(rows: slice) -> list[Block]:
            return [part_of(whole, rows)]

        return cls(whole.shape[0], whole.shape[1], issparse(whole), read)

    def blocks(self, rows: slice, size: int | None = None) -> Iterator[Block]:
        """By default, a sparse block is longer than one that is to be made dense."""
        for part in self.read(rows):
            note_progress()
            usual = _SPARSE_ROWS if issparse(part) else block_rows(self.width)
            yield from (part_of(part, run) for run in runs_of(part.shape[0], size or usual))


def block_rows(width: int) -> int:
    least, most = _BLOCK_ROWS
    least = min(least, max(8 * _BLOCK_CELLS // width, 1))
    return min(max(_BLOCK_CELLS // width, least), most)


def part_of(block: Block, rows: slice) -> Block:
    """SciPy would copy a matrix even to give all of it."""
    return block if rows.start == 0 and rows.stop >= block.shape[0] else block[rows]


def dense(block: Block) -> Any:
    return block.toarray() if issparse(block) else block


def stacked(blocks: list[Block]) -> Block:
    if any(map(issparse, blocks)):
        return vstack([csr_array(block) for block in blocks], format="csr")
    return np.concatenate(blocks)
