"""Bin edges, categories and statistics."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import make_table, run_steps, write_job
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from shardfit import InputError
from shardfit.data import shards
from shardfit.data.columns import convert
from shardfit.data.vectors import as_float32
from shardfit.fields import fitting
from shardfit.fields.binned import read_binned
from shardfit.fields.binning import assign_bins
from shardfit.fields.fitting import common_categories, quantile_edges
from shardfit.fields.meta import Field, FieldMeta


def bins_of(values, edges, kernels="auto"):
    return assign_bins([Field("x", "feature", "number", edges=edges.tolist())], [values], kernels)[
        :, 0
    ]


def test_ties_share_a_bin():
    values = np.repeat([0.0, 1.0, 3.0], [90, 5, 5])
    edges = quantile_edges(values, 10)
    assert edges.tolist() == [0.5, 2.0]
    assert np.bincount(bins_of(values, edges)).tolist() == [0, 90, 5, 5]


def test_bins_have_equal_counts_and_a_heavy_value_takes_only_one():
    values = np.concatenate([np.zeros(9000), np.arange(1.0, 901)])
    assert (
        np.bincount(bins_of(values, quantile_edges(values, 10))).tolist() == [0, 9000] + [100] * 9
    )


def test_values_that_are_equal_in_float32_share_a_bin():
    values = np.array([16777216.0, 16777217.0, 16777218.0])
    assert bins_of(values, quantile_edges(values, 10)).tolist() == [1, 1, 2]


@given(
    arrays(np.float64, st.integers(1, 700), elements=st.floats() | st.floats(width=32)),
    st.sampled_from([2, 3, 10, 255, 400]),
)
def test_any_numbers_get_valid_edges_and_bins(values, max_bins):
    edges = quantile_edges(values, max_bins)
    assert len(edges) < max_bins
    assert np.isfinite(edges).all()
    assert (edges[:-1] < edges[1:]).all()
    probes = np.concatenate([values, edges, np.nextafter(edges, np.float32(0))])
    rounded = as_float32(probes)
    expected = np.where(np.isnan(probes), 0, 1 + (edges < rounded[:, None]).sum(axis=1))
    for kernels in ("auto", "plain"):
        for column in (probes, rounded):
            np.testing.assert_array_equal(bins_of(column, edges, kernels), expected)
    distinct = np.unique(rounded[: len(values)][np.isfinite(rounded[: len(values)])])
    if len(distinct) + 2 <= max_bins:
        assert len(set(bins_of(distinct, edges))) == len(distinct)


def test_the_commonest_categories_are_kept_and_identifiers_are_not():
    assert common_categories(pa.array([*"ccbbbad", None]), 3) == ["a", "b", "c"]
    assert common_categories(pa.array([f"id{n}" for n in range(999)] + ["id7"]), 5000) == ["id7"]


DAYS = np.array(["2026-01-01T10:20:00", "2026-01-01T10:20:00.5"], "datetime64[ms]")


@pytest.mark.parametrize(
    ("trained_on", "scored", "bins"),
    [
        (["1.0", "2.0"], [1, 2, 3], [1, 2, 0]),
        ([1, 2], ["1.0", "2", "2.5"], [1, 2, 0]),
        ([10**10, 2 * 10**10], [1e10, 2e10], [1, 2]),
        (["007", "012"], [7, 12], [1, 2]),
        (["007", "07", "7.0"], ["07", "7.0", "7"], [2, 3, 3]),
        (["007", "07"], ["07", "7"], [2, 0]),  # 7 could be either
        (["False", "True"], [False, True], [1, 2]),
        (["AB  ", "C   "], ["AB", "C", "ab"], [1, 2, 0]),
        (DAYS, DAYS.astype("datetime64[ns]"), [1, 2]),
    ],
)
def test_a_category_is_found_however_its_source_spells_it(trained_on, scored, bins):
    sample, column = (convert(pa.array(values), "category") for values in (trained_on, scored))
    field = Field("c", "feature", "category", categories=common_categories(sample, 10))
    assert assign_bins([field], [column])[:, 0].tolist() == bins


def test_field_meta_describes_the_training_rows_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_SHARD_CELLS", 1)  # several shards
    table = make_table(n_rows=5000).assign(id=np.arange(5000), w=2.0)
    table["far"] = 1e9 + table.gappy
    job = write_job(tmp_path, table, data={"ignore": ["id"], "weight": "w"})
    meta, sets = read_binned(run_steps(job).folder)
    train = table.iloc[sets["train"].numbers]
    assert sorted([*sets["train"].numbers, *sets["valid"].numbers]) == list(range(5000))

    fields = {field.name: field for field in meta.fields}
    assert {name: (field.role, field.type) for name, field in fields.items()} == {
        **dict.fromkeys(["amount", "age", "gappy", "far"], ("feature", "number")),
        "city": ("feature", "category"),
        "active": ("feature", "boolean"),
        "y": ("target", "category"),
        "w": ("weight", "number"),
        "id": ("ignored", None),
    }
    for name in ("amount", "gappy", "far"):
        found, column = fields[name].statistics, train[name]
        assert (found["rows"], found["missing"]) == (len(train), column.isna().sum())
        for statistic in ("min", "max", "mean", "std"):
            assert found[statistic] == pytest.approx(column.agg(statistic), rel=1e-7)
    counts = train.city.value_counts().sort_index()
    assert fields["city"].categories == list(counts.index)
    assert fields["city"].statistics["bin_rows"] == [train.city.isna().sum(), *counts]

    # Whatever the validation rows hold, only their drift changes.
    table.loc[sets["valid"].numbers, ["amount", "city"]] = 1e6, "elsewhere"
    table.to_csv(tmp_path / "train.csv", index=False)
    shifted = read_binned(run_steps(job).folder)[0]
    pairs = zip(meta.features, shifted.features, strict=True)
    drifted = [a.name for a, b in pairs if a.statistics.pop("psi") != b.statistics.pop("psi")]
    assert drifted == ["amount", "city"]
    assert shifted == meta


def test_sampled_edges_do_not_depend_on_shards(tmp_path, monkeypatch):
    job = write_job(tmp_path, make_table(n_rows=5000))

    def edges(output):
        return [f.edges for f in read_binned(run_steps(job, f"output={output}").folder)[0].features]

    from_all_rows = edges("a")
    monkeypatch.setattr(fitting, "_SAMPLE_ROWS", 500)
    sampled = edges("b")
    monkeypatch.setattr(shards, "_SHARD_CELLS", 1)
    assert edges("c") == sampled != from_all_rows


def test_infinities_are_the_outermost_values(tmp_path):
    table = pd.DataFrame({"x": [-np.inf, 1, 2, np.inf, 1e300], "y": [0, 1, 0, 1, 1]})
    meta, sets = read_binned(run_steps(write_job(tmp_path, table, data={"valid": 0})).folder)
    assert sets["train"].bins[:, 0].tolist() == [1, 2, 3, 4, 4]
    assert meta.features[0].statistics["infinite"] == 2


def test_field_meta_from_a_newer_release_is_refused():
    with pytest.raises(InputError, match="format 99"):
        FieldMeta.from_json(b'{"format": 99}')
