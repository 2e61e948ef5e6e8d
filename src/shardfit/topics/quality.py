"""How good topics are: at predicting held-out words, and at grouping words that go together."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from shardfit.threads import runs_of
from shardfit.topics.model import TopicModel

COHERENT_WORDS = 10
_CELLS = 1 << 22  # of a dense table, at a time


def perplexity(model: TopicModel, counts: csr_array) -> float | None:
    """Half of each document's tokens give its topics, and the other half are predicted.

    It is None if that leaves nothing to predict.
    """
    hidden = counts.copy()
    hidden.data = np.random.default_rng(0).binomial(counts.data, 0.5)
    shown, total = counts - hidden, 0.0
    hidden.eliminate_zeros()
    if not hidden.nnz:
        return None
    for run in runs_of(counts.shape[0], _CELLS // model.n_topics):
        shares, cells = model.shares(shown[run]), hidden[run].tocoo()
        for part in runs_of(cells.nnz, _CELLS // model.n_topics):
            chances = np.einsum("ij,ij->i", shares[cells.row[part]], model.chances[cells.col[part]])
            total += cells.data[part] @ np.log(chances)
    return float(np.exp(-total / hidden.sum()))


def coherences(model: TopicModel, counts: csr_array) -> NDArray[np.float64]:
    """For each topic, the mean NPMI of the pairs of its top words, by the documents they share.

    That is 1 if they always come together, 0 if by chance, and -1 if never. A topic with fewer
    than two words has 0.
    """
    n_documents = np.count_nonzero(np.diff(counts.indptr))
    has_word = (counts > 0).astype(np.int64).tocsc()

    def coherence(words: NDArray[np.int64]) -> float:
        if len(words) < 2:
            return 0.0
        together = (has_word[:, words].T @ has_word[:, words]).toarray() / n_documents
        first, second = np.triu_indices(len(words), 1)
        both, apart = together[first, second], together[first, first] * together[second, second]
        with np.errstate(divide="ignore", invalid="ignore"):
            npmi = np.log(apart) / np.log(both) - 1
        return float(np.where(both == 1, 1, npmi).mean())

    return np.array([coherence(words) for words in model.top_words(COHERENT_WORDS)])
