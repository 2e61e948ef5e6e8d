"""Reads CSV and its kin."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shardfit.data.batch import Batch, Fault
from shardfit.data.dialect import Dialect, Expected
from shardfit.data.formats.base import SMALL_BYTES, Format, Together
from shardfit.data.formats.layout import (
    DELIMITERS,
    LAYOUT_ROWS,
    GivenNames,
    Layout,
    find_layout,
    usual_width,
)
from shardfit.data.formats.records import Block, Positions, Syntax, cut_into_blocks
from shardfit.data.formats.text import TextFile, whole_lines
from shardfit.data.limits import MAX_ROW_BYTES, check_width
from shardfit.errors import InputError
from shardfit.parallel.overlap import map_ahead

HEAD_LINES = 1000  # by which the format of a text is judged

_STRAY_QUOTE = Fault(f"a quote is opened and never closed, or not within {MAX_ROW_BYTES >> 20} MB")
_MOST_NULL_BYTES = 16_000  # Arrow crashes on a list of null values that is much longer

# Between the cells of a table that is aligned with spaces: any run, or one longer than a space.
_GAPS = rb"[ \t]+", rb"[ \t]{2,}|\t"
_LEAST_AGREEMENT = 0.9  # of such a table's rows with its header, or it may be one column of text


class _Reading(NamedTuple):
    block: Block
    layout: Layout
    gap: bytes | None = None  # if it is aligned, in which case the block has tabs for those


class Delimited(Format):
    def __init__(
        self,
        text: TextFile,
        head: list[bytes],
        dialect: Dialect,
        given: GivenNames | None,
        expected: Expected,
        like: "Delimited | None" = None,
    ) -> None:
        """`like` is the file before it, which saves time if this one is laid out as that is."""
        self.url, self._text = text.url, text
        reading = like._same_reading(head, dialect, given, expected) if like else None
        block, self._layout, self._gap = reading or _best_reading(
            self.url, head, dialect, given, expected
        )
        self._syntax, self.delimiter = block.syntax, block.syntax.delimiter
        self.names = self._layout.names
        if "\ufffd" in "".join(self.names):
            raise InputError(f"{self.url}: the header is not {text.describe()}. Set data.encoding.")
        self._first_line = block.line(self._layout.first_row)
        self._start = sum(map(len, head[: self._first_line - 1]))
        if self._layout.first_row == len(block):  # a last line with no break after it
            self._start = sum(map(len, head[: (dialect.skip_rows or 0) + LAYOUT_ROWS]))
        self._positions = {name: str(at) for at, name in enumerate(self.names)}
        self.expect_numbers((), ".", ())
        if len(head) < HEAD_LINES and (size := sum(map(len, head))) < SMALL_BYTES and not self._gap:
            self.size = size

    def _same_reading(
        self, head: list[bytes], dialect: Dialect, given: GivenNames | None, expected: Expected
    ) -> _Reading | None:
        """If each row has this file's width, and the first few rows give its layout."""
        n_skipped, layout = dialect.skip_rows or 0, self._layout
        if self._gap or layout.n_titles or layout.header_may_be_data or len(self.names) < 2:
            return None
        data = b"".join(head[n_skipped:][:LAYOUT_ROWS])
        block = Block.of(data, self._syntax, n_skipped + 1)
        if len(block) < 2 or (block.widths() != len(self.names)).any():
            return None
        if not layout.has_header and all(name.encode() in data for name in self.names):
            return None  # it may have a header further down
        rows = [self._syntax.split(block.record(at)) for at in range(2)]
        is_same = find_layout(rows, dialect, given, expected.names) == layout
        return _Reading(block, layout) if is_same else None

    def describe(self) -> list[str]:
        delimiter = DELIMITERS.get(self._syntax.delimiter, repr(self.delimiter))
        parting = f"separated by {delimiter}" if len(self.names) > 1 else "one column"
        parting = "aligned with spaces" if self._gap else parting
        return [f"text in {self._text.describe()}", parting, *self._layout.describe()]

    def doubts(self) -> dict[str, str]:
        return self._text.doubts() | self._layout.doubts(self.url)

    def expect_numbers(self, names: Collection[str], decimal: str, missing: Sequence[str]) -> None:
        if len(",".join(missing).encode()) > _MOST_NULL_BYTES:
            return  # the columns are read as text, which is only slower
        self._numbers = {self._positions[name] for name in names}
        self._decimal, self._missing = decimal, ["", *missing]

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        chunks: Iterator[bytes] = self._text.chunks(self._start)
        if gap := self._gap:
            chunks = (_with_tabs(lines, gap) for lines in whole_lines(chunks, MAX_ROW_BYTES))
        blocks = cut_into_blocks(self.url, chunks, self._syntax, self._first_line)
        return map_ahead(lambda block: self._read(block, names), blocks)

    def is_like(self, other: Self) -> bool:
        shared = "_syntax", "names", "_numbers", "_decimal", "_missing"
        return all(getattr(self, name) == getattr(other, name) for name in shared)

    def read_together(self, files: Sequence[Self], names: Sequence[str]) -> Together | None:
        texts = [b"".join(file._text.chunks(file._start)) for file in files]
        texts = [text + b"\n" * (text[-1:] not in b"\n") for text in texts]
        block, stops = Block.of(b"".join(texts), self._syntax), np.cumsum([0, *map(len, texts)])
        if len(block.quotes.strays) or block.quotes.pads or not np.isin(stops, block.starts).all():
            return None
        is_row = ~block.are_empty() | (len(self.names) == 1)
        counts = np.diff(np.searchsorted(block.starts[:-1][is_row], stops)).tolist()
        for numbers in (self._numbers, ()):  # a cell such as $3 is no float
            with suppress(pa.ArrowInvalid):
                return self._parse(block.data, names, numbers), counts
        return None

    def _read(self, block: Block, names: Sequence[str]) -> Batch:
        if not len(block.quotes.strays) and not block.quotes.pads:
            try:
                cells = self._parse(block.data, names, self._numbers.copy())
                return Batch(self.url, 1, cells, True, _Records(block, len(self.names)))
            except pa.ArrowInvalid as error:
                # A column with cells such as $3 would fail every block, so it is text from now on.
                if column := re.match(r"In CSV column #(\d+)", str(error)):
                    self._numbers.discard(column[1])
        return self._read_carefully(block, names)

    def _read_carefully(self, block: Block, names: Sequence[str]) -> Batch:
        """As text, and with a row of nulls for each malformed record."""
        width, widths = len(self.names), block.widths()
        is_row = ~block.are_empty() | (width == 1)
        faults = dict.fromkeys(block.records_at(block.quotes.strays).tolist(), _STRAY_QUOTE)
        for at in np.flatnonzero(is_row & (widths != width)).tolist():
            if block.record(at).strip(b" \t" + self._syntax.delimiter.encode()):
                faults.setdefault(at, Fault(f"expected {width} cells, but found {widths[at]}"))
            else:
                is_row[at] = False
        is_sound = is_row.copy()
        is_sound[list(faults)] = False

        data = block.only(is_sound)
        valid = data if data.isascii() else data.decode(errors="replace").encode()
        rows = np.flatnonzero(is_row)
        among_sound = pa.array(np.cumsum(is_sound[rows]) - 1, mask=~is_sound[rows])
        cells = self._parse(valid, names, numbers=()).take(among_sound)
        by_row = {int(np.searchsorted(rows, at)): fault for at, fault in faults.items()}
        batch = Batch(self.url, 1, cells, True, _Records(block, width, rows), by_row)
        return batch if valid == data else batch.with_faults(self._undecoded(cells))

    def _parse(self, data: bytes, names: Sequence[str], numbers: Collection[str]) -> pa.RecordBatch:
        wanted = [self._positions[name] for name in names]
        types = {at: pa.float64() if at in numbers else pa.string() for at in wanted}
        if not data:
            return pa.record_batch([pa.array([], types[at]) for at in wanted], names)
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=[str(at) for at in range(len(self.names))],
                block_size=len(data) + 1,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=len(self.names) > 1,  # with one column, it is a missing value
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=wanted,
                column_types=types,
                null_values=self._missing,
                decimal_point=self._decimal,
            ),
        )
        columns = [x.chunk(0) if x.num_chunks == 1 else x.combine_chunks() for x in table.columns]
        trimmed = [pc.utf8_trim_whitespace(x) if x.type == pa.string() else x for x in columns]
        return pa.record_batch(trimmed, names)

    def _undecoded(self, cells: pa.RecordBatch) -> dict[int, Fault]:
        reason, advice = f"the text is not {self._text.describe()}", " Set data.encoding."
        return {
            index: Fault(reason, name, advice)
            for name in cells.column_names
            for index in pc.indices_nonzero(pc.match_substring(cells[name], "\ufffd")).to_pylist()
        }


