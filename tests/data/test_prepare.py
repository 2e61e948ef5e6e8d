"""Reading raw files: what the rows become, what is left out, and what is refused."""

import csv
import gzip
import io
import re
import tempfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import make_table, run_steps, write_job
from hypothesis import given
from hypothesis import strategies as st
from reading import columns, prepare

from shardfit import InputError
from shardfit.data.shards import PreparedTable


def as_csv(table, **options):
    return table.to_csv(**{"index": False} | options).encode()


FORMS = {
    "tabs": lambda t: as_csv(t, sep="\t"),
    "semicolons": lambda t: as_csv(t, sep=";"),
    "gzip": lambda t: gzip.compress(as_csv(t)),
    "windows": lambda t: b"\xef\xbb\xbf" + as_csv(t, lineterminator="\r\n"),
    "all quoted": lambda t: as_csv(t, quoting=csv.QUOTE_ALL),
    "padded": lambda t: as_csv(t).replace(b",", b" , "),
    "blank lines": lambda t: b"\n\n" + as_csv(t, lineterminator="\n\n"),
    "lines of spaces": lambda t: as_csv(t, lineterminator="\n  \n"),
    "no last newline": lambda t: as_csv(t).rstrip(),
    "pandas index": lambda t: as_csv(t, index=True),
    "parquet": lambda t: t.to_parquet(),
    "parquet with index": lambda t: t.set_axis(t.index**2).to_parquet(),
    "parquet dictionaries": lambda t: t.astype({"city": "category", "y": "category"}).to_parquet(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_its_values(tmp_path, form):
    table = make_table(n_rows=200)
    prepared, _ = prepare(tmp_path, FORMS[form](table))
    assert columns(prepared) == pa.Table.from_pandas(table).to_pydict()
    assert list(prepared.types.values()) == ["number"] * 3 + ["category", "boolean", "category"]


@pytest.mark.parametrize("location", ["parts", "parts/*", "parts/**/part-*"])
def test_folders_and_globs_are_read_in_name_order(tmp_path, location):
    folder, table = tmp_path / "odd [name]", make_table(n_rows=90)
    files = {
        "part-0.csv": b"",
        "part-1.csv.gz": gzip.compress(as_csv(table[:30])),
        "part-2.parquet": table[30:60].to_parquet(),
        "part-3.csv": as_csv(table[:0]),
        "z/part-4.tsv": as_csv(table[60:].iloc[:, ::-1], sep="\t"),
        "_SUCCESS": b"done",
        ".part-1.crc": b"\0",
    }
    for name, content in files.items():
        (folder / "parts" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "parts" / name).write_bytes(content)
    prepared, _ = prepare(folder, train=location)
    assert columns(prepared) == pa.Table.from_pandas(table).to_pydict()


def test_the_jobs_own_output_is_never_read_as_data(tmp_path):
    job = write_job(tmp_path, data={"train": "data"}, output="data/runs")
    (tmp_path / "data").mkdir()
    make_table().to_csv(tmp_path / "data/a.csv", index=False)
    assert not run_steps(job).cached
    assert run_steps(job).cached


@given(
    st.lists(st.text(max_size=8).map(lambda text: f"<{text}>"), min_size=2, max_size=20),
    st.sampled_from(",\t;|"),
    st.floats(allow_nan=False),
)
def test_any_text_and_number_survives_a_csv_file(texts, delimiter, number):
    buffer = io.StringIO()
    rows = [(text, repr(number), index % 2) for index, text in enumerate(texts)]
    csv.writer(buffer, delimiter=delimiter).writerows([('a,b;"c"', "n", "y"), *rows])
    with tempfile.TemporaryDirectory() as folder:
        found = columns(prepare(Path(folder), buffer.getvalue())[0])
    assert found['a,b;"c"'] == texts
    assert found["n"] == [number] * len(texts)


def test_missing_words_depend_on_the_type_and_the_job_can_add_more(tmp_path):
    text = "n,c,b,y\nNA,NA,TRUE,0\n?,?,,1\n-999.0,,false,0\n2,x,NA,1\n"
    found = columns(prepare(tmp_path, text)[0])
    assert found["n"] == [None, None, -999, 2]
    assert found["c"] == [None, None, None, "x"]
    assert found["b"] == [1, None, 0, None]
    found = columns(prepare(tmp_path, missing=["?", -999], categorical="c")[0])
    assert (found["n"], found["c"]) == ([None, None, None, 2], ["NA", None, None, "x"])


def test_typed_columns_keep_their_values(tmp_path):
    table = {
        "money": [Decimal("1.10"), None],
        "big": pa.array([2**63 + 1, 1], pa.uint64()),
        "nan": [np.nan, 1.0],
        "nothing": [None, None],
        "digits": ["007", "7"],
        "code": [1.0, 2.0],
        "wait": pa.array([1500, None], pa.duration("ms")),
        "narrow": pa.array([-999.9, 0.5], pa.float32()),
        "y": [True, False],
    }
    pq.write_table(pa.table(table), tmp_path / "train.csv")
    prepared, _ = prepare(tmp_path, categorical=["code"], missing=[-999.9])
    assert columns(prepared) == table | {
        "money": [1.1, None],
        "big": [2.0**63, 1],
        "nan": [None, 1],
        "code": ["1", "2"],
        "wait": [1.5, None],
        "narrow": [None, 0.5],
    }
    assert prepared.target.classes == ["false", "true"]


def test_a_column_that_starts_empty_is_typed_by_its_first_value(tmp_path):
    prepared, _ = prepare(tmp_path, "late,never,y\n" + ",,0\n" * 100_000 + "word,,1\n")
    assert prepared.types == {"late": "category", "never": "number", "y": "number"}
    assert columns(prepared)["late"][-2:] == [None, "word"]


def test_a_few_numbers_and_a_word_are_categories_with_a_warning(tmp_path):
    prepared, summary = prepare(tmp_path, "stars,y\n1,a\n2,b\n3,a\nunrated,b\n")
    assert prepared.types["stars"] == "category"
    (warning,) = summary["warnings"]
    assert "'stars' is mostly numbers" in warning
    assert "'unrated'" in warning


def test_text_that_starts_as_parquet_does_is_text(tmp_path):
    assert columns(prepare(tmp_path, "PAR1,y\n1,a\n2,b\n")[0])["PAR1"] == [1, 2]


def test_missing_words_are_no_labels_in_parquet_either(tmp_path):
    prepared, summary = prepare(
        tmp_path, pd.DataFrame({"x": 1, "y": ["a", "NA", "b"]}).to_parquet()
    )
    assert prepared.target.classes == ["a", "b"]
    assert summary["left_out"] == {"train": {"missing target": 1}}


def test_a_file_without_a_header_takes_names_from_the_job(tmp_path):
    assert columns(prepare(tmp_path, "1,a\n2,b\n", columns=["x", "y"])[0])["x"] == [1, 2]


@pytest.mark.parametrize(
    ("labels", "keys", "task", "classes"),
    [
        (["no", "yes"], {}, "binary", ["no", "yes"]),
        (["1", "1.0", "-1"], {}, "binary", ["-1", "1"]),
        (["TRUE", "false", "True"], {}, "binary", ["false", "true"]),
        (["0", "-0", "20240101000000"], {}, "binary", ["0", "20240101000000"]),
        (["10", "9", "2"], {}, "multiclass", ["2", "9", "10"]),
        (["0.5", "1", "2"], {}, "regression", []),
        ([str(n) for n in range(31)], {}, "regression", []),
        (["1", "2", "3"], {"model": {"task": "regression"}}, "regression", []),
        (["bad", "good"], {"positive": "bad"}, "binary", ["not bad", "bad"]),
        (["0", "1.5", "7"], {"negative": [0]}, "binary", ["0", "not 0"]),
        (["NA", "EU"], {"positive": ["NA"]}, "binary", ["not NA", "NA"]),
        (["NA", "EU", "AS"], {"categorical": "y"}, "multiclass", ["AS", "EU", "NA"]),
    ],
)
def test_the_task_is_read_off_the_target(tmp_path, labels, keys, task, classes):
    prepared, summary = prepare(tmp_path, "x,y\n" + "".join(f"1,{y}\n" for y in labels * 3), **keys)
    assert (prepared.target.task, prepared.target.classes) == (task, classes)
    assert summary["rows"] == {"train": 3 * len(labels)}


def test_rows_left_out_are_counted_by_reason_and_keep_the_others_numbers(tmp_path):
    text = "x,w,y\n1,1,a\n2,1,\n3,,NA\n4,,b\n5,0,a\n6,1,c\n7,2,b\n"
    (tmp_path / "test.csv").write_text("y,x,w,extra\nb,1,1,\nz,1,1,\n")
    prepared, summary = prepare(
        tmp_path, text, weight="w", positive="a", negative="b", test="test.csv"
    )
    assert summary["left_out"] == {
        "train": {
            "missing target": 2,
            "label in no class": 1,
            "missing weight": 1,
            "zero weight": 1,
        },
        "test": {"label in no class": 1},
    }
    (rows,) = prepared.read("train")
    assert rows.numbers.tolist() == [0, 6]
    assert prepared.target.encode(rows.column("y")).tolist() == [1, 0]


def test_the_validation_split_follows_the_seed_and_the_share(tmp_path):
    job = write_job(tmp_path, make_table(n_rows=4000), data={"valid": 0.25})

    def held_out(*overrides):
        table = PreparedTable.open(run_steps(job, *overrides, until="prepare").folder)
        return set(next(table.read("valid")).numbers)

    assert held_out() == held_out("output=elsewhere")
    assert 900 < len(held_out()) < 1100
    assert 180 < len(held_out() & held_out("seed=1")) < 320


GOOD = "x,y\n1,a\n2,b\n"
MANY = "x,y\n" + "".join(f"{n},{n % 2}\n" for n in range(30_000))


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (MANY + "oops,1\n", {}, "train.csv, line 30002, column 'x': 'oops' is not a number"),
        (MANY.replace("\n7,", "\n-,", 1), {}, "line 9, column 'x': '-' is not a number"),
        (GOOD + "3,a,extra\n", {}, "line 4: expected 2 cells, but found 3"),
        ('x,y\n1,a\n2,b\n3,"a\n4,b\n', {}, "line 4: a quote is opened and never closed"),
        ("x,x,y\n1,2,a\n", {}, "more than one column named 'x'"),
        ("y\na\nb\n", {}, "no column left to learn from"),
        ("x,y", {}, "is empty"),
        ("x,y\n1,\n", {}, "every row of"),
        ("x,y\n1,3\n2,1e200\n", {}, "line 3, column 'y': a target cannot be infinite or beyond"),
        ("x,y\n1,inf\n2,3\n", {}, "line 2, column 'y': a target cannot be infinite"),
        (
            "x,w,y\n1,1,a\n1,-2,b\n",
            {"weight": "w"},
            "line 3, column 'w': a weight cannot be negative",
        ),
        (GOOD, {"weight": "W"}, "data.weight: "),
        (GOOD, {"ignore": ["xx"]}, "has no column 'xx'. Did you mean 'x'?"),
        (GOOD, {"positive": ["c"]}, "Check data.positive"),
        (GOOD, {"positive": ["a"], "negative": ["a"]}, "both list 'a'"),
        (GOOD, {"model": {"task": "regression"}}, "holds text"),
        (GOOD + "3,c\n", {"model": {"task": "binary"}}, "'a', 'b', 'c'"),
        (GOOD, {"valid": 0.999}, "every row fell in the validation split"),
        (GOOD, {"test": "absent*.csv"}, "data.test: there are no data files"),
        (GOOD, {"columns": ["y"]}, "has 2 columns, but data.columns names 1"),
        (gzip.compress(MANY.encode())[:5000], {}, "train.csv cannot be read"),
        (make_table().to_parquet()[:5000], {}, "train.csv cannot be read"),
        (pd.DataFrame({"x": [[1]], "y": [1]}).to_parquet(), {}, "column 'x' has the type list"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_data_is_refused_with_its_place_and_leaves_nothing(tmp_path, content, keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        prepare(tmp_path, content, **keys)
    assert not [path for path in (tmp_path / "runs").rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("second", "message"), [("y\na\n", "no column 'x'"), ("x,z,y\n1,1,a\n", "'z'")]
)
def test_parts_with_other_columns_are_refused(tmp_path, second, message):
    (tmp_path / "a.csv").write_text(GOOD)
    (tmp_path / "b.csv").write_text(second)
    with pytest.raises(InputError, match=rf"b\.csv has .*{message}"):
        prepare(tmp_path, train="*.csv")
