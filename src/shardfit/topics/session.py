"""A chain on the devices: starts it, advances it, and reads its counts back."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack
from scipy.special import gammaln

from shardfit.hashing import row_hashes
from shardfit.parallel.workers import Workers, engine_settings, first_copy, padded_size
from shardfit.topics.dealing import Hand, deal
from shardfit.topics.params import TopicParams
from shardfit.topics.records import Counts, Priors, Sampler, Tokens
from shardfit.topics.rotation import Orders, State, run_sweeps

MOST_SWEEPS = 10  # in one call of the program


class Session:
    def __init__(
        self, counts: csr_array, params: TopicParams, seed: int, workers: Workers, sampler: Sampler
    ) -> None:
        self._params, self._seed, self._workers, self._sampler = params, seed, workers, sampler
        self.deal, self._n_words = deal(counts, len(workers)), counts.shape[1]
        lengths, alpha_sum = counts.sum(axis=1), params.topics * params.alpha
        self._n_tokens = int(lengths.sum())
        self._length_terms = float((gammaln(alpha_sum) - gammaln(alpha_sum + lengths)).sum())
        self._capacity = padded_size(max(len(hand.words) for hand in self.deal.hands))
        self.sweeps = 0
        with engine_settings():
            self.tokens = workers.place([self._tokens_of(hand) for hand in self.deal.hands])
            self.state = workers.place(self._first_states())

    def advance(self, n_sweeps: int) -> dict[str, float]:
        """Runs up to `MOST_SWEEPS`. The log-likelihoods are for each token."""
        params, n_workers = self._params, len(self._workers)
        draws = np.arange(self.sweeps * n_workers, (self.sweeps + MOST_SWEEPS) * n_workers)
        keys = row_hashes(self._seed, "sweeps", draws).view(np.int64).reshape(-1, n_workers)
        priors: Any = np.array([params.alpha, params.beta, params.beta * self._n_words], float)
        orders: Any = keys, n_sweeps, Priors(*priors), np.array(params.timer or [1, 1], float)
        with engine_settings():
            program = _program(self._workers, self._sampler)
            self.state, progress = program(self.state, self.tokens, Orders(*orders))
            sampled, words, documents = map(float, first_copy(progress))
        self.sweeps += n_sweeps
        return {
            "sweep": self.sweeps,
            "log_likelihood": (words + documents + self._length_terms) / self._n_tokens,
            "word_log_likelihood": words / self._n_tokens,
            "sampled": sampled / (n_sweeps * self._n_tokens),
        }

    def word_counts(self) -> csr_array:
        """(words, topics)"""
        halves = [self._tables(half) for half in self.state.slices]
        slices = (table for pair in zip(*halves, strict=True) for table in pair)
        sizes = map(len, self.deal.slices)
        cells = vstack([table[:size] for table, size in zip(slices, sizes, strict=True)]).tocoo()
        places = np.concatenate(self.deal.slices)[cells.row], cells.col
        return csr_array((cells.data, places), shape=(self._n_words, self._params.topics))

    def document_counts(self) -> csr_array:
        """(documents, topics)"""
        tables = zip(self._tables(self.state.documents), self.deal.hands, strict=True)
        return vstack([table[: hand.n_documents] for table, hand in tables]).sorted_indices()

    def _tables(self, placed: Counts) -> list[csr_array]:
        """Each worker's."""
        parts = zip(*jax.device_get(placed), strict=True)
        return [self._sampler.unpack(type(placed)(*own), self._params.topics) for own in parts]

    def _tokens_of(self, hand: Hand) -> Tokens:
        block_starts: Any = hand.block_starts
        return Tokens(self._padded(hand.words), self._padded(hand.documents), block_starts)

    def _first_states(self) -> list[State]:
        """Every token starts in a topic drawn evenly."""
        n_topics, hands = self._params.topics, self.deal.hands
        topics, documents = [], []
        words = [csr_array((len(each), n_topics), dtype=np.int32) for each in self.deal.slices]
        for rank, hand in enumerate(hands):
            hashes = row_hashes(self._seed, f"topics {rank}", np.arange(len(hand.words)))
            drawn = (hashes % np.uint64(n_topics)).astype(np.int16)
            topics.append(self._padded(drawn))
            documents.append(_tally(hand.documents, drawn, (hand.n_documents, n_topics)))
            for at, (start, stop) in enumerate(pairwise(hand.block_starts)):
                words[at] += _tally(hand.words[start:stop], drawn[start:stop], words[at].shape)
        slices = self._sampler.pack(words)
        totals = vstack(words).sum(axis=0).astype(np.int32)
        common: Any = totals, np.zeros(len(slices), np.int64), np.inf
        return [
            State(topics[rank], own, (slices[2 * rank], slices[2 * rank + 1]), *common)
            for rank, own in enumerate(self._sampler.pack(documents))
        ]

    def _padded(self, values: NDArray[Any]) -> Any:
        return np.pad(values, (0, self._capacity - len(values)))


def _tally(rows: NDArray[np.int32], topics: NDArray[np.int16], shape: Any) -> csr_array:
    return csr_array((np.ones(len(rows), np.int32), (rows, topics)), shape=shape)


@lru_cache(maxsize=16)
def _program(workers: Workers, sampler: Sampler) -> Callable[[State, Tokens, Orders], Any]:
    return workers.program(partial(run_sweeps, sampler))
