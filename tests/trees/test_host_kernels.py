"""The native loops that prepare rows for the devices, against plain NumPy."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from shardfit.arrays import padded, roomy_zeros
from shardfit.data.columns import convert, encoded_categories
from shardfit.data.vectors import as_float32
from shardfit.fields import binning, fitting, vector_binning
from shardfit.fields.binning import assign_bins
from shardfit.fields.fitting import Sampler, quantile_edges, sample_of
from shardfit.fields.meta import Field
from shardfit.fields.native_fitting import dense_edges, sparse_edges
from shardfit.fields.sparse import SparseBins
from shardfit.fields.vector_fitting import fit_vector
from shardfit.parallel.workers import padded_size
from shardfit.trees.kernels import matrices

pytestmark = pytest.mark.usefixtures("native")
seeds = st.integers(0, 2**32)
ODD = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e300, -1e300, 1e-45, -1e-45, 3.4028235e38]


@pytest.fixture(scope="module", autouse=True)
def small_tasks():
    """So that small tables are shared among threads too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(binning, "_TASK_CELLS", 1)
        patch.setattr(vector_binning, "_TASK_ENTRIES", 700)
        patch.setattr(matrices, "_TASK_CELLS", 1000)
        patch.setattr(matrices, "_MIN_TASK_ROWS", 300)
        yield


def awkward_table(random, most_rows=1500, most_columns=40):
    """Columns with ties, heavy values, and a few or many of the oddest floats."""
    shape = random.integers(1, most_rows), random.integers(1, most_columns)
    steps = 10.0 ** random.integers(-1, 5, shape[1])
    X = np.round(random.standard_cauchy(shape) * steps) / steps
    X[random.random(shape) < random.choice([0, 0.5, 0.99, 1], shape[1])] = 0
    is_odd = random.random(shape) < random.choice([0, 0.02, 1], shape[1], p=[0.5, 0.4, 0.1])
    X[is_odd] = random.choice(ODD, is_odd.sum())
    X = as_float32(X) if random.random() < 0.5 else X
    return np.asfortranarray(X) if random.random() < 0.5 else X


def bins_by_counting(column, edges):
    below = (np.float32(edges) < as_float32(column)[:, None]).sum(axis=1)
    return np.where(np.isnan(column), 0, below + 1)


@given(seeds, st.sampled_from([2, 3, 17, 255, 400]), st.booleans())
def test_native_edges_are_those_of_numpy(seed, max_bins, is_partial):
    random = np.random.default_rng(seed)
    X = awkward_table(random, most_columns=8)
    rows = np.flatnonzero(np.append(True, random.random(len(X) - 1) < 0.8))
    expected = [quantile_edges(column[rows], max_bins, is_partial).tobytes() for column in X.T]
    dense = dense_edges(list(X.T), rows, max_bins, is_partial)
    edges, counts = sparse_edges(csr_array(X[rows]), max_bins, is_partial, threads=2)
    for found in (dense, np.split(edges, np.cumsum(counts[:-1]))):
        assert [own.tobytes() for own in found] == expected


