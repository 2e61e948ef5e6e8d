"""What training takes: the training documents, as counts of the chosen words."""

from dataclasses import dataclass, field
from typing import Any

from scipy.sparse import csr_array

from shardfit.errors import InputError
from shardfit.store import Draft, Folder
from shardfit.topics.archive import packed, unpacked
from shardfit.topics.vocabulary import Vocabulary

_FILE_NAME = "corpus.npz"
_MOST_TOKENS = 2**31 - 1


@dataclass(frozen=True)
class Corpus:
    counts: csr_array  # (documents, words)
    vocabulary: Vocabulary
    reading: dict[str, Any] = field(default_factory=dict)  # for the model

    def __post_init__(self) -> None:
        if (n_tokens := self.counts.data.sum(dtype=float)) > _MOST_TOKENS:
            raise InputError(
                f"The training documents have {n_tokens:,.0f} tokens, and the limit is "
                f"{_MOST_TOKENS:,}."
            )

    @property
    def n_tokens(self) -> int:
        return int(self.counts.data.sum())

    def save(self, draft: Draft) -> None:
        vocabulary = self.vocabulary.numbers, self.vocabulary.words
        draft.write(_FILE_NAME, packed(self.counts, vocabulary=vocabulary, reading=self.reading))

    @classmethod
    def open(cls, folder: Folder) -> "Corpus":
        counts, facts = unpacked(folder.read(_FILE_NAME))
        return cls(counts, Vocabulary(*facts["vocabulary"]), facts["reading"])