@dataclass(frozen=True)
class _Records:
    """The origin of a batch. Its rows are matched to records only if one must be named."""

    block: Block
    width: int
    known: Positions | None = None

    @cached_property
    def _of_rows(self) -> Positions:
        if self.known is not None:
            return self.known
        return np.flatnonzero(~self.block.are_empty() | (self.width == 1))

    def line(self, index: int) -> int:
        return self.block.line(self._of_rows[index])

    def text(self, index: int) -> str:
        return self.block.record(self._of_rows[index]).decode(errors="backslashreplace")


def _best_reading(
    url: str, head: list[bytes], dialect: Dialect, given: GivenNames | None, expected: Expected
) -> _Reading:
    """By the delimiter that gives the expected names, and then the most rows of the same width."""
    n_skipped, conventions = dialect.skip_rows or 0, expected.conventions
    data = b"".join(head[n_skipped:][:LAYOUT_ROWS])

    def ranked(delimiter: str, gap: bytes | None = None) -> tuple[tuple[float, ...], _Reading]:
        text = _with_tabs(data, gap) if gap else data
        block = Block.of(text, Syntax(delimiter, conventions.version > 1), n_skipped + 1)
        if not gap:
            check_width(url, int(block.widths()[:1].sum()))
        rows = [block.syntax.split(block.record(at)) for at in range(len(block))]
        layout = find_layout(rows, dialect, given, expected.names)
        body = [row for row in rows[layout.first_row :] if row != [""]]
        layout = _with_trailing_delimiter(layout, body)
        n_found = 0 if layout.named_by else len(set(layout.names) & set(expected.names))
        agreement = fmean([len(row) == len(layout.names) for row in body] or [not gap])
        if len(layout.names) == 1 and not n_found:
            agreement = 0
        rank = n_found, agreement, 0 if agreement else usual_width(body)
        return rank, _Reading(block, layout, gap)

    # The comma comes last, to lose a tie: in 1,5;2,5 it is a decimal mark.
    usual = dict.fromkeys([*DELIMITERS, conventions.delimiter or ","])
    present = [delimiter for delimiter in usual if delimiter.encode() in data]
    spare = next((x for x in reversed(DELIMITERS) if x not in present), ",")  # for one column
    readings = [ranked(x) for x in dialect.delimiter or dict.fromkeys([*present, spare])]
    (_, agreement, width), best = max(readings, key=lambda reading: reading[0])
    has_one_column = len(best.layout.names) == 1 and not best.layout.named_by and not agreement
    lacks_columns = has_one_column or (width == 1 and len(best.layout.names) > 1)
    if (dialect.delimiter == " " and agreement < 1) or (
        dialect.delimiter is None and lacks_columns
    ):
        aligned = [ranked("\t", gap) for gap in _GAPS]
        for rank, reading in sorted(aligned, key=lambda x: x[0], reverse=True):
            if len(reading.layout.names) > 1 and rank[1] >= max(_LEAST_AGREEMENT, agreement):
                return reading
    if best.layout.named_by and not agreement and width != len(best.layout.names):
        raise InputError(
            f"{url} has {width} columns, but {best.layout.named_by} names {len(best.layout.names)}."
        )
    return best


def _with_tabs(lines: bytes, gap: bytes) -> bytes:
    """A tab for each gap between two cells, other than inside quotes."""
    lines = re.sub(rb"(?<![^\r\n])[ \t]+|(?<![ \t])[ \t]++(?![^\r\n])", b"", lines)
    if b'"' not in lines:
        return re.sub(gap, b"\t", lines)
    return re.sub(rb'((?<!\S)"[^"\r\n]*")|' + gap, lambda found: found[1] or b"\t", lines)


def _with_trailing_delimiter(layout: Layout, body: list[list[str]]) -> Layout:
    """Some programs end every row with a delimiter but not the header, or the other way round."""
    names, widths = layout.names, {len(row) for row in body}
    if widths == {len(names) + 1} and not any(row[-1] for row in body):
        return replace(layout, names=[*names, ""])
    if widths == {len(names) - 1} and not names[-1]:
        return replace(layout, names=names[:-1])
    return layout
