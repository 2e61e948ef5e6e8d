"""Draws a block as an SVG that needs no style sheet, so it can also stand alone."""

from typing import Any

from shardfit.report.axes import Axis
from shardfit.report.blocks import Bars, Plot, Series, Unit
from shardfit.report.rendering import number, render, shortened

BLUE, ORANGE, GREEN, GREY, RED = 0, 1, 2, 7, 5
SET_COLOURS = {"train": GREY, "valid": BLUE, "test": ORANGE}

_COLOURS = "#2a6fbb", "#e07b1a", "#2f9e6e", "#9b59b6", "#b59a00", "#c8423b", "#17a5b8", "#8a94a1"
_WIDTH, _LEFT, _RIGHT, _PLOT_HEIGHT = 400, 54, 382, 200
_LETTER_WIDTH = 6.4
_MOST_LETTERS = 26
_BARS_RIGHT = 346


def svg(block: Plot | Bars) -> str:
    return _plot(block) if isinstance(block, Plot) else _bars(block)


def _plot(plot: Plot) -> str:
    legend = _legend(plot.series)
    top = legend[-1]["y"] + 14 if legend else 40
    bottom = max(top, 54) + _PLOT_HEIGHT
    xs = [x for series in plot.series for x in series.x]
    ys = [y for series in plot.series for y in series.y]
    across = Axis(xs, _LEFT, _RIGHT, 6, least=plot.x_unit == "count")
    up = Axis(ys + [0] * plot.from_zero, bottom, bottom - _PLOT_HEIGHT, 6)
    return render(
        "plot.svg",
        plot=plot,
        legend=legend,
        shapes=[_shape(series, across, up) for series in plot.series if len(series.x)],
        x_ticks=_ticks(across, plot.x_unit),
        y_ticks=_ticks(up, plot.y_unit),
        box={"left": _LEFT, "right": _RIGHT, "top": bottom - _PLOT_HEIGHT, "bottom": bottom},
        width=_WIDTH,
    )


def _legend(every: list[Series]) -> list[dict[str, Any]]:
    entries, x, y = [], 0, 38
    for name, colour in {series.name: series.colour for series in every if series.name}.items():
        short = shortened(name, _MOST_LETTERS)
        width = round(28 + _LETTER_WIDTH * len(short))
        x, y = (0, y + 16) if x + width > _WIDTH + 12 else (x, y)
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


def _ticks(axis: Axis, unit: Unit) -> list[tuple[str, float]]:
    ticks = axis.ticks()
    largest = max(abs(value) for value, _ in ticks)
    scale, suffix = 1.0, ""
    if unit == "share":
        scale, suffix = 0.01, "%"
    elif 1e4 <= largest < 1e12:
        scale, suffix = (1e3, "k") if largest < 1e6 else (1e6, "M")
    return [(number(value / scale, 8) + suffix * bool(value), at) for value, at in ticks]


def _bars(bars: Bars) -> str:
    values = [value for _, value, _ in bars.bars]
    low, high = min(0, *values), max(0, *bars.limits, *values)
    letters = min(max(len(label) for label, _, _ in bars.bars), _MOST_LETTERS)
    left = round(16 + _LETTER_WIDTH * letters)
    pixels = (_BARS_RIGHT - left) / (high - low or 1)
    rows = [
        {
            "label": label,
            "short": shortened(label, _MOST_LETTERS),
            "text": text,
            "x": left + (min(value, 0) - low) * pixels,
            "width": abs(value) * pixels,
            "colour": _COLOURS[bars.colours[at] if bars.colours else BLUE],
        }
        for at, (label, value, text) in enumerate(bars.bars)
    ]
    limits = [round(left + (limit - low) * pixels, 1) for limit in bars.limits]
    return render("bars.svg", title=bars.title, rows=rows, limits=limits, left=left, width=_WIDTH)
