"""Coarse bins, and the WOE, IV, KS and PSI that are measured on them."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from helpers import field_meta, make_table
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from shardfit.data import shards
from shardfit.fields import evidence, fitting
from shardfit.fields.coarse import NumberBins
from shardfit.fields.distinct import DistinctCounter
from shardfit.fields.monotone import monotone_starts


def column_of(field, key):
    return [row[key] for row in field.bins]


def test_the_table_of_bins_is_what_pandas_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_SHARD_CELLS", 1)  # several shards
    table = make_table(n_rows=3000).assign(w=np.random.default_rng(0).uniform(1, 9, 3000))
    fields = field_meta(tmp_path, table, {"weight": "w"}, fields={"smoothing": 0})
    field, is_bad = fields["gappy"], table.y == "yes"
    bins = pd.cut(table.gappy, [-np.inf, *field.coarse.edges, np.inf], right=False, labels=False)
    for prefix, key, sizes in (("", "rows", table.w**0), ("weighted_", "weights", table.w)):
        counts = sizes.groupby([bins.fillna(99), is_bad]).sum().unstack().to_numpy()
        good, bad = (counts / counts.sum(axis=0)).T
        np.testing.assert_allclose(column_of(field, key), counts)
        rates = counts[:, 1] / counts.sum(axis=1)
        np.testing.assert_allclose(column_of(field, f"{prefix}positive_rate"), rates)
        np.testing.assert_allclose(column_of(field, f"{prefix}woe"), np.log(bad / good), atol=1e-7)
        measures = field.statistics[f"{prefix}iv"], field.statistics[f"{prefix}ks"]
        expected = ((bad - good) * np.log(bad / good)).sum(), 100 * abs((bad - good).cumsum()).max()
        assert measures == pytest.approx(expected)

    found, column = fields["amount"].statistics, table.amount
    assert found["distinct"] == column.nunique()
    assert found["skewness"] == pytest.approx(stats.skew(column))
    assert found["kurtosis"] == pytest.approx(stats.kurtosis(column))
    assert found["quantiles"]["50%"] == sorted(column)[1500]
    assert field.statistics["missing_share"] == table.gappy.isna().mean()
    assert fields["city"].statistics["distinct"] == 12
    rates = column_of(fields["city"], "positive_rate")[:-1]
    assert rates == sorted(rates)


@pytest.mark.parametrize(
    ("binning", "edges"),
    [
        ("equal_total", [25, 50, 75]),
        ("equal_positives", [85, 90, 95]),
        ("equal_negatives", [20, 40, 60]),
        ("equal_width", [50, 100, 150]),
    ],
)
def test_each_method_evens_out_what_it_says(tmp_path, binning, edges):
    table = pd.DataFrame({"x": [*range(99), 200], "y": [0] * 80 + [1] * 20})
    fields = field_meta(tmp_path, table, fields={"binning": binning, "bins": 4})
    assert fields["x"].coarse.edges == edges


def test_ties_give_fewer_bins_and_no_duplicate_edges(tmp_path):
    table = pd.DataFrame({"x": np.repeat([0, 1, 3], [90, 5, 5]), "y": [0, 1] * 50})
    field = field_meta(tmp_path, table)["x"]
    assert column_of(field, "label") == ["< 1", "[1, 3)", ">= 3", "(missing)"]
    assert np.sum(column_of(field, "rows"), axis=1).tolist() == [90, 5, 5, 0]


def test_a_bin_of_one_class_is_flagged_and_does_not_inflate_the_iv(tmp_path):
    table = pd.DataFrame({"x": ["A"] * 50 + ["B"] * 60, "y": [0] * 100 + [1] * 10})
    field = field_meta(tmp_path, table)["x"]
    assert column_of(field, "one_class") == [True, False, False]
    assert field.statistics["iv"] == pytest.approx(0.5 * np.log(0.55 / 0.05 * 1.05 / 0.55))
    unsmoothed = field_meta(tmp_path, table, fields={"smoothing": 0})["x"]
    assert unsmoothed.statistics["iv"] == pytest.approx(11.5, abs=0.02)


@given(arrays(np.int64, (5, 2), elements=st.integers(0, 10**6)), st.floats(0.01, 10))
def test_smoothing_never_turns_a_woe_round(rows, smoothing):
    rows[0] += 1
    shares = evidence.shares(rows)
    smooth, raw = (
        evidence.woe(shares, evidence.padding(rows, smoothing)),
        evidence.woe(shares, 1e-10),
    )
    assert (smooth * raw >= 0).all()
    assert (abs(smooth) <= abs(raw) + 1e-12).all()


@pytest.mark.parametrize("odd", [np.nan, -999])
def test_missing_and_special_values_have_their_own_bin(tmp_path, odd):
    x = [odd] * 10 + [*range(90)] + [odd] * 10 + [*range(0, 90, 9)]
    table = pd.DataFrame({"x": x, "y": [0] * 100 + [1] * 20})
    field = field_meta(tmp_path, table, fields={"special": [-999], "smoothing": 0})["x"]
    own = field.bins[-1 if np.isnan(odd) else -2]
    assert (own["label"], own["rows"]) == ("(missing)" if np.isnan(odd) else "= -999", [10, 10])
    assert own["woe"] == pytest.approx(np.log(5))
    assert field.statistics["min"] == 0


def test_trees_can_split_a_special_value_off_too(tmp_path):
    table = pd.DataFrame({"x": np.arange(-1000, 1000), "y": [0, 1] * 1000})
    field = field_meta(tmp_path, table, fields={"special": [0, 500]})["x"]
    assert field.n_bins <= 256
    bins = np.searchsorted(field.edge_array, table.x)
    assert [(bins == bins[1000 + value]).sum() for value in (0, 500)] == [1, 1]


@pytest.mark.parametrize("binning", ["equal_total", "monotone"])
def test_the_scale_of_the_weights_moves_no_edge(tmp_path, binning):
    table = pd.DataFrame({"x": np.repeat(range(10), 10), "y": np.tri(10, dtype=int).ravel()})
    keys = {"binning": binning, "size_by": "weight", "woe_by": "weight", "min_bin_share": 0.1}
    found = [
        field_meta(tmp_path, table.assign(w=w), {"weight": "w"}, fields=keys)["x"].coarse.edges
        for w in (1000, 0.001, 0.3)
    ]
    assert found[0] == found[1] == found[2]
    assert {3, 4, 5, 6} <= set(found[0])  # bins of exactly the least share


def test_sizes_count_rows_or_weight(tmp_path):
    table = pd.DataFrame({"x": range(100), "w": [3] * 25 + [1] * 75, "y": [0, 1] * 50})
    for size_by, edges in (("rows", [50]), ("weight", [25])):
        keys = {"bins": 2, "size_by": size_by}
        assert field_meta(tmp_path, table, {"weight": "w"}, fields=keys)["x"].coarse.edges == edges


def test_monotone_bins_hold_on_all_rows_not_just_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "_SAMPLE_ROWS", 300)
    table = make_table(n_rows=5000).assign(falling=lambda t: -t.amount)
    fields = field_meta(tmp_path, table, fields={"binning": "monotone", "min_bin_share": 0.08})
    for name, sign in (("amount", 1), ("falling", -1), ("gappy", 1), ("city", 1)):
        woe, rows = (np.array(column_of(fields[name], key)[:-1]) for key in ("woe", "rows"))
        assert 3 < len(woe) <= 10
        assert (sign * np.diff(woe) > 0).all()
        assert rows.sum(axis=1).min() >= 400


def test_monotone_bins_find_a_perfect_separator(tmp_path):
    table = pd.DataFrame({"x": range(120), "y": [0] * 80 + [1] * 40})
    field = field_meta(tmp_path, table, fields={"binning": "monotone"})["x"]
    assert (field.coarse.edges, field.statistics["ks"]) == ([80], 100)


@given(arrays(np.int64, (7, 2), elements=st.integers(0, 30)), st.integers(2, 5), st.floats(0, 0.3))
def test_no_monotone_binning_has_a_larger_iv(rows, most_bins, least):
    rows[3] += 1
    shares, sizes = evidence.shares(rows), evidence.shares(rows.sum(axis=1))

    def iv(starts):
        merged, merged_sizes = np.add.reduceat(shares, starts), np.add.reduceat(sizes, starts)
        steps = np.diff(evidence.woe(merged, 0.01)).round(9)
        is_monotone = (steps > 0).all() or (steps < 0).all()
        is_allowed = is_monotone and merged_sizes.all() and merged_sizes.round(10).min() >= least
        return evidence.information(merged, 0.01).sum() if is_allowed else -1

    every = [[0, *cuts] for n in range(most_bins) for cuts in combinations(range(1, 7), n)]
    found = monotone_starts(shares, sizes, 0.01, most_bins, least)
    assert found in every
    assert iv(found) == pytest.approx(max(map(iv, every)), abs=1e-8)


def test_rare_categories_are_pooled_but_special_ones_are_not(tmp_path):
    counts = {"a": 500, "b": 480, "c": 9, "d": 8, "refused": 1, None: 2}
    table = pd.DataFrame({"x": np.repeat(list(counts), list(counts.values()))})
    keys = {"rare_share": 0.01, "special": ["refused"]}
    field = field_meta(
        tmp_path, table.assign(y=table.x.eq("a") ^ (table.index % 9 == 0)), fields=keys
    )["x"]
    assert column_of(field, "label") == ["b", "a", "refused", "(other)", "(missing)"]
    assert np.sum(column_of(field, "rows"), axis=1).tolist() == [480, 500, 1, 17, 2]
    assert field.categories == ["a", "b", "c", "d", "refused"]  # the trees' are their own


@given(
    st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), max_size=150, unique=True),
    arrays(np.float64, 40, elements=st.floats()),
)
def test_a_number_is_in_the_bin_whose_lower_edge_it_reaches(edges, values):
    edges = sorted(edges)
    values = np.concatenate([values, edges, [7]])
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32).astype(np.float64)
    expected = (rounded[:, None] >= np.array(edges)).sum(axis=1)
    expected[rounded == 7], expected[np.isnan(values)] = len(edges) + 1, len(edges) + 2
    np.testing.assert_array_equal(NumberBins(edges, [7]).assign(values), expected)


def test_psi_compares_each_set_with_train(tmp_path):
    def rows(counts):
        x = np.repeat([1, 2, 3], counts)
        return pd.DataFrame({"x": x, "y": np.arange(len(x)) % 2})

    rows([20, 30, 50]).to_csv(tmp_path / "valid.csv", index=False)
    rows([0, 100, 100]).to_csv(tmp_path / "test.csv", index=False)
    data = {"valid": "valid.csv", "test": "test.csv"}
    found = field_meta(tmp_path, rows([500, 300, 200]), data)["x"].statistics["psi"]
    before, emptied = np.array([0.5, 0.3, 0.2]), np.array([0.5 / 200, 0.5, 0.5])
    assert found["valid"] == pytest.approx(0.6 * np.log(2.5))
    assert found["test"] == pytest.approx(((emptied - before) * np.log(emptied / before)).sum())


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_other_tasks_get_counts_by_class_or_the_mean_target(tmp_path, task):
    table = make_table(task)
    field = field_meta(tmp_path, table)["active"]
    assert column_of(field, "label") == ["false", "true", "(missing)"]
    assert "iv" not in field.statistics
    if task == "multiclass":
        assert (
            column_of(field, "rows")[:2] == pd.crosstab(table.active, table.y).to_numpy().tolist()
        )
    else:
        means = table.groupby("active").y.mean()
        assert column_of(field, "mean_target") == [*map(pytest.approx, means), None]


@pytest.mark.parametrize("n_values", [0, 1, 4096, 4097, 300_000])
def test_distinct_values_are_counted_exactly_and_then_closely(n_values):
    counter, values = DistinctCounter(4096), np.arange(n_values) / 7
    for part in np.array_split(np.concatenate([values, -values[:1], values[::3]]), 9):
        counter.add_numbers(part)
    count, is_exact = counter.result()
    assert is_exact == (n_values <= 4096)
    assert count == pytest.approx(n_values, rel=0 if is_exact else 0.05)


def shifu_set(folder, name):
    columns = json.loads((folder / "shifu" / name / "ColumnConfig.json").read_text())
    path, delimiter = {
        "bagging-pmml": ("DataSet1/part-00", "|"),
        "labor-neg": ("labor-neg.train", ","),
    }[name]
    names = [column["columnName"] for column in columns]
    table = pd.read_csv(folder / "shifu" / name / path, sep=delimiter, names=names, dtype=str)
    return table, [column for column in columns if column["columnFlag"] != "Target"]


def shifu_bins(column):
    binning = column["columnBinning"]
    if column["columnType"] == "C":
        return {"groups": [name for name in binning["binCategory"] if name != "?"]}
    return {"edges": binning["binBoundary"][1:]}


@pytest.mark.parametrize(
    ("name", "target", "positive"),
    [("bagging-pmml", "diagnosis", "M"), ("labor-neg", "result", "good")],
)
def test_with_shifus_edges_the_figures_are_shifus(tmp_path, public_data, name, target, positive):
    table, columns = shifu_set(public_data, name)
    data = {"target": target, "positive": positive, "missing": "?"}

    def measured(rows, columns):
        keys = {"smoothing": 0, "columns": {c["columnName"]: shifu_bins(c) for c in columns}}
        names = [target, *keys["columns"]]
        return field_meta(tmp_path, rows[names], data, fields=keys)

    fields = measured(table, columns)
    assert len(columns) == {"bagging-pmml": 30, "labor-neg": 16}[name]
    for column in columns:
        field, theirs = (
            fields[column["columnName"]],
            column["columnStats"] | column["columnBinning"],
        )
        if field.is_categorical:  # to Shifu, ? is one more category
            by_label = {row["label"].replace("(missing)", "?"): row for row in field.bins}
            bins = [by_label[category] for category in theirs["binCategory"]]
        else:
            ours, bins = field.statistics, field.bins[:-1]
            assert (ours["rows"], ours["missing"]) == (theirs["totalCount"], theirs["missingCount"])
            assert (ours["min"], ours["max"]) == (theirs["min"], theirs["max"])
            assert ours["quantiles"]["50%"] == theirs["median"]
            assert ours["mean"] == pytest.approx(theirs["mean"], abs=1e-9)
            assert ours["std"] == pytest.approx(theirs["stdDev"], abs=1e-6)
            if ours["missing"]:  # Shifu has no bin for them, and leaves their rows out
                field = measured(table[table[field.name] != "?"], [column])[field.name]
        counts = zip(theirs["binCountNeg"], theirs["binCountPos"], strict=True)
        assert [tuple(row["rows"]) for row in bins] == list(counts)
        for key in ("iv", "ks"):
            assert field.statistics[key] == pytest.approx(theirs[key], abs=1e-9)
        if "binCountWoe" in theirs:
            assert [row["woe"] for row in bins] == pytest.approx(theirs["binCountWoe"], abs=1e-9)
            assert field.statistics["weighted_iv"] == pytest.approx(theirs["weightedIv"], abs=1e-9)


def test_shifus_counts_give_its_woe_and_its_normalised_rows(public_data):
    folder = public_data / "shifu/unittest-2014"
    raw = pd.read_csv(folder / "SelectedRawData", header=None)
    normalised = pd.read_csv(folder / "NormalizedData", sep="|", header=None)
    columns = json.loads((folder / "ColumnConfig.json").read_text())[2:]
    assert len(columns) == 30
    for column in columns:
        binning, theirs = column["columnBinningResult"], column["columnBinStatsResult"]
        rows = np.transpose([binning["binCountNeg"], binning["binCountPos"]])
        shares, pad = evidence.shares(rows), evidence.padding(rows, 0)
        woe = evidence.woe(shares, pad)
        assert woe == pytest.approx(theirs["binWoe"], abs=1e-9)
        assert evidence.information(shares, pad).sum() == pytest.approx(theirs["iv"], abs=1e-9)
        assert evidence.ks(shares, is_ordered=True) == pytest.approx(theirs["ks"], abs=1e-9)
        at = column["columnNum"]
        bins = NumberBins(binning["binBoundary"][1:]).assign(raw[at].to_numpy())
        np.testing.assert_allclose(woe[bins], normalised[at - 1], atol=1e-6, rtol=0)
