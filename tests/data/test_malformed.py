"""Malformed rows: where they are said to be, and what becomes of them."""

import csv
import io

import pandas as pd
import pytest
from reading import columns, prepare, row_numbers, save

from shardfit import InputError
from shardfit.data.formats import text

MESSY = (
    "Loans\n\nx,note,y\n"
    '0,"two\nlines",a\n'
    "=1+1,too,many,cells\n"  # line 6
    "\n"
    '1,"never closed,b\n'  # line 8
    "1,c,b\n"
    "2\n"  # line 10
    + "".join(f'{number},"c",a\n' for number in range(2, 30))
    + "oops,c,b\n"  # line 39
)


def rejects(table, summary):
    return list(csv.DictReader(io.StringIO(table.folder.read(summary["rejects"]).decode())))


@pytest.mark.parametrize("chunk_bytes", [7, 1 << 20])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_allowed_rows_are_kept_aside_and_take_no_number(
    tmp_path, monkeypatch, chunk_bytes, line_end
):
    monkeypatch.setattr(text, "_CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(text, "_FIRST_CHUNK_BYTES", max(chunk_bytes, 100))
    table, summary = prepare(tmp_path, MESSY.replace("\n", line_end), max_malformed=0.2)
    assert columns(table)["x"] == row_numbers(table) == list(range(30))
    assert summary["left_out"] == {"train": {"malformed": 4}}
    kept = rejects(table, summary)
    assert {row["file"] for row in kept} == {str(tmp_path / "train.csv")}
    assert [(row["line"], row["column"], row["reason"][:29], row["text"]) for row in kept] == [
        ("6", "", "expected 3 cells, but found 4", "'=1+1,too,many,cells"),
        ("8", "", "a quote is opened and never c", '1,"never closed,b'),
        ("10", "", "expected 3 cells, but found 1", "2"),
        ("39", "x", "'oops' is not a number", "oops,c,b"),
    ]


@pytest.mark.parametrize(
    ("share", "message"),
    [(0, r"train\.csv, line 6: expected 3.*data\.max_malformed"), (0.1, "4 of 34 rows.*line 6")],
)
def test_more_than_is_allowed_stops_the_run_and_leaves_nothing(tmp_path, share, message):
    with pytest.raises(InputError, match=message):
        prepare(tmp_path, MESSY, max_malformed=share)
    assert not [path for path in (tmp_path / "runs").rglob("*") if path.is_file()]


def test_text_after_a_million_numbers_is_a_malformed_row(tmp_path):
    content = "x,y\n" + "1,0\n2,1\n" * 500_000 + "unknown,1\n3,0\n"
    with pytest.raises(InputError, match="line 1000002, column 'x': 'unknown' is not a number"):
        prepare(tmp_path, content)
    _, summary = prepare(tmp_path, max_malformed=1e-6)
    assert summary["rows"] == {"train": 1_000_001}
    assert "line 1000002, column 'x': 'unknown'" in summary["warnings"][0]


def test_other_formats_and_inputs_share_the_rejects_file(tmp_path):
    save(tmp_path / "test", pd.DataFrame({"x": ["1", "-"], "y": "a"}).to_parquet())
    content = '{"x": 1, "y": "a"}\n\n{"x": 2,\n{"x": "\\ud800"}\n{"y": "b"}\n'
    table, summary = prepare(tmp_path, content, test="test", max_malformed=0.5)
    assert columns(table) == {"x": [1, None], "y": ["a", "b"]}
    assert [(row["line"], row["text"]) for row in rejects(table, summary)] == [
        ("3", '{"x": 2,'),
        ("4", '{"x": "\\ud800"}'),
        ("2", "{'x': '-', 'y': 'a'}"),
    ]
