"""`shardfit.PCA`, against scikit-learn's full SVD in float64."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pca_cases import assert_matches, make_rows, spark_vectors
from scipy import sparse
from scipy.linalg import subspace_angles
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from shardfit import PCA, InputError

X = make_rows()


@pytest.mark.parametrize("kernels", ["auto", "plain"])
@pytest.mark.parametrize("workers", [1, 2, 3, 4])
def test_any_worker_count_gives_the_exact_answer(workers, kernels):
    model = PCA(components=5, workers=workers, kernels=kernels).fit(X)
    assert model.parallel_["workers"] == workers
    exact = assert_matches(model, X)
    np.testing.assert_allclose(model.transform(X), exact.transform(X), atol=1e-9)  # signs too
    assert model.noise_variance_ == pytest.approx(exact.noise_variance_)

    line = np.array([[1, 1], [2, 2], [3, 3]])  # fewer rows than workers, and a tie for the sign
    projected = PCA(components=1, workers=workers, kernels=kernels).fit_transform(line)
    np.testing.assert_allclose(projected[:, 0], [-(2**0.5), 0, 2**0.5], atol=1e-12)


@pytest.mark.parametrize("way", ["float64", "float32 sums", "plain", "randomised"])
def test_means_a_million_times_the_spread(way):
    rows = make_rows(20_000) + 1e6
    rows[:, 0] += np.linspace(0, 5, len(rows))  # so no block's mean is that of the whole
    rows = rows.astype(np.float64 if way == "float64" else np.float32)
    keys = {"plain": {"kernels": "plain"}, "randomised": {"solver": "randomised"}}.get(way, {})
    with patch("shardfit.pca.passes._EXACT_PRODUCTS", 0):  # as for a large table
        model = PCA(components=4, workers=2, **keys).fit(rows)
    exact = assert_matches(model, rows, 1e-5)
    np.testing.assert_allclose(
        model.transform(rows), exact.transform(rows.astype(float)), atol=1e-4
    )


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_float32_whose_squares_do_not_fit_in_float32(size):
    rows = (X * size).astype(np.float32)
    with patch("shardfit.pca.passes._EXACT_PRODUCTS", 0):
        assert_matches(PCA(components=4).fit(rows), rows)


@given(st.integers(0, 999), st.integers(2, 40), st.integers(1, 8), st.booleans(), st.booleans())
def test_all_components_give_the_rows_back(seed, n_rows, width, scale, whiten):
    rows = make_rows(n_rows, width, seed)
    rows[:, seed % 9 : seed % 9 + 1] = 7.0
    with patch("warnings.warn"):
        model = PCA(scale=scale, whiten=whiten, uncentred=seed % 2 == 1).fit(rows)
    np.testing.assert_allclose(model.inverse_transform(model.transform(rows)), rows, atol=1e-7)


def test_scaling_whitening_shares_and_sparks_transform():
    scaled = StandardScaler().fit_transform(X) * np.sqrt(1 - 1 / len(X))  # to the divisor n - 1
    assert_matches(PCA(components=4, scale=True).fit(X), scaled)
    white = PCA(components=4, whiten=True).fit_transform(X)
    np.testing.assert_allclose(np.cov(white.T), np.eye(4), atol=1e-9)
    for solver in ("covariance", "randomised"):
        count = PCA(components=0.9, solver=solver).fit(X).n_components_
        assert count == decomposition.PCA(0.9).fit(X).n_components_
    spark = PCA(components=3, uncentred=True).fit(X)
    np.testing.assert_allclose(spark.transform(X), X @ assert_matches(spark, X).components_.T)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_wide_rows_take_the_randomised_solver(is_sparse):
    rows = sparse.random_array((150, 3000), density=0.02, rng=0, format="csr")
    model = PCA(components=5, workers=2).fit(rows if is_sparse else rows.toarray())
    assert model.solver_ == "randomised"
    exact = assert_matches(model, rows.toarray(), 1e-4)
    np.testing.assert_allclose(model.transform(rows), exact.transform(rows.toarray()), atol=1e-3)
    with pytest.warns(ConvergenceWarning, match="not settled after 2 passes"):
        PCA(components=5, passes=2).fit(rows)


@pytest.mark.parametrize("kind", ["list", "large", "fixed", "spark", "pandas"])
def test_a_column_of_arrays(kind):
    rows = np.where(X[:200] > 3, X[:200], 0)
    types = {"large": pa.large_list(pa.float64()), "fixed": pa.list_(pa.float64(), 12)}
    column = spark_vectors(rows) if kind == "spark" else pa.array(list(rows), types.get(kind))
    table = pa.table({"name": ["a"] * 200, "v": column}).slice(3)
    table = table.to_pandas() if kind == "pandas" else table
    model = PCA(components=3, input_columns=["v"]).fit(table)
    exact = assert_matches(model, rows[3:])
    np.testing.assert_allclose(model.transform(table), exact.transform(rows[3:]), atol=1e-9)


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        (pa.table({"v": [[1, 2], [1], [3, 4]]}), {}, "row 2.*'v'.*length is 1, not 2"),
        (pa.table({"v": [[1, 2], [3, 4], None]}), {}, "row 3.*'v'.*null"),
        (pa.table({"v": [[1, 2], [3, None]]}), {}, "row 2.*index 1 is missing"),
        (pd.DataFrame({"age": [1, 2]}), {"input_columns": ["aeg"]}, "Did you mean 'age'"),
        (X, {"components": 13}, "more than the 12 input"),
        (X, {"components": 2.0}, "whole number"),
        (X[:1], {}, "two training rows"),
    ],
)
def test_bad_input_is_explained(rows, keys, message):
    with pytest.raises(InputError, match=message):
        PCA(**keys).fit(rows)


def test_scikit_learns_checks():
    check_estimator(PCA(), on_skip=None)


def test_mnist_at_any_worker_count(public_data):
    rows = pd.read_csv(public_data / "mnist/mnist_5k.csv.gz", header=None).to_numpy()[:, :-1]
    exact = decomposition.PCA(50, svd_solver="full").fit(rows.astype(float))
    for workers in (1, 2, 3, 4):
        model = PCA(components=50, workers=workers).fit(rows.astype(np.float32))
        np.testing.assert_allclose(model.explained_variance_, exact.explained_variance_, rtol=1e-5)
        assert subspace_angles(model.components_.T, exact.components_.T).max() < 1e-5
    assert PCA(components=0.95).fit(rows).n_components_ == 148
