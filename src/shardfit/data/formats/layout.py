"""Finds the names of the columns, and the first row of data, in the head of a text or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from shardfit.data.dialect import Dialect
from shardfit.data.formats.records import Syntax
from shardfit.data.formats.text import TextFile
from shardfit.data.limits import MAX_COLUMNS
from shardfit.errors import InputError, listing

DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "pipes", "\x01": "Ctrl-A", ",": "commas"}

LAYOUT_ROWS = 200  # by which it is judged

Row = list[str]

_NUMBER = re.compile(r"[-+]?[\d.,]*\d")
_MOST_TITLE_ROWS = 100


@dataclass(frozen=True)
class GivenNames:
    names: list[str]
    source: str  # for messages
    is_stated: bool = True  # by the job, and not just found beside the file

    @classmethod
    def of(cls, dialect: Dialect, header_file: str | None) -> "GivenNames | None":
        if dialect.columns is not None:
            return cls(list(dialect.columns), "data.columns")
        if header_file is None:
            return None
        names = _read_header_file(header_file, dialect)
        return cls(names, header_file.rpartition("/")[2], is_stated=header_file == dialect.header)


@dataclass(frozen=True)
class Layout:
    names: list[str]
    first_row: int = 0  # of the data
    n_titles: int = 0  # filled rows above the table
    has_header: bool = True
    named_by: str | None = None  # if not by its header
    header_may_be_data: bool = False

    def doubts(self, url: str) -> dict[str, str]:
        warning = (
            f"The first row of {url} is taken for its header, but it looks like data: "
            f"{listing(self.names, most=4)}. If the file has no header, name its columns in "
            "data.columns, or set data.header: false. If it has one, set data.header: true."
        )
        return {"header": warning} if self.header_may_be_data else {}

    def describe(self) -> list[str]:
        phrases = [] if self.has_header else ["no header row"]
        if self.n_titles:
            phrases.append(f"{self.n_titles} title row{'s' * (self.n_titles > 1)} skipped")
        return phrases + ([f"names from {self.named_by}"] if self.named_by else [])


def find_layout(
    rows: Sequence[Row], dialect: Dialect, given: GivenNames | None, expected: Sequence[str]
) -> Layout:
    filled = [at for at, row in enumerate(rows) if any(row)]
    if not filled:
        is_headless = given is not None and any(len(row) == len(given.names) > 1 for row in rows)
        return Layout(given.names if given and is_headless else [], has_header=False)
    places = filled[: 1 if dialect.skip_rows is not None else _MOST_TITLE_ROWS]

    def below(header: int, names: Row, named_by: str | None = None) -> Layout:
        return Layout(names, header + 1, filled.index(header), True, named_by)

    if given is None and dialect.header is not False:
        header = _likeliest_header(rows, places, expected)
        is_in_doubt = dialect.header is None and _looks_like_data(rows[header], rows[header + 1 :])
        return replace(below(header, rows[header]), header_may_be_data=is_in_doubt)
    if given and dialect.header is True:
        return below(_likeliest_header(rows, places, given.names), given.names, given.source)
    if given and dialect.header is not False:
        for at in places:
            if _is_header(rows[at], given, expected if at == filled[0] else ()):
                return below(at, rows[at])

    names = given.names if given else [f"column_{n + 1}" for n in range(usual_width(rows))]
    # With no header to mark the start, only a line of one cell is surely no row of the table.
    first = next((at for at in places if len(rows[at]) > 1 or len(names) == 1), filled[0])
    n_titles = filled.index(first)
    return Layout(names, first if n_titles else 0, n_titles, False, given.source if given else None)


def usual_width(rows: Sequence[Row]) -> int:
    """Going by the later rows, which are no titles."""
    widths = [len(row) for row in rows if any(row)] or [len(row) for row in rows]
    return Counter(widths[len(widths) // 2 :]).most_common(1)[0][0] if widths else 0


def _likeliest_header(rows: Sequence[Row], places: Sequence[int], expected: Sequence[str]) -> int:
    """The row with most of the expected names; failing that, the first that spans the table."""
    width, wanted = usual_width(rows), set(expected)
    full = [at for at, row in enumerate(rows) if 2 * sum(map(bool, row)) > width]
    found = {at: {pair for pair in enumerate(rows[at]) if pair[1] in wanted} for at in places}
    repeats = Counter(pair for at in full for pair in found.get(at, ()))

    def n_names(at: int) -> int:
        if at in (places[0], *full[:1]):
            return len(found[at])
        # Further down, a name such as y may just be a value.
        return 0 if _has_number(rows[at]) else sum(repeats[pair] < 2 for pair in found[at])

    return max(places, key=lambda at: (n_names(at), at in full))


def _is_header(row: Row, given: GivenNames, expected: Sequence[str]) -> bool:
    """Whether a file has a header row after all, as some of a table's files may."""
    if set(given.names) - {""} == set(row) - {""}:
        return True
    has_expected = bool(expected) and set(expected) <= set(row)
    return not given.is_stated and has_expected and not _has_number(row)


def _looks_like_data(names: Row, body: Sequence[Row]) -> bool:
    """Whether the names are numbers, other than a run of years or positions, or are values too."""
    named = [(at, name) for at, name in enumerate(names) if name]
    n_values = sum(any(row[at : at + 1] == [name] for row in body) for at, name in named)
    numbers = [name for name in names if _NUMBER.fullmatch(name)]
    steps = {int(b) - int(a) for a, b in pairwise(filter(str.isdecimal, numbers))}
    is_a_run = all(map(str.isdecimal, numbers)) and (
        steps == {1} or (len(steps) == 1 and len(numbers) > 2 and min(steps) > 0)
    )
    return 2 * n_values > len(named) or (not is_a_run and 4 * len(numbers) >= len(named))


def _has_number(row: Row) -> bool:
    return any(map(_NUMBER.fullmatch, row))


def _read_header_file(url: str, dialect: Dialect) -> list[str]:
    """One line, whose delimiter may not be the data's; or a name on each line."""
    text = b"".join(TextFile(url, dialect.encoding).head(MAX_COLUMNS + 1))
    lines = [line for line in text.splitlines() if line.strip()]
    if not lines:
        raise InputError(f"The header file {url} is empty.")
    candidates = [*DELIMITERS, dialect.delimiter or ","]
    names = max((Syntax(delimiter).split(lines[0]) for delimiter in candidates), key=len)
    return names if len(names) > 1 else [Syntax(",").split(line)[0] for line in lines]
