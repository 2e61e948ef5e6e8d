"""Rows for PCA, and the exact answer."""

import numpy as np
import pyarrow as pa
from scipy.linalg import subspace_angles
from sklearn import decomposition


def make_rows(n_rows=2001, width=12, seed=0):
    random = np.random.default_rng(seed)
    turn = np.linalg.qr(random.normal(size=(width, width)))[0]
    return random.normal(size=(n_rows, width)) * 0.8 ** np.arange(width) @ turn + 3


def assert_matches(model, rows, tolerance=1e-9):
    exact = decomposition.PCA(model.n_components_, svd_solver="full").fit(np.asarray(rows, float))
    for name in ("explained_variance_", "explained_variance_ratio_", "singular_values_"):
        np.testing.assert_allclose(getattr(model, name), getattr(exact, name), rtol=tolerance)
    assert subspace_angles(model.components_.T, exact.components_.T).max() < tolerance
    return exact


def spark_vectors(rows):
    """Every other one is sparse."""
    return pa.array(
        {"type": 0, "size": len(row), "indices": np.flatnonzero(row), "values": row[row != 0]}
        if at % 2
        else {"type": 1, "size": None, "indices": None, "values": row}
        for at, row in enumerate(rows)
    )
