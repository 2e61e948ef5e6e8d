"""Documents as counts of words, whatever they were read from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from shardfit.parallel.threads import runs_of


@dataclass(frozen=True)
class Documents:
    names: list[str]
    words: list[str]  # one for each column
    counts: csr_array  # (documents, words) int64
    is_numbered: bool  # whether its words are numbers, from 0, in place of text
    malformed: Sequence[int] = ()  # documents that could not be read, and so have no words

    @classmethod
    def of_tokens(cls, names: list[str], documents: Iterable[Sequence[str]]) -> "Documents":
        columns: dict[str, int] = defaultdict(count().__next__)
        tokens: list[int] = []
        ends = [0]
        for document in documents:
            tokens += map(columns.__getitem__, document)
            ends.append(len(tokens))
        cells = np.ones(len(tokens), np.int64), np.array(tokens, np.int64), ends
        counts = csr_array(cells, shape=(len(names), len(columns)))
        counts.sum_duplicates()
        return cls(names, list(columns), counts, is_numbered=False)

    @classmethod
    def of_cells(cls, names: list[str], rows: Any, numbers: Any, times: Any) -> "Documents":
        """From each cell's document, the number of its word, and its count."""
        distinct, columns = np.unique(numbers, return_inverse=True)
        counts = csr_array((times, (rows, columns)), (len(names), len(distinct)), np.int64)
        counts.eliminate_zeros()
        return cls(names, list(map(str, distinct.tolist())), counts, is_numbered=True)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: NDArray[np.int64]) -> "Documents":
        names = [self.names[row] for row in rows.tolist()]
        malformed = np.flatnonzero(np.isin(rows, self.malformed)).tolist()
        return replace(self, names=names, counts=self.counts[rows], malformed=malformed)

    def in_batches(self, size: int) -> Iterator["Documents"]:
        return (self[np.arange(run.start, run.stop)] for run in runs_of(len(self), size))

    def counts_of(self, columns: dict[str, int]) -> csr_array:
        """The counts with each word in its given column, and without the words that have none."""
        places = np.array([columns.get(word, -1) for word in self.words], np.int64)
        moved = places[self.counts.indices]
        ends = np.r_[0, np.cumsum(moved >= 0)][self.counts.indptr]
        cells = self.counts.data[moved >= 0], moved[moved >= 0], ends
        counts = csr_array(cells, shape=(len(self), len(columns)))
        counts.sort_indices()
        return counts


def stacked(parts: Sequence[Documents]) -> Documents:
    """The words come out in order, so nothing depends on where each was first seen."""
    is_numbered = parts[0].is_numbered
    words = in_order({word for part in parts for word in part.words}, is_numbered)
    columns = positions(words)
    counts = vstack([part.counts_of(columns) for part in parts], format="csr")
    names: list[str] = []
    malformed: list[int] = []
    for part in parts:
        malformed += (len(names) + at for at in part.malformed)
        names += part.names
    return Documents(names, words, counts, is_numbered, malformed)


def in_order(words: Iterable[str], is_numbered: bool) -> list[str]:
    return sorted(words, key=int) if is_numbered else sorted(words)


def positions(words: Iterable[str]) -> dict[str, int]:
    return {word: at for at, word in enumerate(words)}


def row_names(n_rows: int) -> list[str]:
    return [str(row) for row in range(n_rows)]
