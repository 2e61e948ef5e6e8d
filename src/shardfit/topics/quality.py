"""How good topics are: at predicting held-out words, and at grouping words that go together."""

from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from shardfit.parallel.spread import spread
from shardfit.parallel.threads import runs_of
from shardfit.topics.model import TopicModel

COHERENT_WORDS = 10
_CELLS = 1 << 22  # of a dense table, at a time


def perplexity(model: TopicModel, counts: csr_array) -> float | None:
    """Half of each document's tokens give its topics, and the other half are predicted.

    It is None if that leaves nothing to predict.
    """
    hidden = counts.copy()
    hidden.data = np.random.default_rng(0).binomial(counts.data, 0.5)
    shown = counts - hidden
    hidden.eliminate_zeros()
    if not hidden.nnz:
        return None
    runs = runs_of(counts.shape[0], _CELLS // model.n_topics)
    halves = ((shown[run], hidden[run]) for run in runs)
    return float(np.exp(-sum(spread(partial(_log_chance, model), halves)) / hidden.sum()))


def _log_chance(model: TopicModel, halves: tuple[csr_array, csr_array]) -> float:
    shares, cells, total = model.shares(halves[0]), halves[1].tocoo(), 0.0
    for part in runs_of(cells.nnz, _CELLS // model.n_topics):
        chances = np.einsum("ij,ij->i", shares[cells.row[part]], model.chances[cells.col[part]])
        total += cells.data[part] @ np.log(chances)
    return total


class Meetings:
    """For each topic, how many documents have each pair of its top words."""

    def __init__(self, top_words: list[NDArray[np.int64]], counts: csr_array) -> None:
        has_word = (counts > 0).astype(np.int64).tocsc()
        self._n_documents = np.count_nonzero(np.diff(counts.indptr))
        self._tables = [(has_word[:, x].T @ has_word[:, x]).toarray() for x in top_words]

    def count_in(self, other: "Meetings") -> None:
        self._n_documents += other._n_documents
        self._tables = list(map(np.add, self._tables, other._tables))

    def coherences(self) -> NDArray[np.float64]:
        """For each topic, the mean NPMI of those pairs.

        That is 1 if they always come together, 0 if by chance, and -1 if never. A topic with fewer
        than two words has 0.
        """

        def coherence(together: NDArray[np.float64]) -> float:
            if len(together) < 2:
                return 0.0
            first, second = np.triu_indices(len(together), 1)
            both, apart = together[first, second], together[first, first] * together[second, second]
            with np.errstate(divide="ignore", invalid="ignore"):
                npmi = np.log(apart) / np.log(both) - 1
            return float(np.where(both == 1, 1, npmi).mean())

        return np.array([coherence(table / self._n_documents) for table in self._tables])


def coherences(model: TopicModel, counts: csr_array) -> NDArray[np.float64]:
    return Meetings(model.top_words(COHERENT_WORDS), counts).coherences()
