"""Reads a text file as UTF-8, whatever it was saved as. All decoding of users' files is here."""

import codecs
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

from shardfit.data.formats.unpacking import opened
from shardfit.data.limits import MAX_ROW_BYTES, row_too_long

_CHUNK_BYTES = 4 << 20
_FIRST_CHUNK_BYTES = 256 << 10  # so that a look at the head is cheap
_SAMPLE_BYTES = 4096
_UTF8, _WINDOWS = "utf-8", "windows-1252"
_MARKED = "utf-8-sig", "utf-16", "utf-32"  # by a byte order mark, which overrules the job
# Code pages cannot be told apart in a few names, so any file that is not Unicode gets this one.
_ENCODINGS = _UTF8, *_MARKED, "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", _WINDOWS


class TextFile:
    """`encoding` stays None until a byte other than ASCII shows it, which may be late.

    `trained` is the encoding that a model's job stated, for a file that is not Unicode.
    """

    def __init__(self, url: str, encoding: str | None = None, trained: str | None = None) -> None:
        self.url, self.encoding = url, encoding
        self._trained = trained if trained and "a".encode(trained) == b"a" else None
        self._is_guessed = False

    def describe(self) -> str:
        return (self.encoding or _UTF8).removesuffix("-sig")

    def doubts(self) -> dict[str, str]:
        warning = (
            f"{self.url} is not Unicode, so it is read as {_WINDOWS}, which garbles the letters of "
            "any other code page. Set data.encoding, such as cp1252, cp1250 or cp1251."
        )
        return {"encoding": warning} if self._is_guessed else {}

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
        first, decoder = file.read(_FIRST_CHUNK_BYTES), None
        if self.encoding and (marked := encoding_of(first[:_SAMPLE_BYTES])) in _MARKED:
            self.encoding = marked
        for chunk in chain([first], iter(lambda: file.read(_CHUNK_BYTES), b"")):
            if self.encoding is None and not _is_plain(chunk):
                chunk += file.read(4)  # the rest of a character that was cut
                self.encoding = encoding_of(chunk)
                if self.encoding == _WINDOWS:
                    self.encoding, self._is_guessed = self._trained or _WINDOWS, not self._trained
            if self.encoding is None or codecs.lookup(self.encoding).name == _UTF8:
                yield chunk
            else:
                decoder = decoder or codecs.getincrementaldecoder(self.encoding)("surrogateescape")
                yield decoder.decode(chunk).encode(errors="surrogateescape")
        if decoder:
            yield decoder.decode(b"", final=True).encode(errors="surrogateescape")


def whole_lines(chunks: Iterable[bytes], longest: int) -> Iterator[bytes]:
    """The same text, cut only at the ends of lines, or inside one that is over `longest`."""
    rest = b""
    for chunk in chunks:
        data = rest + chunk
        stop = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1  # a last CR may start a CRLF
        if stop := stop or len(data) * (len(data) > longest):
            yield data[:stop]
        rest = data[stop:]
    if rest:
        yield rest


def decoded(content: bytes) -> str:
    """A small file of settings, which must be Unicode. Raises UnicodeDecodeError."""
    encoding = encoding_of(content)
    return content.decode(_UTF8 if encoding == _WINDOWS else encoding)


def encoding_of(content: bytes) -> str:
    """By the first letters that are not ASCII, so that a later stray byte spoils only its cell."""
    if _is_plain(content):
        return _UTF8
    import chardet  # slow to import, and most files never need it

    sample = content[:_SAMPLE_BYTES]
    if b"\0" not in sample:
        line = next(line for line in content.splitlines() if not line.isascii())
        sample = re.split(rb"(?<=[\x80-\xff][\0-\x7f])", line, maxsplit=1)[0] + b"\n"
        sample = sample.replace(b"\x01", b",")  # Hive's delimiter, which would look binary
    found = chardet.detect(
        sample, max_bytes=len(sample), include_encodings=_ENCODINGS, no_match_encoding=_WINDOWS
    )
    return (found["encoding"] or _UTF8).lower()


def _is_plain(content: bytes) -> bool:
    return content.isascii() and b"\0" not in content[:_SAMPLE_BYTES]
