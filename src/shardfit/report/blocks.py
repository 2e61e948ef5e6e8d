"""What a report is made of. Each holds plain text and numbers, which only the templates mark up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

Unit = Literal["number", "share", "count"]


@dataclass(frozen=True)
class Series:
    name: str  # in the legend, unless it is empty
    x: Sequence[float]
    y: Sequence[float]
    colour: int = 0
    style: Literal["line", "dots", "columns", "guide"] = "line"


@dataclass(frozen=True)
class Plot:
    kind: ClassVar[str] = "plot"
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    x_unit: Unit = "share"
    y_unit: Unit = "share"
    note: str = ""
    from_zero: bool = False  # whether the y axis must include it


@dataclass(frozen=True)
class Bars:
    kind: ClassVar[str] = "bars"
    title: str
    bars: list[tuple[str, float, str]]  # a label, a value, and the value as text
    colours: Sequence[int] = ()
    limits: Sequence[float] = ()  # drawn as lines, so that values which are all small look small
    note: str = ""


@dataclass(frozen=True)
class Cell:
    text: str
    shade: float = 0.0  # from 0 to 1


Row = Sequence[str | Cell]


@dataclass(frozen=True)
class Table:
    kind: ClassVar[str] = "table"
    title: str
    headings: Sequence[str]
    rows: Sequence[Row]
    texts: Sequence[int] = (0,)  # the columns that hold no numbers
    width: Literal["third", "half", "most", "whole"] = "third"
    note: str = ""
    turned: bool = False  # whether the numbers' headings stand upright, to keep them narrow


Block = Plot | Bars | Table


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    notes: Sequence[str] = field(default_factory=list)
