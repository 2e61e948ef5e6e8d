"""SciPy matrices, judged against their dense copies; and numbers declared as categories."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

from shardfit import GBTClassifier, GBTRegressor, InputError
from shardfit.data.target import Target
from shardfit.estimators import base as estimator
from shardfit.estimators import inputs as estimator_input
from shardfit.fields import fitting, vector_binning
from shardfit.fields.binned import BinnedRows, BinnedWriter, read_binned
from shardfit.fields.binning import assign_bins
from shardfit.fields.meta import FieldMeta
from shardfit.fields.vector_fitting import fit_vector
from shardfit.storage.store import Draft, Folder

FLOAT32 = np.finfo(np.float32)
HARD = [0.0, -0.0, 1.0, -1.0, np.nan, np.inf, -np.inf, 1e300, -1e300, 1e-45, -1e-45, 1e-60]
HARD += [float(FLOAT32.max), float(FLOAT32.min), 16777216.0, 16777217.0, 16777218.0]


class Binned(Exception):
    pass


def problem_of(X, y=None, fit=(), **arguments):
    """What an estimator hands to its engine."""

    def stop(_, problem, *rest):
        raise Binned(problem)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(estimator.TableEstimator, "_train", stop)
        with pytest.raises(Binned) as caught:
            GBTRegressor(**arguments).fit(X, np.ones(X.shape[0]) if y is None else y, **dict(fit))
    return caught.value.args[0]


def dense_bins(bins):
    """Also checks what `SparseBins` promises."""
    entries = bins.stored.tocoo()
    assert (np.diff(np.ravel_multi_index(entries.coords, bins.shape)) > 0).all()
    assert (entries.data != bins.zero_bins[entries.col]).all()
    dense = np.tile(bins.zero_bins.astype(entries.dtype), (len(bins), 1))
    dense[entries.coords] = entries.data
    return dense


def assert_same_problem(sparse, dense):
    found, expected = sparse.fields.inputs, dense.fields.inputs
    assert list(found.names) == expected.names
    for name in ("n_bins", "is_categorical", "edges", "edge_starts"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), strict=True)
    for name, rows in dense.sets.items():
        np.testing.assert_array_equal(dense_bins(sparse.sets[name].bins), rows.bins, strict=True)


def arrays_of(matrix):
    parts = [*matrix.coords] if matrix.format == "coo" else [matrix.indices, matrix.indptr]
    return [part.tobytes() for part in (matrix.data, *parts)]


@st.composite
def untidy_matrices(draw):
    """Entries in any order, some of them repeated, in any of the usual formats."""
    shape = draw(st.integers(1, 25)), draw(st.integers(1, 5))
    value = st.sampled_from(HARD) | st.floats(-3, 3) | st.integers(-9, 9).map(float)
    entry = st.tuples(st.integers(0, shape[0] - 1), st.integers(0, shape[1] - 1), value)
    entries = np.reshape(draw(st.lists(entry, min_size=draw(st.sampled_from([0, 40])))), (-1, 3))
    with np.errstate(all="ignore"):
        values = entries[:, 2].astype(draw(st.sampled_from(["f8", "f4", "i1", "?"])))
    coords = entries[:, :2].T.astype(int)
    kind = draw(st.sampled_from([sp.coo_array, sp.csr_array, sp.csc_array, sp.csr_matrix]))
    if kind is sp.coo_array:
        return kind((values, tuple(coords)), shape)
    axis = int(kind is sp.csc_array)
    order = np.argsort(coords[axis], kind="stable")
    starts = np.searchsorted(coords[axis][order], np.arange(shape[axis] + 1))
    return kind((values[order], coords[1 - axis][order], starts), shape)


@pytest.mark.parametrize("kernels", ["auto", "plain"])
@given(X=untidy_matrices(), max_bins=st.sampled_from([2, 3, 6, 255]))
def test_a_matrix_is_binned_as_its_dense_copy_and_left_as_it_was(kernels, X, max_bins):
    before = arrays_of(X)
    sparse = problem_of(X, max_bins=max_bins, kernels=kernels)
    assert arrays_of(X) == before
    assert_same_problem(sparse, problem_of(X.toarray(), max_bins=max_bins))


def make_matrix(n_rows=600, seed=0):
    """Columns from full to empty, with missing values; and a target that needs the zeros."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 8)) * (random.random((n_rows, 8)) < np.linspace(1, 0, 8))
    y = X[:, 0] + (X[:, 2] == 0) - X[:, 4] > 0.5
    X[:, 1:3][random.random((n_rows, 2)) < 0.1] = np.nan
    return X, y


@pytest.mark.parametrize("kernels", ["auto", "plain"])
def test_wide_bins_zero_weights_and_validation_rows_match_too(kernels, monkeypatch):
    monkeypatch.setattr(vector_binning, "_TASK_ENTRIES", 500)
    monkeypatch.setattr(estimator_input, "_PIECE_CELLS", 800)
    (X, y), (held, held_y) = make_matrix(), make_matrix(250, seed=1)

    def problem(train, valid):
        fit = {"sample_weight": np.arange(600) % 5, "eval_set": (valid, held_y)}
        return problem_of(train, y, fit, max_bins=300, kernels=kernels)

    dense = problem(X, held)
    assert dense.sets["train"].bins.dtype == np.uint16
    for valid in (held, sp.lil_array(held), sp.dok_array(held), sp.bsr_array(held)):
        assert_same_problem(problem(sp.csr_array(X), valid), dense)
    mixed = problem(X, sp.csc_array(held))
    np.testing.assert_array_equal(mixed.sets["valid"].bins, dense.sets["valid"].bins)


