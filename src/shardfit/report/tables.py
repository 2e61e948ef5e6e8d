"""Fits a table's text to the page."""

from itertools import zip_longest

from shardfit.report.blocks import Cell, Table
from shardfit.report.labels import shortened, width_of

_LONGEST = 1000  # ems, which is some 1,600 letters
_PHONE, _PADDING, _LONG_WORD = 25, 1, 13  # ems; see `tables.css`
_BOLD = 1.15


def cell_text(cell: str | Cell) -> str:
    """A cell wraps, so it holds all but an endless text."""
    return shortened(cell if isinstance(cell, str) else cell.text, _LONGEST)


def fits_a_phone(table: Table) -> bool:
    """A column is as wide as its longest word."""
    width = 0.0
    for heading, column in zip_longest(table.headings, zip(*table.rows, strict=True), fillvalue=""):
        longest = max((_longest_word(cell_text(cell)) for cell in column), default=0)
        width += _PADDING + max(min(longest, _LONG_WORD), _BOLD * _longest_word(heading))
    return width <= _PHONE


def _longest_word(text: str) -> float:
    return max(map(width_of, text.split()), default=0)
