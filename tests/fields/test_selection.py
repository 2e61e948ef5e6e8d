"""Which columns are dropped or warned of, and a field meta that is edited and passed back in."""

import json
import re

import numpy as np
import pytest
from helpers import field_meta, make_table, run_steps, write_job

from shardfit import InputError
from shardfit.algorithms.interface import FitContext
from shardfit.algorithms.problem import Problem
from shardfit.algorithms.registry import algorithm
from shardfit.fields.binned import read_binned
from shardfit.model import write_parts
from shardfit.parallel.compute import Compute
from shardfit.storage.store import Draft, Folder


def wide_table(task="binary"):
    table, random = make_table(task, n_rows=2000), np.random.default_rng(1)
    return table.assign(
        noise=random.normal(size=2000),
        twin=-2 * table.gappy.fillna(0) + random.normal(scale=0.4, size=2000),
        sparse=table.amount.where(random.random(2000) < 0.05),
    )


def reasons(fields):
    return {name: field.reason for name, field in fields.items() if field.role == "dropped"}


@pytest.mark.parametrize(
    ("select", "dropped"),
    [
        ({}, {}),
        (
            {"max_missing": 0.9},
            {"sparse": r"missing share 0\.9\d+ is above select.max_missing, 0.9"},
        ),
        ({"min_iv": 0.03}, {"noise": "IV 0.0", "active": "below select.min_iv"}),
        ({"min_iv": 0.03, "keep": "noise"}, {"active": "IV"}),
        ({"min_ks": 20}, dict.fromkeys(["age", "active", "noise", "sparse"], "KS")),
        ({"max_correlation": 0.9}, {"twin": r"correlation -0\.9\d+ with 'gappy'"}),
        ({"max_correlation": 0.9, "keep": "twin"}, {"gappy": "with 'twin'"}),
        ({"top": 6, "drop": "amount"}, {"amount": "select.drop", "active": "select.top"}),
    ],
)
def test_each_rule_drops_with_its_reason(tmp_path, select, dropped):
    found = reasons(field_meta(tmp_path, wide_table(), select=select))
    assert found.keys() == dropped.keys()
    for name, pattern in dropped.items():
        assert re.search(pattern, found[name])


def test_a_drifting_column_is_dropped_and_is_not_in_the_bins(tmp_path):
    table = wide_table("regression")
    table.assign(age=table.age + 30).to_csv(tmp_path / "valid.csv", index=False)
    select = {"max_psi": 0.25, "top": 4, "max_correlation": 0.9}
    job = write_job(tmp_path, table, data={"valid": "valid.csv"}, select=select)
    meta, sets = read_binned(run_steps(job).folder)
    assert re.match(r"PSI [\d.]+ in valid is above", meta.reasons["age"])
    assert meta.feature_names[:3] == ["amount", "gappy", "city"]
    assert sets["train"].bins.shape[1] == len(meta.features) == 4


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_leaks_identifiers_and_constants_are_warned_of(tmp_path, task):
    table, random = make_table(task), np.random.default_rng(0)
    fields = field_meta(
        tmp_path,
        table.assign(
            after=table.y.rank() + random.normal(size=1001),
            row=random.permutation(1001),
            account_no=random.integers(10**9, size=1001),
            income=random.integers(10**9, size=1001),
            email=[f"user{n}" for n in range(1001)],
            one="x",
            none=np.nan,
            flag=np.where(table.age > 50, 1, np.nan),
        ),
    )
    assert {name: list(field.warnings) for name, field in fields.items() if field.warnings} == {
        "after": ["leak"],
        **{name: ["identifier"] for name in ("row", "account_no", "email")},
        **{name: ["constant"] for name in ("one", "none")},
    }


