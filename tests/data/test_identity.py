"""When two cells are one value: in categories, groups, filters, missing codes and labels."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reading import columns, prepare, save

from shardfit.data import identity
from shardfit.errors import InputError

LONG = 10**17
TEXTS = st.text("0179.,+-eE: Ttrué\u0301\u00a0", max_size=7)


@pytest.mark.parametrize(
    ("spellings", "one"),
    [
        (["1000", "1000.0", " 1000.00 ", "1e+03", "1.0E3"], "1000"),
        (["-0", "0.0", "-0.0"], "0"),
        (["TRUE", "True"], "true"),
        (["2026-01-03", "2026-01-03 00:00:00", "2026-01-03T00:00:00.000"], "2026-01-03"),
        ([unicodedata.normalize("NFD", "Zürich"), "Zürich\u00a0"], "Zürich"),
        (["007"], "007"),
        (["1.10"], "1.10"),
        (["2E5"], "2E5"),
    ],
)
def test_what_tools_make_of_a_value_has_one_spelling(spellings, one):
    assert set(map(identity.canonical, spellings)) == {one}


def test_a_label_is_the_same_in_either_case():
    assert set(map(identity.label_key, ["1E-2", "1e-2", "0.010"])) == {"0.01"}


@given(st.lists(TEXTS))
def test_a_column_is_spelt_as_each_of_its_cells_would_be(texts):
    column = pa.array(texts, pa.string())
    for of_column, of_text in [
        (identity.canonical_texts, identity.canonical),
        (identity.texts_by_value, identity.by_value),
        (identity.label_keys, identity.label_key),
    ]:
        assert of_column(column).to_pylist() == list(map(of_text, texts))
        assert of_column(of_column(column)).equals(of_column(column))


def two_weeks(folder, table, as_float):
    """pandas writes whole numbers as 1000.0 once a column has a gap."""
    half = len(table) // 2
    save(folder / "weeks/1.csv", table[:half].to_csv(index=False))
    save(folder / "weeks/2.csv", table[half:].astype({as_float: float}).to_csv(index=False))
    return "weeks"


def test_a_customer_is_on_one_side_however_the_files_spell_it(tmp_path):
    table = pd.DataFrame({"id": [*range(1000, 1200)] * 2, "x": range(400), "y": [0, 1] * 200})
    train = two_weeks(tmp_path, table, "id")
    prepared, _ = prepare(tmp_path, train=train, group="id", valid=0.3)
    trains, validates = ({*columns(prepared, name)["id"]} for name in ("train", "valid"))
    assert (len(trains | validates), trains & validates) == (200, set())


@pytest.mark.parametrize("keys", [{"filter": "code != 7"}, {"filter": "code not in ('7.0')"}])
def test_a_filter_finds_a_category_in_both_spellings(tmp_path, keys):
    table = pd.DataFrame({"code": [7, 8, 9] * 4, "y": [0, 1] * 6})
    train = two_weeks(tmp_path, table, "code")
    prepared, _ = prepare(tmp_path, train=train, categorical="code", **keys)
    assert columns(prepared)["code"] == ["8", "9"] * 4


def test_a_missing_code_is_found_in_both_spellings(tmp_path):
    train = two_weeks(tmp_path, pd.DataFrame({"code": [-1, 8] * 2, "y": [0, 1] * 2}), "code")
    prepared, _ = prepare(tmp_path, train=train, categorical="code", missing=[-1])
    assert columns(prepared)["code"] == [None, "8"] * 2


@pytest.mark.parametrize("is_parquet", [False, True])
@pytest.mark.parametrize(
    ("condition", "n_kept"),
    [
        (f"id != {LONG + 300}", 399),
        (f"id > {LONG + 300}", 99),
        (f"id in ({LONG + 1}, {LONG + 2})", 2),
    ],
)
def test_a_filter_on_long_ids_is_exact(tmp_path, is_parquet, condition, n_kept):
    table = pd.DataFrame({"id": LONG + np.arange(400), "x": range(400), "y": [0, 1] * 200})
    content = table.to_parquet() if is_parquet else table.to_csv(index=False)
    assert prepare(tmp_path, content, filter=condition, ignore="id")[1]["rows"] == {"train": n_kept}


@pytest.mark.parametrize("is_parquet", [False, True])
def test_long_labels_are_the_classes_that_the_file_has(tmp_path, is_parquet):
    table = pd.DataFrame({"x": range(60), "y": LONG + np.arange(60) % 6})
    prepared, _ = prepare(tmp_path, table.to_parquet() if is_parquet else table.to_csv(index=False))
    assert prepared.target.classes == [str(LONG + at) for at in range(6)]


@pytest.mark.parametrize("code", [99999999, LONG + 1])
def test_a_missing_code_spares_its_neighbours(tmp_path, code):
    table = pd.DataFrame({"x": [code - 1, code, code + 1, 5], "y": [0, 1] * 2})
    prepared, _ = prepare(tmp_path, table.to_csv(index=False), missing=[code], numeric="x")
    assert [x is None for x in columns(prepared)["x"]] == [False, True, False, False]


@pytest.mark.parametrize("spellings", [["Fraud"], ["Fraud", "fraud"], ["FRAUD ", "Fraud"]])
def test_the_positive_class_does_not_depend_on_spelling(tmp_path, spellings):
    table = pd.DataFrame({"x": range(12), "y": ["clean"] * 10 + (spellings * 2)[:2]})
    prepared, summary = prepare(tmp_path, table.to_csv(index=False))
    assert [label.lower() for label in prepared.target.classes] == ["clean", "fraud"]
    assert not summary["warnings"]


@pytest.mark.parametrize("dtype", [int, float, str])
def test_the_positive_class_does_not_depend_on_storage(tmp_path, dtype):
    table = pd.DataFrame({"x": range(9), "y": pd.Series([9, 9, 10] * 3).astype(dtype)})
    assert prepare(tmp_path, table.to_parquet())[0].target.classes == ["9", "10"]


def test_a_guessed_positive_class_that_is_the_commoner_is_warned_of(tmp_path):
    content = "x,y\n" + "1,good\n" * 8 + "2,bad\n" * 2
    (warning,) = prepare(tmp_path, content)[1]["warnings"]
    assert re.search("'good', though 80%.*data.positive", warning)
    assert not prepare(tmp_path, content, positive="good")[1]["warnings"]


def test_groups_on_both_sides_of_a_time_split_are_counted_or_kept_apart(tmp_path):
    ids = [*range(30)] * 2 + [*range(20, 50)]
    table = pd.DataFrame({"id": ids, "day": range(90), "x": 1, "y": [0, 1] * 45})
    keys = {"group": "id", "time": "day", "valid_from": "60", "valid": 0.2}
    _, summary = prepare(tmp_path, table.to_csv(index=False), **keys)
    assert re.search("10 of the 30 groups of 'id'.*data.separate_groups", *summary["warnings"])

    prepared, summary = prepare(tmp_path, separate_groups=True, **keys)
    assert columns(prepared, "valid")["id"] == [str(n) for n in range(30, 50)]
    assert (summary["warnings"], summary["left_out"]) == ([], {"train": {"group in training": 10}})
    with pytest.raises(InputError, match="leaves no valid row"):
        prepare(
            tmp_path,
            table.assign(id=ids[:30] * 3).to_csv(index=False),
            separate_groups=True,
            **keys,
        )
