"""Lays out a chart of bars under a line. A template draws it as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardfit.report.axes import Axis
from shardfit.report.rendering import shortened

WIDTH, HEIGHT = 520, 280
LEFT, RIGHT, TOP, BOTTOM = 56, 468, 26, 200
_MOST_LABELS = 24
_LABEL_LENGTH = 18


@dataclass(frozen=True)
class Slot:
    label: str  # shortened, or empty where labels would collide
    hint: str
    x: float  # of its middle
    bars: list[tuple[float, float]]  # the top and the height of each part, from the bottom up
    y: float | None  # of its point


@dataclass(frozen=True)
class Chart:
    slots: list[Slot]
    bar_width: float
    line: str  # an SVG polyline's points
    bar_ticks: list[tuple[float, float]]  # a value, and its y
    point_ticks: list[tuple[float, float]]


def chart(
    labels: Sequence[str],
    stacks: Sequence[Sequence[float]],
    points: Sequence[float | None],
    n_joined: int,
) -> Chart:
    """The line joins the first `n_joined` points. Both axes include 0."""
    bar_axis = Axis([0, *map(sum, stacks)], BOTTOM, TOP)
    known = [point for point in points if point is not None]
    point_axis = Axis([0, *known], BOTTOM, TOP)
    step, every = (RIGHT - LEFT) / len(labels), -(-len(labels) // _MOST_LABELS)
    slots = []
    for at, (label, stack, point) in enumerate(zip(labels, stacks, points, strict=True)):
        levels = [bar_axis.place(level) for level in np.cumsum([0, *stack])]
        slots.append(
            Slot(
                label="" if at % every else shortened(label, _LABEL_LENGTH),
                hint=label,
                x=round(LEFT + step * (at + 0.5), 1),
                bars=[(top, round(levels[n] - top, 1)) for n, top in enumerate(levels[1:])],
                y=None if point is None else point_axis.place(point),
            )
        )
    line = " ".join(f"{slot.x},{slot.y}" for slot in slots[:n_joined] if slot.y is not None)
    point_ticks = point_axis.ticks() if known else []
    return Chart(slots, round(step * 0.8, 1), line, bar_axis.ticks(), point_ticks)
