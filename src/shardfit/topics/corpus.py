"""What training takes: the training documents, as counts of the chosen words."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from scipy.sparse import csr_array, vstack

from shardfit.errors import InputError
from shardfit.parallel import peers
from shardfit.parallel.progress import note_progress
from shardfit.storage.store import Draft, Folder, check_format, to_json
from shardfit.topics.archive import packed, unpacked
from shardfit.topics.dealing import documents_between, token_bounds
from shardfit.topics.vocabulary import Vocabulary

FORMAT = 1

_INDEX, _SIZE = "corpus.json", "size.json"
_MOST_TOKENS = 2**31 - 1


class Shard(NamedTuple):
    name: str
    documents: int
    cells: int  # pairs of a document and a word that it has
    tokens: int


class Size(NamedTuple):
    documents: int
    cells: int
    tokens: int
    words: int

    @classmethod
    def open(cls, folder: Folder) -> "Size":
        stored = folder.read_json(_SIZE)
        return cls(*(stored[name] for name in cls._fields))


@dataclass(frozen=True)
class Corpus:
    counts: csr_array  # (documents, words)
    vocabulary: Vocabulary
    reading: dict[str, Any] = field(default_factory=dict)  # for the model

    def __post_init__(self) -> None:
        _require_few_enough(self.counts.data.sum(dtype=float))

    @property
    def n_tokens(self) -> int:
        return int(self.counts.data.sum())

    @property
    def size(self) -> Size:
        return Size(self.counts.shape[0], self.counts.nnz, self.n_tokens, len(self.vocabulary))

    def save(self, draft: Draft) -> None:
        shard = write_shard(draft, "corpus.npz", self.counts)
        write_index(draft, [shard], self.vocabulary, self.reading)

    @classmethod
    def open(cls, folder: Folder) -> "Corpus":
        """On a cluster, each process reads its own documents, from the shards that hold them."""
        index = folder.read_json(_INDEX)
        check_format(index, FORMAT, folder.path(_INDEX))
        shards = [Shard(*shard) for shard in index["shards"]]
        bounds = token_bounds(sum(shard.tokens for shard in shards), peers.count())
        low, high = bounds[peers.rank()], bounds[peers.rank() + 1]
        parts, first = [], 0
        for shard in shards:
            if low <= first + shard.tokens and first < high:
                counts = unpacked(folder.read(shard.name))[0]
                parts.append(counts[documents_between(counts.sum(axis=1), low, high, first)])
                note_progress()
            first += shard.tokens
        return cls(vstack(parts, format="csr"), Vocabulary(*index["vocabulary"]), index["reading"])


def write_shard(draft: Draft, name: str, counts: csr_array) -> Shard:
    draft.write(name, packed(counts))
    return Shard(name, counts.shape[0], counts.nnz, int(counts.data.sum(dtype=float)))


def write_index(
    draft: Draft, shards: list[Shard], vocabulary: Vocabulary, reading: dict[str, Any]
) -> Size:
    _, documents, cells, tokens = zip(*shards, strict=True)
    size = Size(sum(documents), sum(cells), sum(tokens), len(vocabulary))
    _require_few_enough(size.tokens)
    index = {"shards": shards, "vocabulary": (vocabulary.numbers, vocabulary.words)}
    draft.write(_INDEX, to_json({"format": FORMAT, **index, "reading": reading}))
    draft.write(_SIZE, to_json({"format": FORMAT, **size._asdict()}))
    return size


def _require_few_enough(n_tokens: float) -> None:
    if n_tokens > _MOST_TOKENS:
        raise InputError(
            f"The training documents have {n_tokens:,.0f} tokens, and the limit is "
            f"{_MOST_TOKENS:,}."
        )
