"""Reads one sheet of an xlsx workbook."""

import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, time, timedelta
from itertools import islice
from typing import IO, Any

from shardfit.data.batch import Batch, Lines
from shardfit.data.dialect import Dialect, Expected
from shardfit.data.formats.base import Format, text_cells
from shardfit.data.formats.layout import LAYOUT_ROWS, GivenNames, Row, find_layout
from shardfit.data.formats.unpacking import opened
from shardfit.data.limits import MAX_WORKBOOK_BYTES
from shardfit.errors import InputError, listing

_BATCH_ROWS = 2000
_SHEET_ROWS = 1 << 20  # all that a sheet can have
_MOST_NOTES = 100  # rows under a table
_HEADING = re.compile(r"[^\W\d][\w ]*:( |$)")  # such as Source:
_FORMULA = re.compile(rb"<(\w+:)?f[ >/]")
_NOT_CALCULATED = re.compile(rb'fullCalcOnLoad="(1|true)"')  # by a library, whose results are 0

_Numbered = tuple[int, Row]


class Workbook(Format):
    """Values become text, so that they are typed as those of a CSV file would be."""

    spells_numbers = True

    def __init__(
        self, url: str, dialect: Dialect, given: GivenNames | None, expected: Expected
    ) -> None:
        self.url, self._decimal = url, dialect.decimal or "."
        n_skipped = dialect.skip_rows or 0
        self._notes: list[int] = []  # the rows under the table
        self._used: set[str] = set()
        with self._open() as book:
            self._sheet = self._choose_sheet(book, dialect.sheet, expected.conventions.sheet)
            head = list(islice(self._rows(book[self._sheet], n_skipped), LAYOUT_ROWS))
        width = max(map(len, head), default=0)
        head = [row + [""] * (width - len(row)) for row in head]
        self._layout = find_layout(head, dialect, given, expected.names)
        self._start, self.names = n_skipped + self._layout.first_row, self._layout.names
        if self._layout.named_by and width > len(self.names):
            raise InputError(
                f"{url} has {width} columns, but {self._layout.named_by} names {len(self.names)}."
            )

    def describe(self) -> list[str]:
        return [f"the sheet {self._sheet!r} of a workbook", *self._layout.describe()]

    def doubts(self) -> dict[str, str]:
        found = self._layout.doubts(self.url)
        if self._notes:
            found["notes"] = (
                f"In {self.url}, what stands under the table from row {self._notes[0]} on is "
                "taken for notes, and is not read."
            )
        if names := self._columns_not_calculated():
            found["formulas"] = (
                f"In {self.url}, the column {listing(names)} has formulas with no stored value, "
                "which are read as missing or 0. Open the workbook in a spreadsheet, and save it."
            )
        return found

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        self._used.update(names)
        position = {name: at for at, name in enumerate(self.names)}
        wanted = [position[name] for name in names]
        with self._open() as book:
            numbered = enumerate(self._rows(book[self._sheet], self._start), self._start + 1)
            filled = self._without_notes((number, row) for number, row in numbered if row)
            while block := list(islice(filled, _BATCH_ROWS)):
                rows = [[row[at] if at < len(row) else "" for at in wanted] for _, row in block]
                origin = Lines([number for number, _ in block], ["\t".join(r) for _, r in block])
                yield Batch(self.url, 1, text_cells(rows, names), True, origin)

    def _without_notes(self, rows: Iterable[_Numbered]) -> Iterator[_Numbered]:
        """Notes end the sheet, and have a cell or two. They follow a blank row, or are phrases."""
        held: list[_Numbered] = []
        previous, most_cells = self._start, min(len(self.names) // 2, 2)
        for number, row in rows:
            cells = [cell for cell in row if cell]
            is_text = len(cells) <= most_cells and any(map(str.isalpha, cells[0]))
            is_phrase = len(cells) == 1 and row[0].count(" ") > 1
            is_headed = len(cells) <= min(len(self.names) - 1, 2) and _HEADING.match(cells[0])
            is_note = is_headed or (is_text and (held or is_phrase or number > previous + 1))
            if is_note and len(held) < _MOST_NOTES:
                held.append((number, row))
            else:
                yield from (*held, (number, row))
                held = []
            previous = number
        self._notes = [number for number, _ in held]

    def _columns_not_calculated(self) -> list[str]:
        with opened(self.url) as file, zipfile.ZipFile(file) as archive:
            sheets = [name for name in archive.namelist() if name.startswith("xl/worksheets/")]
            if not any(_holds(archive.open(name), _FORMULA) for name in sheets):
                return []
            may_hold_zeros = _NOT_CALCULATED.search(archive.read("xl/workbook.xml"))
        # Columns, by their formulas' stored values.
        empty, zero, other = set[str](), set[str](), set[str]()
        with self._open(data_only=False) as written, self._open() as stored:
            both = [book[self._sheet] for book in (written, stored)]
            for sheet in both:
                sheet.reset_dimensions()
            stop = self._notes[0] - 1 if self._notes else _SHEET_ROWS
            for rows in islice(zip(*both, strict=True), self._start, stop):
                for name, formula, result in zip(self.names, *rows, strict=False):
                    if formula.data_type == "f":
                        is_empty = result.value is None and result.data_type == "n"
                        (empty if is_empty else zero if result.value == 0 else other).add(name)
        lacking = empty | (zero - other if may_hold_zeros else set())
        return [name for name in self.names if name in lacking & self._used]

    @contextmanager
    def _open(self, data_only: bool = True) -> Iterator[Any]:
        import openpyxl  # slow to import, and few jobs need it

        with opened(self.url) as file:
            if (
                sum(part.file_size for part in zipfile.ZipFile(file).infolist())
                > MAX_WORKBOOK_BYTES
            ):
                limit = f"{MAX_WORKBOOK_BYTES >> 30} GB"
                raise InputError(f"{self.url} unpacks to over {limit}. Save the sheet as CSV.")
            try:
                with warnings.catch_warnings(action="ignore"):  # about styles and extensions
                    book = openpyxl.load_workbook(file, read_only=True, data_only=data_only)
                yield book
            except InputError:
                raise
            except (SyntaxError, LookupError, TypeError, ValueError) as error:  # XML's is the first
                raise InputError(f"{self.url} is a damaged workbook: {error!s:.300}") from None

    def _choose_sheet(self, book: Any, named: str | None, trained_on: str | None) -> str:
        titles = [sheet.title for sheet in book.worksheets]
        if named is not None and named not in titles:
            raise InputError(f"data.sheet: {self.url} has {listing(titles)}, but no {named!r}.")
        for title in (named, trained_on):
            if title in titles:
                return str(title)
        filled = [
            sheet.title
            for sheet in book.worksheets
            if sheet.sheet_state == "visible" and any(islice(self._rows(sheet), LAYOUT_ROWS))
        ]
        if len(filled) > 1:
            raise InputError(
                f"{self.url} has the sheets {listing(filled)}. Name one in data.sheet."
            )
        return (filled or titles)[0]

    def _rows(self, sheet: Any, n_skipped: int = 0) -> Iterator[Row]:
        """Each without the empty cells at its end."""
        sheet.reset_dimensions()  # which many programs write wrongly
        for values in islice(sheet.iter_rows(values_only=True), n_skipped, _SHEET_ROWS):
            row = [self._as_text(value) for value in values]
            while row and not row[-1]:
                row.pop()
            yield row

    def _as_text(self, value: object) -> str:
        match value:
            case None:
                return ""
            case bool():
                return str(value).lower()
            case float():
                return repr(value).removesuffix(".0").replace(".", self._decimal)
            case timedelta():
                return self._as_text(value.total_seconds())
            case datetime() if value.time() == time():
                return str(value.date())
        return str(value).strip()


def _holds(part: IO[bytes], pattern: re.Pattern[bytes]) -> bool:
    """A sheet with formulas has many, so one that is cut in two can be missed."""
    with part:
        return any(map(pattern.search, iter(lambda: part.read(1 << 22), b"")))
