"""Reads CSV and its kin."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shardfit.data.batch import Batch, Fault
from shardfit.data.dialect import Dialect, Expected
from shardfit.data.formats.base import Format
from shardfit.data.formats.layout import (
    DELIMITERS,
    LAYOUT_ROWS,
    GivenNames,
    Layout,
    find_layout,
    usual_width,
)
from shardfit.data.formats.records import Block, Positions, Syntax, cut_into_blocks
from shardfit.data.formats.text import TextFile
from shardfit.data.limits import MAX_ROW_BYTES, check_width
from shardfit.data.overlap import map_ahead
from shardfit.errors import InputError

_STRAY_QUOTE = Fault(f"a quote is opened and never closed, or not within {MAX_ROW_BYTES >> 20} MB")


class Delimited(Format):
    def __init__(
        self,
        text: TextFile,
        head: list[bytes],
        dialect: Dialect,
        given: GivenNames | None,
        expected: Expected,
    ) -> None:
        self.url, self._text = text.url, text
        n_skipped = dialect.skip_rows or 0
        block, self._layout = _best_reading(self.url, head, dialect, given, expected)
        self._syntax, self.delimiter = block.syntax, block.syntax.delimiter
        self.names = self._layout.names
        if "\ufffd" in "".join(self.names):
            raise InputError(f"{self.url}: the header is not {text.describe()}. Set data.encoding.")
        self._start = sum(map(len, head[:n_skipped])) + int(block.starts[self._layout.first_row])
        self._first_line = block.line(self._layout.first_row)
        self._positions = {name: str(at) for at, name in enumerate(self.names)}
        self.expect_numbers((), ".", ())

    def describe(self) -> list[str]:
        delimiter = DELIMITERS.get(self._syntax.delimiter, repr(self.delimiter))
        parting = f"separated by {delimiter}" if len(self.names) > 1 else "one column"
        return [f"text in {self._text.describe()}", parting, *self._layout.describe()]

    def expect_numbers(self, names: Collection[str], decimal: str, missing: Sequence[str]) -> None:
        self._numbers = {self._positions[name] for name in names}
        self._decimal, self._missing = decimal, ["", *missing]

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        chunks = self._text.chunks(self._start)
        blocks = cut_into_blocks(self.url, chunks, self._syntax, self._first_line)
        return map_ahead(lambda block: self._read(block, names), blocks)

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
) -> tuple[Block, Layout]:
    """By the delimiter that gives the expected names, and then the most rows of the same width."""
    n_skipped, conventions = dialect.skip_rows or 0, expected.conventions
    data = b"".join(head[n_skipped:][:LAYOUT_ROWS])
    # The comma comes last, to lose a tie: in 1,5;2,5 it is a decimal mark.
    usual = dict.fromkeys([*DELIMITERS, conventions.delimiter or ","])
    present = [delimiter for delimiter in usual if delimiter.encode() in data]
    spare = next((x for x in reversed(DELIMITERS) if x not in present), ",")  # for one column

    readings = []
    for delimiter in dialect.delimiter or dict.fromkeys([*present, spare]):
        block = Block.of(data, Syntax(delimiter, conventions.version > 1), n_skipped + 1)
        check_width(url, int(block.widths()[:1].sum()))
        rows = [block.syntax.split(block.record(at)) for at in range(len(block))]
        layout = find_layout(rows, dialect, given, expected.names)
        body = [row for row in rows[layout.first_row :] if row != [""]]
        layout = _with_trailing_delimiter(layout, body)
        n_found = 0 if layout.named_by else len(set(layout.names) & set(expected.names))
        agreement = fmean([len(row) == len(layout.names) for row in body] or [True])
        if len(layout.names) == 1 and not n_found:
            agreement = 0
        rank = n_found, agreement, 0 if agreement else usual_width(body)
        readings.append((rank, block, layout))

    (_, agreement, width), block, layout = max(readings, key=lambda reading: reading[0])
    if layout.named_by and not agreement and width != len(layout.names):
        raise InputError(
            f"{url} has {width} columns, but {layout.named_by} names {len(layout.names)}."
        )
    return block, layout


def _with_trailing_delimiter(layout: Layout, body: list[list[str]]) -> Layout:
    """Some programs end every row with a delimiter but not the header, or the other way round."""
    names, widths = layout.names, {len(row) for row in body}
    if widths == {len(names) + 1} and not any(row[-1] for row in body):
        return replace(layout, names=[*names, ""])
    if widths == {len(names) - 1} and not names[-1]:
        return replace(layout, names=names[:-1])
    return layout
