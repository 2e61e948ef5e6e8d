"""What holds for any input of the readers and parsers that are our own."""

import csv
import io
import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import save

from shardfit import InputError
from shardfit.data.columns import Notation, convert
from shardfit.data.dates import DAY_FIRST, MONTH_FIRST, day_number
from shardfit.data.dialect import Dialect, Expected
from shardfit.data.formats import text
from shardfit.data.formats.records import Syntax, cut_into_blocks
from shardfit.data.reader import TableFile
from shardfit.data.vectors import as_matrix

NAMES = ["first", "second"]
AWKWARD = st.text('ab"\r\n,;|\t é€', max_size=6).map(lambda cell: f"<{cell}>")
LINE_ENDS = st.sampled_from(["\n", "\r\n", "\r"])
SIZES = st.integers(1, 40)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """The batches of some content, read a few bytes at a time."""
    path = tmp_path_factory.mktemp("properties") / "table"

    def batches(content, size, names=NAMES, **dialect):
        with patch.multiple(text, _FIRST_CHUNK_BYTES=8, _CHUNK_BYTES=size):
            file = TableFile(str(save(path, content)), Dialect(**dialect), Expected(names))
            return list(file.batches(names))

    return batches


def rows_of(batches):
    return [tuple(row.values()) for batch in batches for row in batch.cells.to_pylist()]


@given(
    st.lists(st.tuples(AWKWARD, AWKWARD), max_size=8),
    st.sampled_from(",;|\t"),
    LINE_ENDS,
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    SIZES,
)
def test_any_csv_gives_its_cells_and_their_lines(
    read, rows, delimiter, end, encoding, quoting, size
):
    content, lines = "", []
    for row in [NAMES, *rows]:
        lines.append(len(content.encode().splitlines()) + 1)
        csv.writer(buffer := io.StringIO(), delimiter=delimiter, quoting=quoting).writerow(row)
        content += buffer.getvalue().removesuffix("\r\n") + end
    stated = {"encoding": encoding} if encoding == "cp1252" else {}
    batches = read(content.encode(encoding), size, **stated)
    assert rows_of(batches) == rows
    assert [batch.line(at) for batch in batches for at in range(len(batch))] == lines[1:]


@settings(max_examples=300)
@given(st.text('a", \r\n', max_size=30).map(str.encode), SIZES)
def test_records_do_not_depend_on_where_the_bytes_are_cut(data, size):
    def records(chunks):
        blocks = cut_into_blocks("", chunks, Syntax(","))
        return [(x.line(at), x.record(at), x.widths()[at]) for x in blocks for at in range(len(x))]

    assert records(data[at : at + size] for at in range(0, len(data), size)) == records([data])


@settings(max_examples=150)
@given(st.text('a1",, \r\n', max_size=30), SIZES)
def test_every_sound_row_of_any_text_holds_the_cells_of_its_record(read, body, size):
    with suppress(InputError):
        for batch in read(f"first,second\n1,2\n{body}", size, delimiter=",", skip_rows=0):
            for at, row in enumerate(rows_of([batch])):
                cells = Syntax(",").split(batch.text(at).encode())
                assert row == ((None, None) if at in batch.faults else tuple(cells))


@given(
    st.sampled_from(
        [b"", b"PK\3\4", b"\x1f\x8b", b"PAR1", b"ARROW1\0\0", b"\xff\xfe", b"{", b"1 2:"]
    ),
    st.binary(max_size=40),
)
def test_any_bytes_are_read_or_refused_as_bad_input(read, start, rest):
    with suppress(InputError):
        assert all(len(row) == 2 for row in rows_of(read(start + rest, 16, columns=NAMES)))


@given(st.lists(st.tuples(st.none() | AWKWARD, st.floats(allow_nan=False)), min_size=1), SIZES)
def test_json_lines_give_their_values(read, rows, size):
    content = "\n".join(json.dumps(dict(zip(NAMES, row, strict=True))) for row in rows)
    assert [(a, float(b)) for a, b in rows_of(read(content, size))] == rows


@given(
    st.lists(st.dictionaries(st.integers(0, 50), st.floats(1, 9, width=32), min_size=1), min_size=1)
)
def test_libsvm_gives_its_entries(read, rows):
    lines = [" ".join(["1", *(f"{at}:{x}" for at, x in row.items())]) for row in rows]
    batches = read("\n".join(lines), 1000, ["features"])
    dense = [row for batch in batches for row in as_matrix(batch.cells["features"]).toarray()]
    assert [{at: x for at, x in enumerate(row) if x} for row in dense] == rows


@given(
    st.decimals(-(10**12), 10**12, places=3),
    st.sampled_from([".,", ",.", ", ", ".'", ",\u202f", ".", ","]),
    st.sampled_from(["-{}", "({})", "{}-", "\u2212{}", "-${}"]),
)
def test_a_number_is_the_same_in_any_notation(number, marks, negative):
    written = f"{abs(number):,}".translate({ord("."): marks[0], ord(","): marks[1:]})
    written = negative.format(written) if number < 0 else written
    parsed = convert(pa.array([written]), "number", notation=Notation(marks[0]))
    assert parsed.to_pylist() == [float(number)]


@given(
    st.datetimes(datetime(1000, 1, 2), datetime(9999, 12, 30)),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", DAY_FIRST, MONTH_FIRST]),
    st.sampled_from(["T%H:%M:%S.%f%z", " %I:%M:%S.%f %p %z"]),
    st.integers(-720, 720).map(lambda minutes: timezone(timedelta(minutes=minutes))),
)
def test_a_moment_is_the_same_number_however_written_or_stored(moment, day, time, zone):
    moment = moment.replace(tzinfo=UTC)
    stored = convert(pa.array([moment]), "date")[0].as_py()
    assert stored == pytest.approx(moment.timestamp() / 86_400, rel=1e-14)
    order = day if day in (DAY_FIRST, MONTH_FIRST) else None
    assert day_number(moment.astimezone(zone).strftime(day + time), order) == stored
