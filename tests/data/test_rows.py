"""Which rows are used, and for what: filters, validation splits and down-sampling."""

import operator
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import make_table, run_steps, write_job
from hypothesis import given
from hypothesis import strategies as st

from shardfit import InputError
from shardfit.algorithms.interface import FitContext
from shardfit.algorithms.problem import Problem
from shardfit.algorithms.registry import algorithm
from shardfit.data.filtering import RowFilter
from shardfit.data.labelled import Rows
from shardfit.data.shards import PreparedTable
from shardfit.data.splitting import Stratified
from shardfit.fields.binned import read_binned
from shardfit.parallel.compute import Compute


def dated_table(n_rows=1200, task="binary"):
    random = np.random.default_rng(2)
    return make_table(task, n_rows).assign(
        day=(np.datetime64("2026-01-01") + random.integers(0, 181, n_rows)).astype(str),
        customer=random.integers(0, n_rows // 4, n_rows),
    )


def prepared(folder, table, **data):
    result = run_steps(write_job(folder, table, data), until="prepare")
    return PreparedTable.open(result.folder), result.summary


def numbers(table, set_name):
    return np.concatenate([rows.numbers for rows in table.read(set_name)])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("age >= 40 and city != 'a'", lambda t: (t.age >= 40) & (t.city != "a")),
        ("city in ['NA', 'b'] or not active", lambda t: t.city.isin(["NA", "b"]) | ~t.active),
        ("-0.5 < gappy <= 1", lambda t: t.gappy.between(-0.5, 1, "right")),
        ("gappy is not None and active == true", lambda t: t.gappy.notna() & t.active),
        ("`amount` * 2 > age / 30 - 1", lambda t: t.amount * 2 > t.age / 30 - 1),
        ("day + 1 > '2026-03-01'", lambda t: t.day >= "2026-03-01"),
        ("customer % 3 not in (0, 1)", lambda t: t.customer % 3 == 2),
    ],
)
def test_a_filter_gives_what_a_filtered_file_gives(tmp_path, text, expected):
    table = dated_table()
    kept = table[expected(table)]
    found, summary = prepared(tmp_path / "a", table, filter=text, ignore="customer")
    clean, _ = prepared(tmp_path / "b", kept, ignore="customer")
    assert summary["left_out"]["train"] == {"filtered out": len(table) - len(kept)}
    assert (found.features, found.ignored) == (clean.features, ["customer"])
    for name in ("train", "valid"):
        assert [rows.table for rows in found.read(name)] == [r.table for r in clean.read(name)]


SIGNS = {"<": operator.lt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}
CONDITIONS = st.recursive(
    st.builds(
        "{} {} {}".format, st.sampled_from("ab"), st.sampled_from([*SIGNS]), st.integers(-1, 2)
    ),
    lambda inner: (
        st.builds("not ({})".format, inner)
        | st.builds("({}) {} ({})".format, inner, st.sampled_from(["and", "or"]), inner)
    ),
    max_leaves=6,
)


@given(CONDITIONS)
def test_any_condition_means_what_it_does_in_python(text):
    rows = [{"a": a, "b": b} for a in (-1.0, 0.0, 2.0, np.nan) for b in (-0.0, 1.0, np.nan)]
    keeps = RowFilter(text, "data.filter").bind({"a": "number", "b": "number"})
    found = keeps(pa.Table.from_pandas(pd.DataFrame(rows)))
    assert found.tolist() == [eval(text, {}, row) for row in rows]


def test_one_file_can_give_the_training_and_the_later_test_rows(tmp_path):
    table = dated_table().assign(w=lambda t: np.where(t.day < "2026-02-01", -1, 1))
    _, summary = prepared(
        tmp_path,
        table,
        weight="w",  # the rows that a filter leaves out need not be usable
        valid=0,
        test="train.csv",
        filter="'2026-02-01' <= day < '2026-06-01'",
        test_filter="day >= '2026-06-01'",
    )
    months = table.day.str[5:7].astype(int)
    assert summary["rows"] == {"train": months.between(2, 5).sum(), "test": (months == 6).sum()}


@given(
    st.lists(st.sampled_from("aaaaaaabbc"), min_size=1, max_size=300),
    st.sampled_from([0.01, 0.2, 0.33, 0.5, 0.8]),
    st.integers(1, 300),
)
def test_a_stratified_split_is_exact_to_a_row_however_it_is_batched(labels, share, size):
    def validating(size):
        split = Stratified(lambda rows: rows.column("y"), share, seed=0)
        table = pa.table({"y": labels})
        parts = (table[start : start + size] for start in range(0, len(labels), size))
        return np.concatenate([split(Rows(np.arange(len(part)), part)) for part in parts])

    found = validating(size)
    np.testing.assert_array_equal(found, validating(len(labels)))
    for label in set(labels):
        own = found[np.array(labels) == label]
        assert abs(own.sum() - share * len(own)) <= 1
        assert not own.all()


def test_a_stratified_job_keeps_a_rare_class_on_both_sides(tmp_path):
    table = pd.DataFrame({"x": range(1000), "y": ["Bad", "bad"] * 5 + ["good"] * 990})
    found, summary = prepared(tmp_path, table, split="stratified")
    assert list(summary["class_rows"]["valid"].values()) == [2, 198]
    assert len(set(numbers(found, "valid") % 5)) == 5  # not every fifth row


