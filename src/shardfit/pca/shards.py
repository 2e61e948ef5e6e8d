"""The prepared rows: shards of bare numbers, and `matrix.json`, which describes them."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse, load_npz, save_npz

from shardfit.data.vectors import select_columns
from shardfit.pca.inputs import Inputs
from shardfit.pca.matrix import Block, Matrix, block_rows, part_of, stacked
from shardfit.storage.store import Draft, Folder, check_format, to_json

FORMAT = 1

_SHARD_ENTRIES = 1 << 21  # of sparse rows


class ShardWriter:
    """Cuts rows into shards of one size, so that they do not depend on how the input was cut."""

    def __init__(self, draft: Draft, set_name: str) -> None:
        self._draft, self._set_name = draft, set_name
        self._pending: list[Block] = []
        self.shards: dict[str, int] = {}  # each one's rows

    def add(self, block: Block) -> None:
        self._pending.append(block)
        n_rows = sum(part.shape[0] for part in self._pending)
        if any(map(issparse, self._pending)):
            is_full = n_rows + sum(part.size for part in self._pending) >= _SHARD_ENTRIES
        else:
            is_full = n_rows >= block_rows(block.shape[1])
        if is_full:
            rest = stacked(self._pending)
            while size := _rows_of_full_shard(rest):
                self._write(rest[:size])
                rest = rest[size:]
            self._pending = [rest] if rest.shape[0] else []

    def close(self) -> None:
        if self._pending:
            self._write(stacked(self._pending))

    def _write(self, block: Block) -> None:
        name = write_block(self._draft, f"{self._set_name}-{len(self.shards):05}", block)
        self.shards[name] = block.shape[0]


def write_block(draft: Draft, stem: str, block: Block) -> str:
    """Returns the file's name."""
    content = io.BytesIO()
    if issparse(block):
        save_npz(content, block, compressed=False)
    else:
        np.save(content, np.ascontiguousarray(block))
    draft.write(name := f"{stem}.{'npz' if issparse(block) else 'npy'}", content.getvalue())
    return name


def read_block(folder: Folder, name: str) -> Block:
    content = io.BytesIO(folder.read(name))
    return load_npz(content) if name.endswith(".npz") else np.load(content)


def _rows_of_full_shard(block: Block) -> int:
    """How many of the first rows fill a shard, or 0 if all do not. A row counts as an entry."""
    if issparse(block):
        size = int(np.searchsorted(block.indptr + np.arange(len(block.indptr)), _SHARD_ENTRIES))
    else:
        size = block_rows(block.shape[1])
    return size if size <= block.shape[0] else 0


@dataclass(frozen=True)
class PreparedMatrix:
    folder: Folder
    inputs: Inputs
    shards: dict[str, dict[str, int]]  # for "train", and perhaps "valid" and "test"
    indices: NDArray[np.int64] | None  # those in the training rows, if they are libsvm

    def matrix(self, set_name: str) -> Matrix:
        shards = self.shards[set_name]

        def read(rows: slice) -> Iterator[Block]:
            start = 0
            for name, n_rows in shards.items():
                own = slice(max(rows.start - start, 0), min(rows.stop - start, n_rows))
                if own.start < own.stop:
                    block = part_of(self.read(name), own)
                    yield block if self.indices is None else select_columns(block, self.indices)
                start += n_rows

        width = self.inputs.width if self.indices is None else len(self.indices)
        return Matrix(sum(shards.values()), width, any(x.endswith(".npz") for x in shards), read)

    def read(self, shard: str) -> Block:
        return read_block(self.folder, shard)

    def save(self, draft: Draft) -> None:
        indices = None if self.indices is None else self.indices.tolist()
        stored = {"inputs": self.inputs.to_json(), "shards": self.shards, "indices": indices}
        draft.write("matrix.json", to_json({"format": FORMAT, **stored}))

    @classmethod
    def open(cls, folder: Folder) -> "PreparedMatrix":
        stored: dict[str, Any] = folder.read_json("matrix.json")
        check_format(stored, FORMAT, folder.path("matrix.json"))
        indices = None if stored["indices"] is None else np.array(stored["indices"], np.int64)
        return cls(folder, Inputs.from_json(stored["inputs"]), stored["shards"], indices)
