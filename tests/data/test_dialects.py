"""Files as people save them: each gives the values of a clean one, or a message with a job key."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import columns, prepare, row_numbers, save

from shardfit import InputError
from shardfit.data import limits
from shardfit.data.formats import json_lines, records, text, workbook

TABLE = pd.DataFrame(
    {
        "zip": ["01234", "99501", "00007", "10115"],
        "amount": [1234.5, -0.25, np.nan, 2000000.0],
        "city": ["Zürich", 'a "b", c;\nd', None, "São Paulo"],
        "opened": pd.to_datetime(["1970-01-02", "2024-01-31", None, "1969-12-31"]),
        "active": [True, False, True, True],
        "y": ["no", "yes", "no", "yes"],
    }
)
NAMES = list(TABLE)
TYPES = ["category", "number", "category", "date", "boolean", "category"]
VALUES = pa.Table.from_pandas(TABLE).to_pydict() | {"opened": [1, 19753, None, -1]}


def as_csv(table=TABLE, encoding="utf-8", **options):
    return table.to_csv(**{"index": False} | options).encode(encoding)


def with_amounts(*amounts, **options):
    return as_csv(TABLE.assign(amount=[*amounts[:2], "", amounts[2]]), **options)


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def as_arrow(new_writer, strings=None):
    table, sink = pa.Table.from_pandas(TABLE), io.BytesIO()
    table = table.set_column(2, "city", table["city"].cast(strings or pa.string()))
    with new_writer(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=3)
    return sink.getvalue()


def as_xlsx(**sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append([None if pd.isna(cell) else cell for cell in row])
    book.save(buffer)
    return buffer.getvalue()


CLEAN, HEADLESS, ROWS = as_csv(), as_csv(header=False), [NAMES, *TABLE.to_numpy().tolist()]
PLAIN_ROWS = CLEAN.replace(b";\nd", b";\0d")  # in which every line break ends a row


def with_line_ends(end):
    return PLAIN_ROWS.replace(b"\n", end).replace(b"\0", b"\n")


FORMS = {
    "clean": (CLEAN, {}, "text in utf-8, separated by commas"),
    "pipes": (as_csv(sep="|"), {}, "pipes"),
    "tabs": (as_csv(sep="\t"), {}, "tabs"),
    "hive": (as_csv(sep="\x01"), {}, "Ctrl-A"),
    "own delimiter": (as_csv(sep="^"), {"delimiter": "^"}, "'^'"),
    "spaces": (as_csv(sep=" "), {"delimiter": " "}, "' '"),
    "decimal commas": (as_csv(sep=";", decimal=","), {}, "semicolons, decimal commas"),
    "quoted decimal commas": (as_csv(decimal=","), {}, "commas, decimal commas"),
    "thousands commas": (with_amounts("1,234.5", "-.25", "2,000,000"), {}, ""),
    "thousands points": (with_amounts("1.234,5", "-0,25", "2.000.000", sep=";"), {}, "decimal"),
    "thousands spaces": (with_amounts("1\xa0234,5", "\u22120,25", "2 000 000"), {}, "decimal"),
    "accounts": (with_amounts("$1,234.50", "(0.25)", "2'000'000 €"), {}, ""),
    "ledger": (with_amounts("123450%", "0.25-", "20,00,000"), {}, ""),
    "bom": (as_csv(encoding="utf-8-sig"), {}, "utf-8"),
    "utf-16": (as_csv(encoding="utf-16", sep="\t"), {}, "utf-16"),
    "utf-16 without a mark": (as_csv(encoding="utf-16-be"), {}, "utf-16-be"),
    "utf-32": (as_csv(encoding="utf-32"), {}, "utf-32"),
    "windows-1252": (as_csv(encoding="cp1252"), {}, "windows-1252"),
    "own encoding": (as_csv(encoding="cp500"), {"encoding": "cp500"}, "cp500"),
    "crlf": (with_line_ends(b"\r\n"), {}, ""),
    "bare cr": (with_line_ends(b"\r"), {}, ""),
    "empty rows": (with_line_ends(b"\n\n,,,,,\n \n,,\n"), {}, ""),
    "trailing delimiters": (with_line_ends(b",\n"), {}, ""),
    "but not in the header": (with_line_ends(b",\n").replace(b"y,\n", b"y\n"), {}, ""),
    "padded quotes": (as_csv(quoting=csv.QUOTE_ALL).replace(b'","', b'" , "'), {}, ""),
    "title rows": (b"Loans; all, 2024\n\nTarget,y\n" + CLEAN, {}, "2 title rows skipped"),
    "padded title": (b"Loans,,,,,\n,,,,,\n" + CLEAN, {}, "1 title row skipped"),
    "two header rows": (b"a,a,b,b,c,c\n" + CLEAN, {}, "1 title row"),
    "excel's sep line": (b"sep=;\n" + as_csv(sep=";"), {}, "semicolons"),
    "skipped rows": (b'y,"\n1,2\n' + CLEAN, {"skip_rows": 2}, ""),
    "no header": (HEADLESS, {"columns": NAMES}, "no header row, names from data.columns"),
    "junk line": (b"|1x3 Cross validator\n" + HEADLESS, {"columns": NAMES}, "1 title row"),
    "a header after all": (as_csv(TABLE.iloc[:, ::-1]), {"columns": NAMES}, ""),
    "repeated names": (b"a,a,a,a,a,y\n" + HEADLESS, {"columns": NAMES, "header": True}, ""),
    "day first": (as_csv(date_format="%d/%m/%Y"), {}, "dates as %d/%m/%Y"),
    "month first": (as_csv(date_format="%m-%d-%Y %I:%M %p"), {}, "dates as %m/%d/%Y"),
    "dotted dates": (as_csv(date_format="%d.%m.%Y"), {}, ""),
    "sas dates": (as_csv(date_format="%d%b%Y:%H:%M:%S"), {}, ""),
    "own dates": (as_csv(date_format="%Y%m%d"), {"date_format": "%Y%m%d"}, "%Y%m%d"),
    "own times": (as_csv(date_format="%Hh %d/%m/%y"), {"date_format": "%Hh %d/%m/%y"}, ""),
    "gzip in two members": (gzip.compress(CLEAN[:50]) + gzip.compress(CLEAN[50:]), {}, ""),
    "bzip2": (bz2.compress(CLEAN), {}, ""),
    "xz": (lzma.compress(CLEAN), {}, ""),
    "zstd": (pa.compress(CLEAN, "zstd", asbytes=True), {}, ""),
    "zip": (zipped(**{"a/t.csv": CLEAN, "__MACOSX/a/._t.csv": b"\0"}), {}, ""),
    "parquet": (TABLE.to_parquet(), {}, "Parquet"),
    "parquet with dates as text": (TABLE.astype({"opened": "string"}).to_parquet(), {}, ""),
    "arrow": (as_arrow(pa.ipc.new_file, pa.string_view()), {}, "Arrow"),
    "arrow stream": (as_arrow(pa.ipc.new_stream), {}, "Arrow"),
    "json lines": (TABLE.to_json(orient="records", lines=True, date_format="iso"), {}, "JSON"),
    "xlsx": (as_xlsx(loans=[["Loans"], [], *ROWS[:3], [], *ROWS[3:]]), {}, "sheet 'loans'"),
    "one of two sheets": (as_xlsx(a=[["x"]], b=ROWS), {"sheet": "b", "decimal": ","}, "'b'"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_values_and_row_numbers_of_a_clean_file(tmp_path, form):
    content, keys, described = FORMS[form]
    table, summary = prepare(tmp_path, content, **keys)
    assert table.types == dict(zip(NAMES, TYPES, strict=True))
    assert columns(table) == VALUES
    assert row_numbers(table) == [0, 1, 2, 3]
    assert described in summary["dialects"]["train"]
    is_guessed = ["Set data.encoding" in warning for warning in summary["warnings"]]
    assert is_guessed == [True] * (form == "windows-1252")


REFUSALS = {
    "1,234": ('x,y\n5,a\n"1,234",b\n', {"max_malformed": 0.9}, "line 3.*'1,234'.*data.decimal"),
    "1.234": ("x;y\n5;a\n1.234;b\n", {}, "line 3.*'1.234'.*data.decimal"),
    "two marks": ("x;y\n1,5;a\n2,5;a\n1.5;b\n", {}, "line 4.*'1.5'.*data.decimal"),
    "01/02/2024": ("x,y\n01/02/2024,a\n01/03/2024,b\n", {}, "line 2.*data.date_format"),
    "a first row of data": (HEADLESS, {}, "no column 'y'.*no header row.*data.columns"),
    "y as a value": ("1,n\n2,y\n3,n\n", {}, "no column 'y'.*data.columns"),
    "unknown delimiter": (as_csv(sep="^"), {}, "data.delimiter"),
    "repeated names": ("x,x,y\n1,2,a\n", {}, "named 'x'.*data.columns and set data.header"),
    "two encodings": ("x,y\nü,a\n".encode() + b"\xfc,b\n", {}, "line 3, column 'x'.*data.encoding"),
    "cut utf-16": (as_csv(encoding="utf-16")[:-1], {}, "cannot be read"),
    "cut zstd": (pa.compress(CLEAN, "zstd", asbytes=True)[:-9], {}, "cannot be read"),
    "cut bzip2": (bz2.compress(CLEAN)[:-9], {}, "cannot be read"),
    "cut zip": (zipped(a=CLEAN)[:-9], {}, "cannot be read"),
    "cut arrow": (as_arrow(pa.ipc.new_file)[:-9], {}, "cannot be read"),
    "zip of two": (zipped(a=CLEAN, b=CLEAN), {}, "holds 'a', 'b'"),
    "two sheets": (as_xlsx(a=ROWS, b=ROWS), {}, "sheets 'a', 'b'.*data.sheet"),
    "no such sheet": (as_xlsx(a=ROWS), {"sheet": "b"}, "data.sheet.*no 'b'"),
    "damaged workbook": (zipped(**{"xl/workbook.xml": "<"}), {}, "damaged workbook"),
    "json": (TABLE.to_json(orient="records", date_format="iso"), {}, "JSON Lines"),
    "nested json": ('{"x": [1], "y": 1}\n', {}, "line 1, column 'x'.*data.ignore"),
    "binary": (b"\x89PNG\0\0\0\1", {}, "is not text"),
    "no header file": (HEADLESS, {"header": "no"}, "data.header must be true, false or a file"),
    "too wide": ("y" + ",x" * limits.MAX_COLUMNS, {}, "100,001 columns.*limit"),
    "bad delimiter": (CLEAN, {"delimiter": "||"}, "delimiter must be one"),
    "bad encoding": (CLEAN, {"encoding": "zip"}, "encoding must be the name"),
    "bad date format": (CLEAN, {"date_format": "dd/mm/yyyy"}, "date_format must be a pattern"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_what_cannot_be_read_for_sure_is_refused_with_its_cause(tmp_path, case):
    content, keys, message = REFUSALS[case]
    with pytest.raises(InputError, match=message):
        prepare(tmp_path, content, **keys)


@pytest.mark.parametrize(
    ("content", "keys", "values"),
    [
        ('x,y\n5,a\n"1,234",b\n', {"decimal": "."}, [5, 1234]),
        ('x,y\n5,a\n"1,234",b\n', {"decimal": ","}, [5, 1.234]),
        ('x,z,y\n5,0.5,a\n"1,234",1,b\n', {}, [5, 1234]),
        ("x;z;y\n5;0,5;a\n1.234;1;b\n", {}, [5, 1234]),
        ("x,y\n5,a\n1.234,b\n", {}, [5, 1.234]),
        ("x,y\n01/02/1970,a\n01/01/1970,b\n", {"date_format": "%m/%d/%Y"}, [1, 0]),
        ("x,z,y\n01/02/1970,13/01/1970,a\n,,b\n", {}, [31, None]),
        ("x,y\n1970-01-02T06:00:00+06:00,a\n1970-01-01 18:00,b\n", {}, [1, 0.75]),
        ("x,y\n1970-01-02,a\n31.12.9999,b\n", {"missing": ["9999-12-31"]}, [1, None]),
        ("x,y\n007,a\n12,b\n", {"numeric": "x"}, [7, 12]),
        ("x,y\n007,a\n01.5,b\n", {}, [7, 1.5]),
        ("x,y\ninf,a\n-Infinity,b\n1e999,a\n", {}, [np.inf, -np.inf, np.inf]),
        ("x,y\n.,a\nNone,b\n NA ,a\n1,a\n", {}, [None, None, None, 1]),
        ("x,y\nNA,a\nDE,b\n?,a\nnull,b\n\\N,a\n", {}, ["NA", "DE", None, None, None]),
        ("x,y\nNA,a\nred,b\n,a\nNone,b\n", {}, ["NA", "red", None, "None"]),
        ("x,y\nNA,a\nb,b\n,a\n", {}, ["NA", "b", None]),
        ("x,y\nNA,a\nDE,b\n", {"missing": "NA"}, [None, "DE"]),
        ("x,y\nNA,a\nEMEA,b\n", {"categorical": "x"}, ["NA", "EMEA"]),
        ('x,y\n5" nail,a\n"a"b,b\n6",a\n', {}, ['5" nail', "ab", '6"']),
        (b"x,z,y\n\xc3\xbc,\xfc,a\nb,,b\n", {"ignore": "z"}, ["ü", "b"]),
    ],
)
def test_a_key_or_another_cell_settles_what_a_cell_means(tmp_path, content, keys, values):
    assert columns(prepare(tmp_path, content, **keys)[0])["x"] == values


@pytest.mark.parametrize(("encoding", "city"), [("cp1250", "Łódź"), ("cp1251", "Москва")])
def test_a_code_page_is_warned_of_until_it_is_stated(tmp_path, encoding, city):
    content = f"x,y\n{city},a\nb,b\n".encode(encoding)
    (warning,) = prepare(tmp_path, content)[1]["warnings"]
    assert re.search("train.csv is not Unicode.*data.encoding", warning)
    table, summary = prepare(tmp_path, content, encoding=encoding)
    assert (columns(table)["x"], summary["warnings"]) == ([city, "b"], [])


@pytest.mark.parametrize("is_parquet", [False, True])
def test_dates_with_a_short_year_are_read_with_a_warning(tmp_path, is_parquet):
    frame = pd.DataFrame({"x": ["9/17/17", "1/2/70"], "y": ["a", "b"]})
    content = frame.to_parquet() if is_parquet else frame.to_csv(index=False)
    table, summary = prepare(tmp_path, content)
    assert (table.types["x"], columns(table)["x"]) == ("date", [17426, 1])
    assert re.search("two digits.*'9/17/17'.*data.date_format", summary["warnings"][0])
    assert not prepare(tmp_path, content, date_format="%m/%d/%y")[1]["warnings"]


def test_an_encoding_that_shows_late_is_read_and_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_FIRST_CHUNK_BYTES", 64)
    content = "x,y\n" + "a,0\n" * 2000 + "café €,1\n"
    table, summary = prepare(tmp_path, content.encode("cp1252"))
    assert columns(table)["x"][-1] == "café €"
    assert "windows-1252" in summary["dialects"]["train"]


def test_a_json_key_that_shows_late_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "_LINES_FOR_NAMES", 2)
    table, summary = prepare(tmp_path, '{"y": 0}\n{"y": 1, "x": 2}\n{"x": 3, "z": 1, "y": 0}')
    assert columns(table) == {"y": [0, 1, 0], "x": [None, 2, 3]}
    assert re.search("keys not read.*'z'", summary["dialects"]["train"])


def test_columns_without_names_are_numbered(tmp_path):
    table, _ = prepare(tmp_path, "1,5;a\n2,5;b\n", header=False, target="column_2")
    assert columns(table) == {"column_1": [1.5, 2.5], "column_2": ["a", "b"]}


def test_a_hadoop_folder_is_named_by_its_pig_header_which_the_cache_watches(tmp_path):
    parts = {"part-0": as_csv(TABLE[:2], header=False, sep="|"), "part-1": b"", "_SUCCESS": b""}
    parts |= {"part-2.bz2": bz2.compress(as_csv(TABLE[2:], header=False)), ".part-0.crc": b"\0"}
    for name, content in (parts | {".pig_header": "|".join(NAMES)}).items():
        save(tmp_path / "out" / name, content)
    table, summary = prepare(tmp_path, train="out")
    assert columns(table) == VALUES
    assert "names from .pig_header (1 file)" in summary["dialects"]["train"]
    save(tmp_path / "out/.pig_header", "|".join(["code", *NAMES[1:]]))
    assert columns(prepare(tmp_path, train="out")[0])["code"] == VALUES["zip"]


@pytest.mark.parametrize("delimiter", ["|", "\n"])
def test_a_header_file_has_its_own_delimiter_and_is_no_part(tmp_path, delimiter):
    save(tmp_path / "data/names", delimiter.join(NAMES))
    save(tmp_path / "data/rows", HEADLESS)
    save(tmp_path / "test.csv", CLEAN)
    table, _ = prepare(tmp_path, train="data", header="data/names", test="test.csv")
    assert columns(table) == columns(table, "test") == VALUES


def test_hive_keys_that_vary_are_columns_which_the_cache_watches(tmp_path):
    root = tmp_path / "set=train"
    save(root / "land=A%2FB/year=2023/0", pd.DataFrame({"x": [1], "y": "a"}).to_parquet())
    last = save(root / "land=__HIVE_DEFAULT_PARTITION__/year=2024/0", "x,y\n,\n2,b\n")
    table, _ = prepare(tmp_path, train=root.name)
    expected = {"x": [1, 2], "y": ["a", "b"], "land": ["A/B", None], "year": [2023, 2024]}
    assert (columns(table), row_numbers(table)) == (expected, [0, 1])
    last.parent.rename(last.parent.with_name("year=2025"))
    assert columns(prepare(tmp_path, train=root.name)[0])["year"] == [2023, 2025]
    save(tmp_path / "test.csv", "x,year,y\n1,2026,a\n")
    assert prepare(tmp_path, train=root.name, test="test.csv")[0].features == ["x", "year"]


def test_parquet_parts_may_differ_in_order_and_in_types(tmp_path):
    day = pa.array([1], pa.date32())
    noon = pa.array([36 * 3600], pa.timestamp("s", "Asia/Tokyo"))
    parts = [
        {"x": ["1"], "when": day, "code": ["a"], "y": [0]},
        {"y": [1.0], "code": [7], "when": noon, "x": pa.array([2], pa.int8())},
        {"x": pa.nulls(1), "when": ["1970-01-03"], "code": pa.nulls(1), "y": [True]},
    ]
    for number, part in enumerate(parts):
        pq.write_table(pa.table(part), tmp_path / f"{number}.parquet")
    assert columns(prepare(tmp_path, train="*.parquet")[0]) == {
        "x": [1, 2, None],
        "when": [1, 1.5, 2],
        "code": ["a", "7", None],
        "y": [0, 1, 1],
    }


def test_a_part_that_is_ambiguous_alone_follows_the_others(tmp_path):
    save(tmp_path / "data/1", "x;d;y\n1,234;02/01/1970;a\n")
    save(tmp_path / "data/2", "x;d;y\n0,5;13/01/1970;b\n")
    table, _ = prepare(tmp_path, train="data", test="data/1")
    assert columns(table) == {"x": [1.234, 0.5], "d": [1, 12], "y": ["a", "b"]}
    assert columns(table, "test") == {"x": [1.234], "d": [1], "y": ["a"]}


@pytest.mark.parametrize(
    ("keys", "classes"), [({}, ["no", "YES"]), ({"positive": "Yes"}, ["not Yes", "Yes"])]
)
def test_a_label_is_the_same_in_any_case_and_any_set(tmp_path, keys, classes):
    save(tmp_path / "test.csv", "x,y\n1,yEs\n2,NO\n")
    content = "x,y\n1,YES\n2,no\n3,yes\n4,No\n5,YES\n6,no\n"
    table, summary = prepare(tmp_path, content, test="test.csv", **keys)
    assert table.target.classes == classes
    assert table.target.encode(pa.array(columns(table)["y"])).tolist() == [1, 0] * 3
    assert summary["class_rows"]["test"] == dict.fromkeys(classes, 1)
    assert not summary["absent_labels"] + summary["warnings"]


def test_labels_that_differ_only_by_case_can_be_kept_apart(tmp_path):
    with pytest.raises(InputError, match=r"tell 'a', 'A' apart.*data\.categorical"):
        prepare(tmp_path, "x,y\n1,a\n2,A\n")
    assert prepare(tmp_path, categorical="y")[0].target.classes == ["A", "a"]
    assert prepare(tmp_path, positive="a", negative="A")[0].target.classes == ["A", "a"]


def test_numbers_stored_as_text_are_one_label_however_spelt(tmp_path):
    content = pd.DataFrame({"x": 1, "y": ["1", "1.0", "0", "1"]}).to_parquet()
    assert prepare(tmp_path, content)[1]["class_rows"] == {"train": {"0": 1, "1": 3}}


def test_a_label_that_only_the_test_rows_have_is_reported(tmp_path):
    save(tmp_path / "test.csv", "x,y\n1,bad.\n2,good\n")
    _, summary = prepare(tmp_path, "x,y\n1,bad\n2,good\n", positive="bad", test="test.csv")
    assert re.search("data.test.*'bad.'.*count as 'not bad'", summary["warnings"][0])


def test_classes_are_counted_when_there_are_too_many_labels_to_keep(tmp_path):
    content = "x,y\n" + "".join(f"1,{number}\n" for number in range(12_000))
    _, summary = prepare(tmp_path, content, positive=[7, -1])
    assert list(summary["class_rows"]["train"].values()) == [11_999, 1]
    assert summary["absent_labels"] == ["-1"]


@pytest.mark.parametrize("row", ["{long},b\n", '{{"x": "{long}"}}\n'])
def test_a_row_beyond_the_limit_is_refused(tmp_path, monkeypatch, row):
    for module in (text, records, json_lines):
        monkeypatch.setattr(module, "MAX_ROW_BYTES", 1000)
    monkeypatch.setattr(text, "_CHUNK_BYTES", 500)
    monkeypatch.setattr(text, "_FIRST_CHUNK_BYTES", 500)
    start = '{"x": 1, "y": 1}\n' * 1500 if row.startswith("{{") else "x,y\n" + "1,a\n" * 1499
    with pytest.raises(InputError, match="line 1501: a row, or a cell, is over the limit"):
        prepare(tmp_path, start + row.format(long="z" * 2000))


def test_a_cell_of_megabytes_is_read(tmp_path):
    long = "a,\n" * 1_500_000 + "z"
    assert columns(prepare(tmp_path, f'x,y\nb,0\n"{long}",1\nc,0\n')[0])["x"] == ["b", long, "c"]


def test_a_workbook_that_unpacks_beyond_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to over"):
        prepare(tmp_path, as_xlsx(a=ROWS))


def test_shifus_files_are_read_with_their_header_files(public_data, tmp_path):
    pig, unit = public_data / "shifu/bagging-pmml", public_data / "shifu/unittest-2014"
    inputs = {"train": str(pig / "DataSet1"), "test": str(pig / "EvalSet1")}
    assert prepare(tmp_path, target="diagnosis", **inputs)[1]["class_rows"] == {
        "train": {"B": 275, "M": 154},
        "test": {"B": 82, "M": 58},
    }
    inputs = {"train": str(unit / "wdbc.train"), "header": str(unit / "wdbc.header")}
    table, _ = prepare(tmp_path, target="diagnosis", **inputs)
    assert columns(table)["mean_radius"][:2] == [17.99, 20.57]


def test_adults_test_labels_are_explained_and_can_be_listed(public_data, tmp_path):
    keys = {
        "train": str(public_data / "adult/adult.data.gz"),
        "test": str(public_data / "adult/adult.test.gz"),
        "columns": [*(f"x{number}" for number in range(14)), "y"],
    }
    for labels in ({}, {"positive": ">50K"}):
        with pytest.raises(InputError, match=r"'<=50K\.'.*data\.positive"):
            prepare(tmp_path, **keys, **labels)
    labels = {"positive": [">50K", ">50K."], "negative": ["<=50K", "<=50K."]}
    table, summary = prepare(tmp_path, **keys, **labels)
    assert summary["rows"] == {"train": 32_561, "test": 16_281}
    assert columns(table)["x1"].count(None) == 1836


@pytest.mark.parametrize(
    ("cells", "keys", "is_missing", "is_told"),
    [
        (["EMEA", "NA", "APAC"], {}, True, True),
        (["EMEA", "NA", "APAC"], {"missing": "NA"}, True, False),
        (["EMEA", "NA", "APAC"], {"categorical": "x"}, False, False),
        (["EMEA", "NA", ""], {}, False, False),
        (["DE", "NA", "FR"], {}, False, False),
    ],
)
def test_na_is_never_silently_missing_among_categories(tmp_path, cells, keys, is_missing, is_told):
    rows = "".join(f"{cell},{at % 2}\n" for at, cell in enumerate(cells))
    table, summary = prepare(tmp_path, f"x,y\n{rows}", **keys)
    assert columns(table)["x"][1] == (None if is_missing else "NA")
    assert any("NA is read as missing in 'x'" in text for text in summary["warnings"]) == is_told