def test_a_group_stays_on_one_side_even_as_the_data_grows(tmp_path):
    table = dated_table(4000)
    found, _ = prepared(tmp_path / "a", table, group="customer")
    train, valid = (set(table.customer[numbers(found, name)]) for name in ("train", "valid"))
    assert not train & valid
    assert 0.16 < len(valid) / len(train | valid) < 0.24
    assert "customer" not in found.features
    fewer = table[::-3].reset_index(drop=True)
    assert (
        set(fewer.customer[numbers(prepared(tmp_path / "b", fewer, group="customer")[0], "valid")])
        <= valid
    )


@pytest.mark.parametrize("keys", [{"split": "time", "valid": 0.25}, {"valid_from": "2026-05-17"}])
def test_the_latest_rows_validate(tmp_path, keys):
    table = dated_table()
    table.loc[:4, "day"] = None
    found, summary = prepared(tmp_path, table, time="day", **keys)
    train, valid = (table.day[numbers(found, name)] for name in ("train", "valid"))
    assert train.max() < valid.min() == keys.get("valid_from", valid.min())
    assert len(valid) / len(table) == pytest.approx(0.25, abs=0.005 if "split" in keys else 0.03)
    assert summary["left_out"]["train"] == {"missing time": 5}
    assert "day" not in found.features


@pytest.mark.parametrize(
    ("period", "labels"),
    [
        ("month", lambda days: days.dt.strftime("%Y-%m")),
        ("quarter", lambda days: "2026-Q" + days.dt.quarter.astype(str)),
        ("week", lambda days: days.dt.to_period("W").dt.start_time.dt.strftime("%Y-%m-%d")),
    ],
)
def test_psi_by_period_finds_the_drift(tmp_path, period, labels):
    table = dated_table(6000)
    table.loc[table.day >= "2026-06-01", "active"] = True
    keys = {
        "fields": {"period": period},
        "select": {"max_psi": 0.2 if period != "quarter" else 0.03},
    }
    meta, sets = read_binned(run_steps(write_job(tmp_path, table, {"time": "day"}, **keys)).folder)
    periods = table.active.groupby(labels(pd.to_datetime(table.day)))
    assert meta.periods == periods.size().to_dict()
    before, after = table.active[sets["train"].numbers].mean(), periods.mean()
    expected = ((after - before) * np.log(after / before * (1 - before) / (1 - after)))[after < 1]
    (active,) = (field for field in meta.fields if field.name == "active")
    found = active.statistics["psi_by_period"]
    assert {name: found[name] for name in expected.index} == pytest.approx(expected.to_dict())
    assert list(meta.reasons) == ["active"]


def test_down_sampling_keeps_probabilities_calibrated(tmp_path):
    random = np.random.default_rng(0)
    x = random.integers(0, 2, 40_000)
    table = pd.DataFrame({"x": x, "y": (random.random(len(x)) < 0.02 + 0.2 * x).astype(int)})
    meta, sets = read_binned(run_steps(write_job(tmp_path, table, {"negative_sample": 0.1})).folder)
    train, valid = sets["train"], sets["valid"]
    assert train.target.sum() + valid.target.sum() == table.y.sum()
    assert (train.target == 0).sum() == pytest.approx(0.08 * (table.y == 0).sum(), rel=0.06)
    assert (len(valid), valid.weight) == (pytest.approx(8000, rel=0.03), None)
    assert meta.features[0].statistics["psi"]["valid"] < 0.002

    trees = algorithm("gbt")
    fit = trees.fit(
        Problem(meta, {"train": train}, 0), trees.params(rounds=60), FitContext(Compute())
    )
    predicted = fit.learned.predict(meta, [np.array([0.0, 1.0])])[:, 1]
    assert predicted == pytest.approx([0.02, 0.22], rel=0.12)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"filter": "age = 3"}, "data.filter cannot be read"),
        ({"filter": "agee > 3"}, "has no column 'agee'. Did you mean 'age'?"),
        ({"filter": "city == north"}, "has no column 'north'"),
        ({"filter": "'age' > 3"}, "names no column"),
        ({"filter": "age > 'old'"}, "'old' is not a number"),
        ({"filter": "day > 2026"}, "2026 is no date"),
        ({"filter": "day > 2026-1-1"}, "is no date"),
        ({"filter": "city == age"}, "compares a category with a number"),
        ({"filter": "age.real > 0"}, "age.real is not a column"),
        ({"filter": "age"}, "age is no condition"),
        ({"filter": "age > 1000"}, "1,200 (filtered out)"),
        ({"split": "time"}, "needs data.time"),
        ({"split": "time", "time": "city"}, "holds categories"),
        ({"time": "day", "valid_from": "soon"}, "data.valid_from is 'soon'"),
        ({"time": "day", "valid_from": "2027-01-01"}, "no row is from data.valid_from on"),
        ({"time": "day", "valid_from": "2020-01-01"}, "every row fell in the validation split"),
        ({"split": "stratified", "valid": "train.csv"}, "data.valid is a path"),
        ({"split": "stratified", "target": "amount"}, "needs classes"),
        ({"group": "y"}, "'y' cannot be both"),
        ({"negative_sample": 0.5, "target": "age"}, "needs a binary task"),
    ],
)
def test_bad_keys_are_refused(tmp_path, keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        prepared(tmp_path, dated_table(), **keys)
