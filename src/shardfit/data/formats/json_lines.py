"""Reads JSON Lines: an object on each line, whose keys are the columns."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any

from shardfit.data.batch import Batch, Fault, Lines
from shardfit.data.formats.base import Format, text_cells
from shardfit.data.formats.text import TextFile
from shardfit.data.limits import MAX_ROW_BYTES, row_too_long
from shardfit.errors import listing

_LINES_FOR_NAMES = 10_000
_NO_OBJECT = Fault("the line is not one JSON object")


def looks_like_json_lines(head: Sequence[bytes]) -> bool:
    """Going by a few lines, as the first may be malformed."""
    filled = [line for line in head if line.strip()][:3]
    return any(map(_is_object, filled)) and filled[0].lstrip().startswith(b"{")


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


@cache
def _decoder(decimal: str | None) -> json.JSONDecoder:
    return json.JSONDecoder(
        parse_int=str,
        parse_float=(lambda number: number.replace(".", decimal)) if decimal else str,
        parse_constant=str,
    )


class JsonLines(Format):
    """Values become text, so that they are typed as those of a CSV file would be."""

    spells_numbers = True

    def __init__(self, text: TextFile, decimal: str | None) -> None:
        self.url, self._text, self._decimal = text.url, text, decimal
        lines = (line for block in self._blocks() for _, line in block)
        objects = filter(None, map(self._parse, islice(lines, _LINES_FOR_NAMES)))
        self.names = list({name: None for found in objects for name in found})
        self._keys = set(self.names)

    def describe(self) -> list[str]:
        late = sorted(self._keys.difference(self.names))
        unread = (
            f"keys not read, as the first {_LINES_FOR_NAMES:,} lines lack them: {listing(late)}"
        )
        return [f"JSON Lines in {self._text.describe()}"] + [unread] * bool(late)

    def doubts(self) -> dict[str, str]:
        return self._text.doubts()

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        for block in filter(None, self._blocks()):
            rows = [self._cells(line, names) for _, line in block]
            faults = {at: row for at, row in enumerate(rows) if isinstance(row, Fault)}
            sound = [[None] * len(names) if isinstance(row, Fault) else row for row in rows]
            texts = [line.decode(errors="backslashreplace").rstrip() for _, line in block]
            origin = Lines([number for number, _ in block], texts)
            yield Batch(self.url, 1, text_cells(sound, names), True, origin, faults)

    def _blocks(self) -> Iterator[list[tuple[int, bytes]]]:
        """The filled lines, with their numbers."""
        rest, first = b"", 1
        for chunk in self._text.chunks():
            *lines, rest = (rest + chunk).splitlines(keepends=True)
            yield [(number, line) for number, line in enumerate(lines, first) if line.strip()]
            first += len(lines)
            if len(rest) > MAX_ROW_BYTES:
                raise row_too_long(self.url, first)
        yield [(first, rest)] if rest.strip() else []

    def _parse(self, line: bytes) -> dict[str, Any] | None:
        try:
            found = _decoder(self._decimal).decode(line.decode())
            if b"\\ud" in line.lower():  # half of a surrogate pair is no text
                json.dumps(found, ensure_ascii=False).encode()
        except (ValueError, RecursionError):
            return None
        return found if isinstance(found, dict) else None

    def _cells(self, line: bytes, names: Sequence[str]) -> list[str | None] | Fault:
        if (found := self._parse(line)) is None:
            return _NO_OBJECT
        if len(self._keys) < len(self.names) + 100:  # enough to report
            self._keys.update(found)
        cells: list[str | None] = []
        for name in names:
            match found.get(name):
                case str(text):
                    cells.append(text.strip())
                case None:
                    cells.append(None)
                case bool(flag):
                    cells.append("true" if flag else "false")
                case _:
                    advice = " List the column in data.ignore."
                    return Fault("a model cannot use a list or an object", name, advice)
        return cells