@pytest.mark.parametrize(("max_bins", "expected"), [(255, [1, 2, 3]), (2, [1, 1, 2])])
def test_a_feature_that_the_sample_misses_keeps_its_signs_apart(monkeypatch, max_bins, expected):
    monkeypatch.setattr(fitting, "_SAMPLE_ROWS", 100)
    X, _ = make_matrix()
    numbers = np.arange(len(X))
    unsampled = numbers[~fitting.Sampler(0, 8, [numbers]).picks(numbers)][:3]
    X[unsampled, 7] = [-1e-30, 0, 1e-30]
    dense = problem_of(X, max_bins=max_bins)
    assert dense.sets["train"].bins[unsampled, 7].tolist() == expected
    assert np.abs(dense.fields.features[7].edge_array).min() >= FLOAT32.smallest_normal
    assert_same_problem(problem_of(sp.csr_array(X), max_bins=max_bins), dense)


def test_binned_shards_keep_missing_cells_and_names(tmp_path):
    X = sp.csr_array(make_matrix()[0])
    field = fit_vector("features", X, np.arange(8), 255, is_partial=False, prefix="x")
    bins, draft = assign_bins([field], [X]), Draft(Folder(str(tmp_path)), "binned")
    writer = BinnedWriter(draft)
    for rows in np.split(np.arange(600), [1, 400]):
        writer.add("train", BinnedRows(rows, bins[rows], rows / 2))
    writer.close(FieldMeta([field], Target("y", "number", "regression"), []))
    fields, sets = read_binned(draft.folder)
    assert draft.folder.read_json("binned.json")["layout"] == "csr"
    assert list(fields.inputs.names[6:]) == ["x6", "x7"]
    np.testing.assert_array_equal(fields.inputs.edges, field.vector.edges)
    np.testing.assert_array_equal(dense_bins(sets["train"].bins), dense_bins(bins), strict=True)
    np.testing.assert_array_equal(dense_bins(bins) == 0, np.isnan(X.toarray()))


def test_memory_follows_the_non_zeros():
    random = np.random.default_rng(0)
    coords = np.repeat(np.arange(30_000), 5), random.integers(100_000, size=150_000)
    X = sp.csr_array((random.normal(size=150_000), coords), (30_000, 100_000))
    tracemalloc.start()
    try:
        bins = problem_of(X).sets["train"].bins
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert bins.shape == X.shape
    assert peak < 50e6  # dense bins would take 3 GB


def test_sparse_and_dense_give_one_model_and_each_predicts_the_other(monkeypatch):
    monkeypatch.setattr(estimator_input, "_PIECE_CELLS", 8 * 300)
    X, y = make_matrix()
    dense, sparse = (GBTClassifier(rounds=5).fit(rows, y) for rows in (X, sp.coo_matrix(X)))
    assert sparse.digest_ == dense.digest_
    np.testing.assert_array_equal(sparse.feature_importances_, dense.feature_importances_)
    for model in (dense, sparse):
        for rows in (X, sp.csc_array(X), pd.DataFrame(X)):
            np.testing.assert_array_equal(model.predict_proba(rows), dense.predict_proba(X))
        with pytest.raises(ValueError, match="X has 7 features"):
            model.predict(sp.csr_array(X[:, :7]))


def test_declared_numbers_are_learned_as_text_categories_are():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"size": random.normal(size=600), "code": random.integers(12, size=600)})
    y = frame.code % 3 == 0
    frame.loc[:20, "code"] = np.nan
    as_text = frame.astype({"code": "Int64"}).astype({"code": "string"})
    text = GBTClassifier(rounds=3).fit(as_text, y)
    array = frame.to_numpy()
    for X, categorical in [(frame, ["code"]), (frame, [1]), (array, np.array([1])), (array, "x1")]:
        model = clone(GBTClassifier(rounds=3, categorical=categorical)).fit(X, y)
        assert model.digest_ == text.digest_
        np.testing.assert_array_equal(model.predict_proba(X), text.predict_proba(as_text))
    np.testing.assert_array_equal(*model.predict_proba([[0, 99], [0, np.nan]]))
    with pytest.raises(InputError, match="X cannot be sparse"):
        model.predict(sp.csr_array(array))
    with pytest.raises(InputError, match="must be a data frame"):
        text.predict(array)


@pytest.mark.parametrize(
    ("X", "categorical", "message"),
    [
        (sp.eye(2), [0], "cannot be used with a sparse X"),
        (np.eye(2), [2], "X has columns 0 to 1"),
        (np.eye(2), [True, False], "names or positions"),
        (pd.DataFrame({"code": [1, 2]}), ["cod"], "Did you mean 'code'"),
    ],
)
def test_a_bad_categorical_is_explained(X, categorical, message):
    with pytest.raises(InputError, match=message):
        GBTRegressor(categorical=categorical).fit(X, [1, 2])
