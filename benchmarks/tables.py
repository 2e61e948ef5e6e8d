"""Synthetic tables with noisy binary labels."""

import numpy as np
from scipy.sparse import csr_matrix


def dense(n_rows: int, n_features: int = 28) -> tuple[np.ndarray, np.ndarray]:
    """Linear terms, curves and interactions in 20 columns; the others are noise."""
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, n_features), dtype=np.float32)
    signal = X[:, :: n_features // 20]  # spread out, so that no worker's share has it all
    margin = signal[:, :14] @ random.normal(scale=0.3, size=14)
    margin += np.sin(2 * signal[:, 14]) + np.abs(signal[:, 17]) - 1
    # Off centre, because greedy trees find a centred product only by luck: with one, each
    # trainer's AUC moves by 0.002 from seed to seed, which would hide any real difference.
    margin += (signal[:, 15] + 0.5) * (signal[:, 16] + 0.5)
    margin += signal[:, 18] * (signal[:, 19] > 0)
    return X, (margin + random.logistic(size=n_rows) > 0).astype(np.int8)


def sparse(
    n_rows: int, n_features: int = 100_000, per_row: int = 50
) -> tuple[csr_matrix, np.ndarray]:
    """Real values. Nine in ten fall evenly on all columns; the rest favour a few, as words do."""
    random = np.random.default_rng(0)
    columns = random.integers(n_features, size=(n_rows, per_row))
    by_rank = random.permutation(n_features)
    ranks = (n_features ** random.random((n_rows, per_row // 10))).astype(int) - 1
    columns[:, : per_row // 10] = by_rank[ranks]
    values = random.lognormal(sigma=0.5, size=columns.size).astype(np.float32)
    starts = np.arange(0, columns.size + 1, per_row)
    X = csr_matrix((values, columns.ravel(), starts), (n_rows, n_features))
    X.sum_duplicates()
    effects = np.zeros(n_features)
    effects[by_rank[:300]] = random.normal(size=300)
    margin = X @ effects
    return X, (margin - np.median(margin) + random.logistic(size=n_rows) > 0).astype(np.int8)
