"""The quality of a regression: how far off it is, and where."""

from typing import Any

from shardfit.report.blocks import Block, Plot, Series
from shardfit.report.drawing import GREY, SET_COLOURS
from shardfit.report.rendering import number


def regression_blocks(classes: list[str], sets: dict[str, dict[str, Any]]) -> list[Block]:
    actual, errors = [], []
    for name, found in sets.items():
        bands, colour = found["bands"], SET_COLOURS[name]
        predicted = [band["predicted"] for band in bands]
        means = [band["predicted"] + band["residual"] for band in bands]
        actual.append(Series(name, predicted, means, colour, "dots"))
        errors.append(Series(name, predicted, [band["rmse"] for band in bands], colour, "dots"))
    values = [x for series in actual for x in series.x]
    ends = [min(values), max(values)]
    actual.insert(0, Series("", ends, ends, GREY, "guide"))
    note = "A point is a twentieth of the set, in order of prediction."
    return [
        Plot("Calibration", "mean prediction", "mean target", actual, "number", "number", note),
        Plot(
            "Error by prediction",
            "mean prediction",
            "rmse",
            errors,
            "number",
            "number",
            from_zero=True,
        ),
        _histogram(*[*sets.items()][-1]),
    ]


def _histogram(set_name: str, found: dict[str, Any]) -> Plot:
    edges, shares = found["histogram"]["edges"], found["histogram"]["shares"]
    series = [Series("", edges, shares, SET_COLOURS[set_name], "columns")]
    low, middle, high = (number(found["quantiles"][key]) for key in ("0.05", "0.5", "0.95"))
    note = (
        f"The median is {middle}, and 90% lie from {low} to {high}. "
        "The outer 1% on each side is not drawn."
    )
    title = f"Residuals ({set_name})"
    return Plot(
        title, "target less prediction", "share", series, "number", note=note, from_zero=True
    )
