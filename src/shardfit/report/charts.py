"""Lays out a chart of bars under a line. A template draws it as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardfit.report.axes import Axis
from shardfit.report.labels import width_of

LABEL_WIDTH = 22  # ems, to which a category's label is shortened

_WIDTH, _TOP, _BOTTOM = 440, 26, 200
_FONT = 12
_MOST_LABELS = 20
_SLANTS = 40, 60, 90  # degrees


@dataclass(frozen=True)
class Slot:
    label: str  # empty where labels would collide
    hint: str
    x: float  # of its middle
    bars: list[tuple[float, float]]  # the top and the height of each part, from the bottom up
    y: float | None  # of its point


@dataclass(frozen=True)
class Chart:
    slots: list[Slot]
    bar_width: float
    line: str  # an SVG polyline's points
    bar_ticks: list[tuple[str, float]]  # a value, and its y
    point_ticks: list[tuple[str, float]]
    slant: int  # of the labels
    left: int
    right: int
    height: int
    bottom: int = _BOTTOM
    width: int = _WIDTH


def chart(
    labels: Sequence[str],
    hints: Sequence[str],
    stacks: Sequence[Sequence[float]],
    points: Sequence[float | None],
    n_joined: int,
) -> Chart:
    """The line joins the first `n_joined` points. Both axes include 0.

    The margins grow to hold the text, so that none of it is cut.
    """
    bar_axis = Axis([0, *map(sum, stacks)], _BOTTOM, _TOP, unit="share")
    known = [point for point in points if point is not None]
    point_axis = Axis([0, *known], _BOTTOM, _TOP)
    bar_ticks, point_ticks = bar_axis.ticks(), point_axis.ticks() if known else []
    left, right = max(_margin(bar_ticks), 48), _WIDTH - _margin(point_ticks)
    step, every = (right - left) / len(labels), -(-len(labels) // _MOST_LABELS)
    slots = []
    for at, (label, hint, stack, point) in enumerate(
        zip(labels, hints, stacks, points, strict=True)
    ):
        levels = [bar_axis.place(level) for level in np.cumsum([0, *stack])]
        slots.append(
            Slot(
                label="" if at % every else label,
                hint=hint,
                x=round(left + step * (at + 0.5), 1),
                bars=[(top, round(levels[n] - top, 1)) for n, top in enumerate(levels[1:])],
                y=None if point is None else point_axis.place(point),
            )
        )
    line = " ".join(f"{slot.x},{slot.y}" for slot in slots[:n_joined] if slot.y is not None)
    slant, depth = _slant(slots, step * every)
    width, height = round(step * 0.8, 1), _BOTTOM + 20 + depth
    return Chart(slots, width, line, bar_ticks, point_ticks, slant, left, right, height)


def _margin(ticks: list[tuple[str, float]]) -> int:
    return 8 + math.ceil(_FONT * max((width_of(text) for text, _ in ticks), default=0))


def _slant(slots: list[Slot], gap: float) -> tuple[int, int]:
    """The least at which the labels clear the left edge and each other, and their depth then."""
    lengths = [_FONT * width_of(slot.label) for slot in slots]
    for slant in _SLANTS:
        across, down = math.cos(math.radians(slant)), math.sin(math.radians(slant))
        starts = (slot.x - across * length for slot, length in zip(slots, lengths, strict=True))
        if min(starts) >= _FONT / 2 and gap * down >= _FONT:
            break
    return slant, math.ceil(down * max(lengths))