@pytest.mark.parametrize(
    ("task", "keys", "message"),
    [
        (
            "binary",
            {"select": {"keep": "agee"}},
            "select.keep names 'agee', which is no feature. Did",
        ),
        ("binary", {"select": {"keep": "age", "drop": "age"}}, "both list 'age'"),
        ("binary", {"select": {"min_iv": 99}}, "drops every column"),
        ("regression", {"select": {"min_iv": 0.1}}, "select.min_iv needs a binary task"),
        ("multiclass", {"fields": {"transform": "woe"}}, "the transform woe, which needs a binary"),
        ("regression", {"fields": {"binning": "monotone"}}, "the binning monotone, which needs"),
        ("binary", {"fields": {"columns": {"city": {"edges": [1]}}}}, "'city' is a category"),
        ("binary", {"fields": {"columns": {"age": {"edges": [3, 3]}}}}, "age.edges must rise"),
        ("binary", {"fields": {"columns": {"age": {"special": "x"}}}}, "use data.missing"),
        ("binary", {"fields": {"columns": {"age": {"woe": {"x": 1}}}}}, "but its bins are '< "),
        ("binary", {"fields": {"columns": {"city": {"groups": ["a", ["a"]]}}}}, "'a' twice"),
        ("binary", {"fields": {"meta": "absent.json"}}, "absent.json cannot be read"),
    ],
)
def test_keys_that_do_not_suit_the_table_are_refused(tmp_path, task, keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        field_meta(tmp_path, make_table(task, n_rows=200), **keys)


@pytest.fixture
def passed_back(tmp_path):
    """Edits the field meta of a first run, and returns that of a second."""
    select = {"min_iv": 0.03}
    first = run_steps(write_job(tmp_path, wide_table(), select=select)).folder

    def second(edit, *overrides):
        stored = first.read_json("fields.json")
        edit({field["name"]: field for field in stored["fields"]})
        (tmp_path / "edited.json").write_text(json.dumps(stored))
        job = write_job(tmp_path, select=select, fields={"meta": "edited.json"})
        return read_binned(run_steps(job, *overrides).folder)

    return read_binned(first), second


def test_an_unedited_field_meta_changes_nothing(passed_back):
    (meta, sets), second = passed_back
    again, again_sets = second(lambda fields: None, "fields.bins=3", "model.max_bins=4")
    assert again == meta
    np.testing.assert_array_equal(again_sets["train"].bins, sets["train"].bins)


def test_edits_are_honoured_and_the_figures_follow(passed_back):
    def edit(fields):
        fields["noise"]["role"], fields["amount"]["role"] = "feature", "dropped"
        fields["age"] |= {"coarse": {"edges": [30, 60], "special": [18]}, "edges": [40.5]}
        fields["city"]["coarse"]["groups"] = [["a", "e", "i", "NA"], "b"]
        fields["gappy"]["transform"]["kind"] = "woe"
        fields["gappy"]["bins"][-1]["woe"] = 0.25

    meta, sets = passed_back[1](edit)
    fields, train = {f.name: f for f in meta.fields}, wide_table().iloc[sets["train"].numbers]
    assert meta.reasons.keys() == {"amount", "active"}
    sizes = {row["label"]: sum(row["rows"]) for f in ("age", "city") for row in fields[f].bins}
    assert sizes["[30, 60)"] == train.age.between(30, 59).sum()
    assert sizes["= 18"] == (train.age == 18).sum()
    assert sizes["a | e | i | NA"] == train.city.isin(["a", "e", "i", "NA"]).sum()
    assert sets["train"].bins[:, 0].tolist() == (1 + (train.age > 40)).tolist()
    assert fields["gappy"].woe == {"(missing)": 0.25}
    assert fields["gappy"].transform.values[-1] == fields["gappy"].bins[-1]["woe"] == 0.25


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"role": "input"}, "edited.json, field 'age': role must be one of 'feature'"),
        ({"coarse": {"edgs": []}}, "field 'age': coarse.edgs is not a known key. Did you mean"),
        ({"coarse": {"edges": [2, "x"]}}, "coarse.edges has 'x', which is no number"),
        ({"edges": [2, 1]}, "field 'age': edges must rise strictly"),
        ({"transform": "woe"}, "field 'age': transform must have keys under it"),
        ({"bins": [{"woe": 1}]}, "bins is not as it was written"),
        ({"name": "agee"}, "names 'agee', which is no feature. Did you mean 'age'?"),
        ({"role": "weight"}, "gives 'age' the role weight, but the job does not"),
        ({"name": "city"}, "more than one field named 'city'"),
    ],
)
def test_a_bad_edit_is_refused_with_its_place(passed_back, change, message):
    with pytest.raises(InputError, match=re.escape(message)):
        passed_back[1](lambda fields: fields["age"].update(change))


def test_an_edited_type_or_role_reaches_the_reader(passed_back):
    def edit(fields):
        fields["age"]["type"], fields["gappy"]["role"] = "category", "ignored"

    fields = {field.name: field for field in passed_back[1](edit)[0].fields}
    assert sorted(fields["age"].categories) == sorted(map(str, range(18, 90)))
    assert (fields["gappy"].role, fields["gappy"].statistics) == ("ignored", None)


def test_a_model_that_is_continued_keeps_its_selection(tmp_path):
    binned = run_steps(write_job(tmp_path / "a", wide_table(), select={"min_iv": 0.03})).folder
    meta, sets = read_binned(binned)
    trees = algorithm("gbt")
    fit = trees.fit(Problem(meta, sets, 0), trees.params(rounds=2), FitContext(Compute()))
    write_parts(draft := Draft(Folder(str(tmp_path)), "model"), "gbt", meta, fit)
    model = {"start_from": draft.finish().url}
    later, _ = read_binned(run_steps(write_job(tmp_path / "b", wide_table(), model=model)).folder)
    assert (later.feature_names, later.reasons) == (meta.feature_names, meta.reasons)
    assert "noise" in later.reasons
