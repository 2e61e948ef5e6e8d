"""The words that a model knows, and how they are chosen."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from shardfit.algorithms.summaries import counted
from shardfit.errors import InputError
from shardfit.topics.documents import Documents, in_order, positions
from shardfit.topics.params import VocabularyParams

# What is left of "didn't" or "we'll", once it is cut at the apostrophe.
_CONTRACTED = "aren couldn didn doesn don hadn hasn haven isn ll shouldn ve wasn weren wouldn"


@dataclass(frozen=True)
class Vocabulary:
    """Raw text is matched by `words`, and numbered documents and matrices by `numbers`."""

    numbers: list[int]
    words: list[str] | None  # None if the data only had numbers

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def labels(self) -> list[str]:
        return self.words or list(map(str, self.numbers))

    def counts_in(self, documents: Documents) -> csr_array:
        """(documents, its own words)"""
        if documents.is_numbered:
            return documents.counts_of(self._by_number)
        if self.words is None:
            raise InputError(
                "This model knows its words only by number, so it cannot take raw text. "
                "Give it numbered documents, or train it with data.vocabulary."
            )
        return documents.counts_of(self._by_word)

    @cached_property
    def _by_number(self) -> dict[str, int]:
        return positions(map(str, self.numbers))

    @cached_property
    def _by_word(self) -> dict[str, int]:
        # Of two that are spelt alike, the second keeps its column under a key that is no word.
        columns: dict[str, int] = {}
        for at, word in enumerate(map(_normalised, self.labels)):
            columns[f" {at}" if word in columns else word] = at
        return columns


class WordTally(NamedTuple):
    """How some documents use their words."""

    words: list[str]  # in order
    frequencies: NDArray[np.int64]
    spreads: NDArray[np.int64]  # the documents that have each
    n_filled: int  # documents that have any
    is_numbered: bool

    @classmethod
    def of(cls, documents: Documents) -> "WordTally":
        counts, words = documents.counts, documents.words
        spreads = np.bincount(counts.indices, minlength=len(words))
        n_filled = int(np.count_nonzero(np.diff(counts.indptr)))
        return cls(words, counts.sum(axis=0), spreads, n_filled, documents.is_numbered)

    @classmethod
    def of_parts(cls, parts: Iterable["WordTally"]) -> "WordTally":
        frequencies, spreads, n_filled = Counter[str](), Counter[str](), 0
        for part in parts:
            frequencies.update(dict(zip(part.words, part.frequencies.tolist(), strict=True)))
            spreads.update(dict(zip(part.words, part.spreads.tolist(), strict=True)))
            n_filled += part.n_filled
        words = in_order(frequencies, part.is_numbered)
        by_word = np.array([[own[x] for x in words] for own in (frequencies, spreads)], np.int64)
        return cls(words, by_word[0], by_word[1], n_filled, part.is_numbered)


def choose_vocabulary(
    training: WordTally, params: VocabularyParams, spellings: Sequence[str] | None = None
) -> tuple[Vocabulary, dict[str, int]]:
    """Also counts the words left out, by reason. `spellings` has a word for each number."""
    words = [spellings[int(number)] for number in training.words] if spellings else training.words
    frequencies, spreads, n_filled = training.frequencies, training.spreads, training.n_filled
    if not n_filled:
        raise InputError("The training documents have no words.")

    is_stopped = np.zeros(len(words), bool)
    if stop_words := _stop_words(params, is_text=not training.is_numbered):
        is_stopped[:] = [_normalised(word) in stop_words for word in words]
    rules = {
        "stop words": is_stopped,
        "below min_documents": spreads < params.min_documents,
        "above max_share": spreads / n_filled > params.max_share,
    }
    is_kept, left_out = frequencies > 0, {}
    for reason, is_out in rules.items():
        left_out[reason] = int(np.count_nonzero(is_kept & is_out))
        is_kept &= ~is_out
    ranked = np.argsort(-frequencies * is_kept, kind="stable")[: np.count_nonzero(is_kept)]
    kept = np.sort(ranked[: params.max_words]).tolist()
    left_out["past max_words"] = len(ranked) - len(kept)
    left_out = {reason: n for reason, n in left_out.items() if n}
    if not kept:
        raise InputError(f"Every word is left out: {describe_reasons(left_out)}.")

    chosen = [words[at] for at in kept]
    if not training.is_numbered:
        return Vocabulary(list(range(len(kept))), chosen), left_out
    numbers = [int(training.words[at]) for at in kept]
    return Vocabulary(numbers, chosen if spellings else None), left_out


def describe_reasons(left_out: dict[str, int]) -> str:
    return ", ".join(
        counted(n, "stop word") if reason == "stop words" else f"{n:,} {reason}"
        for reason, n in left_out.items()
    )


def _stop_words(params: VocabularyParams, is_text: bool) -> set[str]:
    words = set(map(_normalised, params.stop_words or ()))
    if is_text and params.stop_list == "english":
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS  # slow to import

        words |= {*ENGLISH_STOP_WORDS, *_CONTRACTED.split()}
    return words


def _normalised(word: str) -> str:
    from shardfit.topics.tokenising import normalised  # counts alone need no `regex`

    return normalised(word)
