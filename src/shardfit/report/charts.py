"""Lays out a chart of bars under a line. A template draws it as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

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
    bar_axis = _Axis([sum(stack) for stack in stacks])
    known = [point for point in points if point is not None]
    point_axis = _Axis(known)
    step, every = (RIGHT - LEFT) / len(labels), -(-len(labels) // _MOST_LABELS)
    slots = []
    for at, (label, stack, point) in enumerate(zip(labels, stacks, points, strict=True)):
        levels = [bar_axis.y(level) for level in np.cumsum([0, *stack])]
        slots.append(
            Slot(
                label="" if at % every else _shortened(label),
                hint=label,
                x=round(LEFT + step * (at + 0.5), 1),
                bars=[(top, round(levels[n] - top, 1)) for n, top in enumerate(levels[1:])],
                y=None if point is None else point_axis.y(point),
            )
        )
    line = " ".join(f"{slot.x},{slot.y}" for slot in slots[:n_joined] if slot.y is not None)
    point_ticks = point_axis.ticks() if known else []
    return Chart(slots, round(step * 0.8, 1), line, bar_axis.ticks(), point_ticks)


class _Axis:
    """From a round number to a round number, in at most five steps."""

    def __init__(self, values: Sequence[float]) -> None:
        low, high = min([0, *values]), max([0, *values])
        least_step = (high - low) / 4 or 0.25
        power = 10.0 ** np.floor(np.log10(least_step))
        self._step = next(size * power for size in (1, 2, 5, 10, 20) if size * power >= least_step)
        self._first = int(np.floor(low / self._step))
        self._last = max(int(np.ceil(high / self._step)), self._first + 1)

    def y(self, value: float) -> float:
        share = (value / self._step - self._first) / (self._last - self._first)
        return round(float(BOTTOM - share * (BOTTOM - TOP)), 1)

    def ticks(self) -> list[tuple[float, float]]:
        values = [float(n * self._step) for n in range(self._first, self._last + 1)]
        return [(value, self.y(value)) for value in values]


def _shortened(label: str) -> str:
    return label if len(label) <= _LABEL_LENGTH else label[: _LABEL_LENGTH - 1] + "…"