@given(seeds, st.sampled_from([2, 17, 255, 256, 257, 400]))
def test_a_bin_counts_the_edges_below_the_value(seed, max_bins):
    X = awkward_table(np.random.default_rng(seed), most_rows=700)
    edges = [quantile_edges(column, max_bins) for column in X.T]
    X[0] = [own[len(own) // 2] if len(own) else 0 for own in edges]  # right on an edge
    expected = np.column_stack([bins_by_counting(*pair) for pair in zip(X.T, edges, strict=True)])
    fields = [Field("x", "feature", "number", edges=own.tolist()) for own in edges]
    np.testing.assert_array_equal(assign_bins(fields, list(X.T), "native"), expected)


@given(seeds, st.sampled_from([2, 17, 400]))
def test_sparse_bins_are_the_dense_ones_outside_the_zero_bins(seed, max_bins):
    X = awkward_table(np.random.default_rng(seed), most_rows=600, most_columns=12)
    field = fit_vector("x", csr_array(X), np.arange(X.shape[1]), max_bins, is_partial=False)
    edges = map(field.vector.edges_of, range(X.shape[1]))
    dense = np.column_stack([bins_by_counting(*pair) for pair in zip(X.T, edges, strict=True)])
    is_stored = dense != field.vector.zero_bins
    for kernels in ("native", "plain"):
        stored = assign_bins([field], [csr_array(X)], kernels).stored
        np.testing.assert_array_equal(stored.data, dense[is_stored])
        np.testing.assert_array_equal(stored.indices, is_stored.nonzero()[1])
        np.testing.assert_array_equal(np.diff(stored.indptr), is_stored.sum(axis=1))


@given(seeds, st.sampled_from([np.uint8, np.uint16]))
def test_columns_hold_the_cells_of_the_rows(seed, dtype):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 900), random.integers(1, 40)
    n_bins = random.integers(1, random.choice([3, np.iinfo(dtype).max]), shape[1])
    dense, offsets = random.integers(n_bins, size=shape).astype(dtype), np.cumsum([0, *n_bins])
    rows, features = np.nonzero(random.random(shape) < random.choice([0, 0.05, 0.5]))
    cells = dense[rows, features]
    stored = csr_array((cells, features, np.searchsorted(rows, range(shape[0] + 1))), shape)
    sparse = matrices.by_row(SparseBins(stored, n_bins * 0), *shape, len(rows) + 5)
    order = np.lexsort((rows, cells, features))
    for kernels in ("native", "plain"):
        np.testing.assert_array_equal(matrices.by_column(dense, offsets, kernels), dense.T)
        found = matrices.by_column(sparse, offsets, kernels)
        np.testing.assert_array_equal(found.bins, np.pad(cells[order], (0, 5)))
        np.testing.assert_array_equal(found.indices, np.pad(rows[order], (0, 5)))
        starts = np.searchsorted(features[order], range(shape[1] + 1))
        np.testing.assert_array_equal(found.starts, starts)


@pytest.mark.parametrize("n_rows", [500, 501, 600, 150_000])
def test_a_sample_is_the_same_from_memory_and_from_shards(monkeypatch, n_rows):
    monkeypatch.setattr(fitting, "_SAMPLE_ROWS", 500)
    numbers = np.arange(n_rows) * 3
    picked = numbers[Sampler(7, 5, np.array_split(numbers, 4)).picks(numbers)]
    assert len(picked) == 500
    np.testing.assert_array_equal(sample_of(numbers, 7, 5), picked)


@pytest.mark.parametrize("n_rows", [1, 64, 1025, 32_769, 1_000_000])
def test_bins_reach_the_device_layout_with_no_copy(n_rows):
    bins = assign_bins([Field("x", "feature", "number", edges=[0.0])], [np.ones(n_rows)])
    matrix = matrices.by_row(bins, padded_size(n_rows), 1, 0)
    assert np.shares_memory(matrix, bins)
    assert matrix[:, 0].tolist() == [2] * n_rows + [0] * (padded_size(n_rows) - n_rows)


def test_padding_never_shows_the_rows_that_follow():
    rows = roomy_zeros((100,), np.int64)
    rows[:] = 1
    assert padded(rows[:40], 64).tolist() == [1] * 40 + [0] * 24
    assert padded(rows, 1000).tolist() == [1] * 100 + [0] * 900


@pytest.mark.parametrize(
    "raw",
    [
        pa.array(["b", "", None, "a", "?", "b"]),
        pa.array([0.0, -0.0, float("nan"), None, 1e10, 2.5]),
        pa.array([True, None, False]),
        pa.nulls(3),
        pa.DictionaryArray.from_arrays(pa.array([2, None, 0, 1], pa.uint8()), ["x", "y", "z"]),
        pa.DictionaryArray.from_arrays(pa.array([2, 3, 0, 1], pa.int8()), ["x", "", "x", None]),
    ],
)
def test_encoded_categories_are_the_converted_ones(raw):
    encoded, texts = encoded_categories(raw, ["?"]), convert(raw, "category", ["?"])
    assert (encoded.to_pylist(), encoded.null_count) == (texts.to_pylist(), texts.null_count)
    assert fitting.common_categories(encoded, 2) == fitting.common_categories(texts, 2)
    lookup = Field("c", "feature", "category", categories=["0", "b", "true", "x"]).lookup
    np.testing.assert_array_equal(lookup.find(encoded), lookup.find(texts))
