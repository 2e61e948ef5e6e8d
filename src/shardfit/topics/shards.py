"""The prepared documents: shards, each with words of its own, and an index of them.

A document's set depends on all the files before its own, so it is worked out when it is read.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardfit.hashing import row_uniforms
from shardfit.parallel.spread import spread
from shardfit.storage.store import Draft, Folder, check_format, to_json
from shardfit.topics.archive import packed, unpacked
from shardfit.topics.documents import Documents, stacked

T = TypeVar("T")
Sets = NDArray[np.str_]  # each document's: "train", "valid" or "test"

FORMAT = 1

_INDEX = "documents.json"
_SHARD_CELLS = 1 << 22


class Shard(NamedTuple):
    name: str
    size: int  # with the malformed documents, which are blank
    malformed: list[int]
    words_needed: int | None  # by its numbered words, of data.vocabulary; None for raw text

    @classmethod
    def of(cls, name: str, documents: Documents) -> "Shard":
        needed = max(map(int, documents.words), default=-1) + 1 if documents.is_numbered else None
        return cls(name, len(documents), list(documents.malformed), needed)


def write_shards(draft: Draft, prefix: str, batches: Iterable[Documents]) -> Iterator[Shard]:
    for number, documents in enumerate(_filled(batches)):
        own = {key: getattr(documents, key) for key in ("names", "words", "is_numbered")}
        draft.write(name := f"{prefix}-{number:05}.npz", packed(documents.counts, **own))
        yield Shard.of(name, documents)


def _filled(batches: Iterable[Documents]) -> Iterator[Documents]:
    pending: list[Documents] = []
    for batch in batches:
        pending.append(batch)
        if sum(len(part) + part.counts.nnz for part in pending) >= _SHARD_CELLS:
            yield stacked(pending)
            pending = []
    if pending:
        yield stacked(pending)


@dataclass(frozen=True)
class Prepared:
    folder: Folder
    shards: dict[str, list[Shard]]  # of each input
    seed: int
    valid_share: float
    spellings: list[str] | None  # from data.vocabulary
    reading: dict[str, Any]  # keys of `data:` that scoring inherits

    def count_sets(self) -> dict[str, int]:
        counts = dict.fromkeys(("train", "valid", "test"), 0)
        for _, sets in self._with_sets(self.shards):
            for name in counts:
                counts[name] += int(np.count_nonzero(sets == name))
        return {name: count for name, count in counts.items() if count}

    def map(self, task: Callable[[str, Documents, Sets], T], *inputs: str) -> Iterator[T]:
        """What `task` makes of each shard's name, its sound documents and their sets, in order.

        By default, of every input. On a cluster, its nodes share the work.
        """
        folder = self.folder

        def read(piece: tuple[Shard, Sets]) -> T:
            shard, sets = piece
            counts, own = unpacked(folder.read(shard.name))
            documents = Documents(counts=counts, **own)
            return task(
                shard.name, documents[_sound(shard)] if shard.malformed else documents, sets
            )

        return spread(read, self._with_sets(inputs or self.shards))

    def save(self, draft: Draft) -> None:
        stored = asdict(self)
        del stored["folder"]
        draft.write(_INDEX, to_json({"format": FORMAT, **stored}))

    @classmethod
    def open(cls, folder: Folder) -> "Prepared":
        stored = folder.read_json(_INDEX)
        check_format(stored, FORMAT, folder.path(_INDEX))
        del stored["format"]
        shards = {name: [Shard(*x) for x in own] for name, own in stored.pop("shards").items()}
        return cls(folder, shards, **stored)

    def _with_sets(self, inputs: Iterable[str]) -> Iterator[tuple[Shard, Sets]]:
        for name in inputs:
            share, n_read = self.valid_share if name == "train" else 0, 0
            for shard in self.shards[name]:
                is_held = row_uniforms(self.seed, "validation", n_read + _sound(shard)) < share
                yield shard, np.where(is_held, "valid", name)
                n_read += shard.size


def _sound(shard: Shard) -> NDArray[np.int64]:
    return np.delete(np.arange(shard.size), shard.malformed)
