"""Draws a block as an SVG that needs no style sheet, so it can also stand alone."""

import math
from collections.abc import Iterable
from typing import Any

from shardfit.report.axes import Axis
from shardfit.report.blocks import Bars, Plot, Series
from shardfit.report.labels import told_apart, width_of
from shardfit.report.rendering import render

BLUE, ORANGE, GREEN, GREY, RED = 0, 1, 2, 7, 5
SET_COLOURS = {"train": GREY, "folds": GREEN, "valid": BLUE, "test": ORANGE, "labelled": BLUE}

_COLOURS = "#2a6fbb", "#e07b1a", "#2f9e6e", "#9b59b6", "#b59a00", "#c8423b", "#17a5b8", "#8a94a1"
_WIDTH, _LEFT, _RIGHT, _PLOT_HEIGHT = 400, 54, 382, 200
_FONT = 11
_MOST_BESIDE = 180  # pixels; wider labels stand above their bars


def svg(block: Plot | Bars) -> str:
    return _plot(block) if isinstance(block, Plot) else _bars(block)


def _plot(plot: Plot) -> str:
    legend = _legend(plot.series)
    top = legend[-1]["y"] + 14 if legend else 40
    bottom = max(top, 54) + _PLOT_HEIGHT
    xs = [x for series in plot.series for x in series.x]
    ys = [y for series in plot.series for y in series.y]
    up = Axis(ys + [0] * plot.from_zero, bottom, bottom - _PLOT_HEIGHT, 6, plot.y_unit)
    # The margins grow to hold the ticks, whose texts do not depend on their places.
    x_width = _widest(text for text, _ in Axis(xs, 0, 1, 6, plot.x_unit).ticks())
    left = max(_LEFT, 22 + _widest(text for text, _ in up.ticks()), x_width // 2 + 2)
    right = min(_RIGHT, _WIDTH - x_width // 2 - 2)
    across = Axis(xs, left, right, 6, plot.x_unit)
    x_ticks = across.ticks()
    every = math.ceil((x_width + 6) / (x_ticks[1][1] - x_ticks[0][1]))
    return render(
        "plot.svg",
        plot=plot,
        legend=legend,
        shapes=[_shape(series, across, up) for series in plot.series if len(series.x)],
        x_ticks=x_ticks[::every],
        y_ticks=up.ticks(),
        box={"left": left, "right": right, "top": bottom - _PLOT_HEIGHT, "bottom": bottom},
        width=_WIDTH,
    )


def _legend(every: list[Series]) -> list[dict[str, Any]]:
    entries, x, y = [], 0, 38
    colours = {series.name: series.colour for series in every if series.name}
    shorts = told_apart(list(colours), (_WIDTH - 16) / _FONT)
    for (name, colour), short in zip(colours.items(), shorts, strict=True):
        width = 26 + _widest([short])
        x, y = (0, y + 16) if x and x + width > _WIDTH + 12 else (x, y)
        entries.append({"name": name, "short": short, "colour": _COLOURS[colour], "x": x, "y": y})
        x += width
    return entries


def _shape(series: Series, across: Axis, up: Axis) -> dict[str, Any]:
    """Columns have an x for each edge, and so one more than they have y."""
    xs, ys = list(map(across.place, series.x)), list(map(up.place, series.y))
    shape: dict[str, Any] = {"style": series.style, "colour": _COLOURS[series.colour]}
    if series.style != "columns":
        return shape | {"points": list(zip(xs, ys, strict=True))}
    boxes = zip(xs, xs[1:], ys, strict=False)
    floor = up.place(0)
    return shape | {"boxes": [(x, y, max(0.9 * (end - x), 0.5), floor - y) for x, end, y in boxes]}


def _widest(texts: Iterable[str]) -> int:
    """In pixels."""
    return math.ceil(_FONT * max(map(width_of, texts)))


def _bars(bars: Bars) -> str:
    labels, values, texts = zip(*bars.bars, strict=True)
    low, high = min(0, *values), max(0, *bars.limits, *values)
    shorts = told_apart(labels, (_WIDTH - 4) / _FONT)
    is_beside = _widest(shorts) <= _MOST_BESIDE
    left, pitch = (8 + _widest(shorts), 17) if is_beside else (2, 32)
    pixels = (_WIDTH - 8 - _widest(texts) - left) / (high - low or 1)
    rows = [
        {
            "label": label,
            "short": shorts[at],
            "text": text,
            "x": left + (min(value, 0) - low) * pixels,
            "y": 13 + pitch * (at + 1),
            "width": abs(value) * pixels,
            "colour": _COLOURS[bars.colours[at] if bars.colours else BLUE],
        }
        for at, (label, value, text) in enumerate(bars.bars)
    ]
    return render(
        "bars.svg",
        title=bars.title,
        rows=rows,
        limits=[round(left + (limit - low) * pixels, 1) for limit in bars.limits],
        is_beside=is_beside,
        left=left,
        width=_WIDTH,
        height=32 + pitch * len(rows),
    )
