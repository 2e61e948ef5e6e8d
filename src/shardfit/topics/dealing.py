"""Deals documents to workers and words to slices, both evenly by tokens."""

import heapq
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array


@dataclass(frozen=True)
class Hand:
    """One worker's tokens, by slice, then word, then document."""

    words: NDArray[np.int32]  # places in `Deal.words`
    documents: NDArray[np.int32]  # from the worker's first
    n_documents: int


@dataclass(frozen=True)
class Deal:
    words: NDArray[np.int64]  # those that occur, slice by slice
    slice_starts: NDArray[np.int64]  # (slices + 1,) in `words`
    hands: list[Hand]


def deal(counts: csr_array, n_workers: int) -> Deal:
    slices = slice_words(counts.sum(axis=0), 2 * n_workers)
    words = np.concatenate(slices)
    hands = [_hand(counts[run].tocsc()[:, words]) for run in _runs(counts.sum(axis=1), n_workers)]
    return Deal(words, np.cumsum([0, *map(len, slices)]), hands)


def slice_words(frequencies: NDArray[np.int64], n_slices: int) -> list[NDArray[np.int64]]:
    """Gives each word, commonest first, to the slice with the fewest tokens so far."""
    slices: list[list[int]] = [[] for _ in range(n_slices)]
    loads = [(0, index) for index in range(n_slices)]
    order = np.argsort(-frequencies, kind="stable")[: np.count_nonzero(frequencies)]
    for word, frequency in zip(order.tolist(), frequencies[order].tolist(), strict=True):
        load, lightest = loads[0]
        slices[lightest].append(word)
        heapq.heapreplace(loads, (load + frequency, lightest))
    return [np.array(words, np.int64) for words in slices]


def _runs(lengths: NDArray[np.int64], n_runs: int) -> list[slice]:
    middles = np.cumsum(lengths) - lengths / 2
    cuts = np.searchsorted(middles, np.arange(1, n_runs) * lengths.sum() / n_runs)
    return [slice(start, stop) for start, stop in pairwise([0, *cuts, len(lengths)])]


def _hand(by_word: Any) -> Hand:
    n_documents, n_words = by_word.shape
    words = np.repeat(np.arange(n_words, dtype=np.int32), by_word.sum(axis=0))
    return Hand(words, np.repeat(by_word.indices.astype(np.int32), by_word.data), n_documents)
