"""Cuts delimited text into blocks of whole records, which threads can then parse on their own.

A record is a line, or several if a quoted cell holds line breaks. Quotes are as in RFC 4180, but
one in the middle of a cell, as in `5" nail`, is plain text.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfit.data.limits import MAX_ROW_BYTES, row_too_long

Positions = NDArray[np.int64]

_QUOTE, _CR, _LF = b'"\r\n'
_NOWHERE = np.empty(0, np.int64)


class Quotes(NamedTuple):
    starts: Positions = _NOWHERE  # of the quoted stretches
    stops: Positions = _NOWHERE
    strays: Positions = _NOWHERE  # quotes that open a cell and are never closed
    pads: tuple[tuple[int, int], ...] = ()  # runs of spaces before an opening quote

    def hide(self, positions: Positions) -> NDArray[np.bool_]:
        return np.searchsorted(self.starts, positions) > np.searchsorted(
            self.stops, positions, "right"
        )


@dataclass(frozen=True)
class Syntax:
    delimiter: str
    pads_quotes: bool = True  # whether spaces may come before an opening quote

    def find_quotes(self, data: bytes, is_whole: bool) -> Quotes:
        """Unless the data is whole, a quote that is still open at its end may be closed later."""
        if _QUOTE not in data:
            return Quotes()
        text = np.frombuffer(data, np.uint8)
        marks = np.flatnonzero(text == _QUOTE)
        is_border = np.zeros(256, bool)
        is_border[[ord(self.delimiter), _QUOTE, _CR, _LF]] = True
        starts, closers = marks[::2], marks[1::2]
        beside = np.concatenate([starts - 1, closers + 1])
        is_closed = len(starts) == len(closers)
        if is_border[text.take(beside, mode="clip")].all() and (is_closed or not is_whole):
            # Quotes simply take turns to open and to close.
            return Quotes(starts, np.append(closers + 1, len(data) + 1)[: len(starts)])
        return self._find_quotes_one_by_one(data, is_whole)

    def split(self, record: bytes) -> list[str]:
        """One record's cells, without their quotes and padding."""
        text = record.decode(errors="replace")
        if '"' not in text:
            return [cell.strip() for cell in text.split(self.delimiter)]
        mark = re.escape(self.delimiter)
        cells = re.findall(
            rf'(?:{self._pad}"((?:[^"]++|"")*+)")?([^{mark}]*){mark}', text + self.delimiter
        )
        return [(quoted.replace('""', '"') + rest).strip() for quoted, rest in cells]

    @property
    def _pad(self) -> str:
        return " *+" if self.pads_quotes and self.delimiter != " " else ""

    def _find_quotes_one_by_one(self, data: bytes, is_whole: bool) -> Quotes:
        border = re.escape(self.delimiter) + r"\r\n"
        # A pattern that starts with the quote itself is found many times faster.
        has_pads = bool(self._pad) and b' "' in data
        opening = f'(?<![^{border}]) [ ]*+ "' if has_pads else f'" (?<![^{border}]")'
        pattern = rf"""
            {opening} (?P<inside>)
            (?: (?P<closed> (?:[^"]++|"")*+" (?=[ ]*(?:[{border}]|\Z)) | (?:[^"\r\n]++|"")*+" )
              | (?P<open> (?:[^"]++|"")*+\Z {"(?!)" if is_whole else ""} )
              | (?P<stray> [^\r\n]* ) )
        """
        spans, strays, pads = [], [], []
        for match in re.finditer(pattern.encode(), data, re.VERBOSE):
            quote = match.start("inside") - 1
            if match.lastgroup == "stray":
                strays.append(quote)
            else:
                spans.append((quote, match.end() + (match.lastgroup == "open")))
                pads += [(match.start(), quote)] if match.start() < quote else []
        starts, stops = np.array(spans, np.int64).reshape(-1, 2).T
        return Quotes(starts, stops, np.array(strays, np.int64), tuple(pads))


@dataclass(frozen=True)
class Block:
    data: bytes
    syntax: Syntax
    quotes: Quotes
    line_stops: Positions  # just after each line break
    first_line: int = 1

    @classmethod
    def of(cls, data: bytes, syntax: Syntax, first_line: int = 1) -> "Block":
        return cls(data, syntax, syntax.find_quotes(data, True), _line_stops(data), first_line)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def starts(self) -> Positions:
        """Of each record, empty ones too, and then the end of the last."""
        stops = self.line_stops[~self.quotes.hide(self.line_stops - 1)]
        return np.unique(np.concatenate([[0], stops, [len(self.data)]]))

    def record(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.starts[index + 1]].rstrip(b"\r\n")

    def line(self, index: int) -> int:
        return self.first_line + int(np.searchsorted(self.line_stops, self.starts[index], "right"))

    def are_empty(self) -> NDArray[np.bool_]:
        return np.isin(self._text[self.starts[:-1]], [_CR, _LF])

    def widths(self) -> Positions:
        delimiters = np.flatnonzero(self._text == ord(self.syntax.delimiter))
        delimiters = delimiters[~self.quotes.hide(delimiters)]
        return np.diff(np.searchsorted(delimiters, self.starts)) + 1

    def records_at(self, positions: Positions) -> Positions:
        return np.searchsorted(self.starts, positions, "right") - 1

    def only(self, keep: NDArray[np.bool_]) -> bytes:
        """Some of the records, as a strict parser needs them."""
        if keep.all() and not self.quotes.pads:
            return self.data
        is_kept = np.repeat(keep, np.diff(self.starts))
        for start, stop in self.quotes.pads:
            is_kept[start:stop] = False
        return self._text[is_kept].tobytes()

    @property
    def _text(self) -> NDArray[Any]:
        return np.frombuffer(self.data, np.uint8)


def cut_into_blocks(
    url: str, chunks: Iterable[bytes], syntax: Syntax, first_line: int = 1
) -> Iterator[Block]:
    rest = b""
    for chunk in chunks:
        data = rest + chunk
        # A CR at the very end may be half of a CRLF.
        stop = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        block = _whole_records(data[:stop], syntax, first_line)
        if not block.data and len(data) > MAX_ROW_BYTES:
            if not stop:
                raise row_too_long(url, first_line)
            block = Block.of(data[:stop], syntax, first_line)  # no quote stays open for so long
        if block.data:
            yield block
        rest, first_line = data[len(block.data) :], first_line + len(block.line_stops)
    if rest:
        yield Block.of(rest, syntax, first_line)


def _whole_records(lines: bytes, syntax: Syntax, first_line: int) -> Block:
    quotes = syntax.find_quotes(lines, is_whole=False)
    block = Block(lines, syntax, quotes, _line_stops(lines), first_line)
    if not len(quotes.stops) or quotes.stops[-1] <= len(lines):
        return block
    stop = block.starts[-2]  # the last record's quote is still open
    return replace(
        block,
        data=lines[:stop],
        quotes=quotes._replace(strays=quotes.strays[quotes.strays < stop]),
        line_stops=block.line_stops[block.line_stops <= stop],
    )


def _line_stops(data: bytes) -> Positions:
    text = np.frombuffer(data, np.uint8)
    is_break = text == _LF
    if _CR in data:
        returns = np.flatnonzero(text == _CR)
        is_break[returns[text.take(returns + 1, mode="clip") != _LF]] = True
    return np.flatnonzero(is_break) + 1
