"""Reads a text file as UTF-8, whatever it was saved as."""

import codecs
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

from shardfit.data.formats.unpacking import opened
from shardfit.data.limits import MAX_ROW_BYTES, row_too_long

_CHUNK_BYTES = 4 << 20
_FIRST_CHUNK_BYTES = 256 << 10  # so that a look at the head is cheap
_UTF8, _WINDOWS = "utf-8", "windows-1252"
_MARKS = {
    codecs.BOM_UTF8: _UTF8,
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


class TextFile:
    """`encoding` stays None until a byte other than ASCII shows it, which may be late.

    `fallback` is the likely encoding of a file that is not Unicode.
    """

    def __init__(self, url: str, encoding: str | None = None, fallback: str | None = None) -> None:
        self.url, self.encoding = url, encoding
        self._fallback = fallback if fallback and "a".encode(fallback) == b"a" else None

    def describe(self) -> str:
        return self.encoding or _UTF8

    def head(self, n_lines: int) -> list[bytes]:
        """The first lines, each with its line break; fewer if they are very long."""
        data = b""
        with closing(self.chunks()) as chunks:
            for chunk in chunks:
                lines = (data := data + chunk).splitlines(keepends=True)
                if len(lines[-1]) > MAX_ROW_BYTES:
                    raise row_too_long(self.url, len(lines))
                is_enough = len(data) > _CHUNK_BYTES and len(lines) > 10
                if len(lines) > n_lines or is_enough:
                    return lines[:-1][:n_lines]
        return data.splitlines(keepends=True)

    def chunks(self, start: int = 0) -> Generator[bytes, None, None]:
        """The text after its first `start` bytes. Bytes outside its encoding stay invalid."""
        with opened(self.url) as file:
            for chunk in self._recoded(file):
                if len(chunk) > start:
                    yield chunk[start:]
                start = max(start - len(chunk), 0)

    def _recoded(self, file: Any) -> Iterator[bytes]:
        first = self._without_mark(file.read(_FIRST_CHUNK_BYTES))
        decoder = None
        for chunk in chain([first], iter(lambda: file.read(_CHUNK_BYTES), b"")):
            if self.encoding is None and not chunk.isascii():
                chunk += file.read(3)  # the rest of a character that was cut
                self.encoding = self._guess(chunk)
            if self.encoding is None or codecs.lookup(self.encoding).name == _UTF8:
                yield chunk
            else:
                decoder = decoder or codecs.getincrementaldecoder(self.encoding)("surrogateescape")
                yield decoder.decode(chunk).encode(errors="surrogateescape")
        if decoder:
            yield decoder.decode(b"", final=True).encode(errors="surrogateescape")

    def _without_mark(self, first: bytes) -> bytes:
        for mark, encoding in _MARKS.items():
            if first.startswith(mark):
                self.encoding = encoding
                return first[len(mark) :]
        if self.encoding is None and (wide := re.match(rb"([^\0]\0){3}|(\0[^\0]){3}", first)):
            self.encoding = "utf-16-le" if wide[1] else "utf-16-be"
        return first

    def _guess(self, chunk: bytes) -> str:
        valid = chunk.decode(errors="ignore")
        if self._fallback:
            is_utf8 = not valid.isascii() and len(valid.encode()) >= len(chunk) - 3
            return _UTF8 if is_utf8 else self._fallback
        # Western text has few accents in a row. Other scripts must fail, and not come out garbled.
        is_western = valid.isascii() and not re.search(rb"[\x80-\xff]{4}", chunk)
        return _WINDOWS if is_western else _UTF8
