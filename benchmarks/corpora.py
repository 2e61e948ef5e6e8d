"""A made-up corpus with the shape of real text, and the one formula that judges every sampler."""

import os

import numpy as np
from scipy.sparse import csr_array
from scipy.special import gammaln

WORDS, THEMES, MEAN_LENGTH = 30_000, 300, 200


def made_up(n_tokens: int, seed: int = 0) -> csr_array:
    """(documents, words) counts, of at least so many tokens.

    Words and themes follow Zipf's law, and lengths are log-normal. As in real text, which LDA fits
    only roughly, a third of the tokens are common words, and a word once used tends to come again.
    """
    rng = np.random.default_rng(seed)
    lengths = rng.lognormal(np.log(MEAN_LENGTH) - 0.18, 0.6, n_tokens // 50).astype(int) + 1
    lengths = lengths[: np.searchsorted(np.cumsum(lengths), n_tokens) + 1]
    common, popularity = _zipf(WORDS, offset=50), _zipf(THEMES, offset=30)

    shares = rng.dirichlet(8 * popularity, len(lengths))
    by_theme = np.c_[rng.multinomial(lengths - lengths // 3, shares), lengths // 3]
    documents, words = [], []
    for theme, uses in enumerate(by_theme.T):
        chances = rng.dirichlet(300 * common) if theme < THEMES else common
        documents.append(np.repeat(np.arange(len(lengths)), uses))
        drawn = rng.choice(WORDS, uses.sum(), p=chances)
        repeats = (rng.random(len(drawn)) < 0.15) & (np.diff(documents[-1], prepend=-1) == 0)
        words.append(drawn[np.maximum.accumulate(np.where(repeats, 0, np.arange(len(drawn))))])
    places = np.concatenate(documents), np.concatenate(words)
    counts = csr_array((np.ones(lengths.sum(), np.int32), places), shape=(len(lengths), WORDS))
    return counts[:, np.flatnonzero(counts.sum(axis=0))]


def read(path: str) -> csr_array:
    """(documents, words) counts, from a file in any format that a job takes."""
    from shardfit.data.dialect import Dialect
    from shardfit.data.rejects import Rejects
    from shardfit.topics.documents import stacked
    from shardfit.topics.reading.files import CorpusFiles

    return stacked(list(CorpusFiles([os.path.abspath(path)], Dialect()).read(Rejects(0)))).counts


def log_likelihood(
    by_word: np.ndarray, by_document: np.ndarray, alpha: float, beta: float
) -> float:
    """log p(words, topics) for each token, from (words, topics) and (documents, topics) counts."""

    def part(rows: np.ndarray, prior: float) -> float:
        whole, cells = prior * rows.shape[1], rows[rows > 0]
        normalisers = gammaln(whole) - gammaln(whole + rows.sum(axis=1))
        return normalisers.sum() + (gammaln(prior + cells) - gammaln(prior)).sum()

    return float((part(by_word.T, beta) + part(by_document, alpha)) / by_word.sum())


def _zipf(size: int, offset: int) -> np.ndarray:
    weights = 1 / (np.arange(size) + offset)
    return weights / weights.sum()
