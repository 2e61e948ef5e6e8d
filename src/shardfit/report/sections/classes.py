"""The quality of a classifier: its curves, gains and confusion."""

from itertools import accumulate
from typing import Any

from shardfit.report.blocks import Block, Cell, Plot, Row, Series, Table
from shardfit.report.drawing import BLUE, GREY, ORANGE, SET_COLOURS
from shardfit.report.labels import told_apart
from shardfit.report.rendering import number, percent

Found = dict[str, Any]  # of one set, as `curves.py` gives it
Named = list[tuple[str, int, Found]]  # each with a name and a colour

_DIAGONAL = Series("", [0, 1], [0, 1], GREY, "guide")
_MOST_CLASSES = 12
_IN_LEGEND, _IN_HEADING = 30, 12  # ems, for a class's name


def binary_blocks(classes: list[str], sets: dict[str, Found]) -> list[Block]:
    main_name, main = [*sets.items()][-1]
    named = [(name, SET_COLOURS[name], found) for name, found in sets.items() if "points" in found]
    blocks: list[Block] = []
    if named:
        blocks += [_roc(named), _precision_recall(named), _ks(*named[-1][::2]), _gains(named)]
    blocks += [_calibration(sets, "mean score", "positive rate")]
    blocks += [_confusion(classes, main_name, main, "A score above 0.5 counts as positive.")]
    return [*blocks, _gains_table(main_name, main)] if "points" in main else blocks


def multiclass_blocks(classes: list[str], sets: dict[str, Found]) -> list[Block]:
    main_name, main = [*sets.items()][-1]
    each = enumerate(zip(told_apart(classes, _IN_LEGEND), main["by_class"], strict=False))
    named = [(name, at, found) for at, (name, found) in each if "points" in found]
    note = f"Each class against the rest, on the {main_name} rows."
    blocks: list[Block] = [_roc(named, note), _precision_recall(named)] if named else []
    blocks.append(_calibration(sets, "score of the likeliest class", "share that is right"))
    if "confusion" in main:
        confusion = _confusion(classes, main_name, main)
    else:
        rows = [[classes[one], classes[other], number(x)] for one, other, x in main["mistakes"]]
        title = f"Commonest mistakes ({main_name})"
        confusion = Table(title, ["actual", "predicted", _amount(main)], rows, (0, 1), "half")
    return [*blocks, _by_class(classes, main_name, main), confusion]


def _roc(named: Named, note: str = "") -> Plot:
    series = [
        Series(f"{name}: {found['auc']:.4f}", *_from_origin(found, "fpr", "recall"), colour)
        for name, colour, found in named
    ]
    axes = "false positive rate", "true positive rate"
    return Plot("ROC, with its area", *axes, [_DIAGONAL, *series], note=note)


def _precision_recall(named: Named) -> Plot:
    series = []
    for name, colour, found in named:
        recall, precision = found["points"]["recall"], found["points"]["precision"]
        legend = f"{name}: {found['average_precision']:.4f}"
        series.append(Series(legend, [0, *recall], [precision[0], *precision], colour))
    title = "Precision and recall, with average precision"
    return Plot(title, "recall", "precision", series, from_zero=True)


def _ks(set_name: str, found: Found) -> Plot:
    points = found["points"]
    at = points["score"].index(found["ks_score"])
    gap = [points["share"][at]] * 2, [points["fpr"][at], points["recall"][at]]
    series = [
        Series("positives", *_from_origin(found, "share", "recall"), ORANGE),
        Series("negatives", *_from_origin(found, "share", "fpr"), BLUE),
        Series(
            f"KS: {100 * found['ks']:.1f}, at {number(found['ks_score'], 3)}", *gap, GREY, "guide"
        ),
    ]
    return Plot(
        f"KS ({set_name})", "share of all, from the highest score", "share of class", series
    )


def _gains(named: Named) -> Plot:
    series = [
        Series(name, *_from_origin(x, "share", "recall"), colour) for name, colour, x in named
    ]
    axes = "share of all, from the highest score", "share of positives found"
    return Plot("Gains", *axes, [_DIAGONAL, *series])


def _calibration(sets: dict[str, Found], x_label: str, y_label: str) -> Plot:
    series = []
    for name, found in sets.items():
        scores = [band["mean_score"] for band in found["bands"]]
        rates = [band["positives"] / band["weight"] for band in found["bands"]]
        series.append(Series(name, scores, rates, SET_COLOURS[name], "dots"))
    ends = [0, max(max(*own.x, *own.y) for own in series)]
    return Plot("Calibration", x_label, y_label, [Series("", ends, ends, GREY, "guide"), *series])


def _gains_table(set_name: str, found: Found) -> Table:
    bands, sizes = found["bands"], dict.fromkeys(["rows", _amount(found)])
    weights, positives = ([*accumulate(x[key] for x in bands)] for key in ("weight", "positives"))
    usual_rate, rows = positives[-1] / weights[-1], list[Row]()
    highest_rate = max(band["positives"] / band["weight"] for band in bands)
    for band, so_far, gained in zip(bands, weights, positives, strict=True):
        rate = band["positives"] / band["weight"]
        own = [number(band[key]) for key in ("lowest_score", *sizes, "positives")]
        rates: Row = [percent(band["mean_score"]), Cell(percent(rate), rate / highest_rate)]
        lifts = f"{rate / usual_rate:,.2f}", f"{gained / so_far / usual_rate:,.2f}"
        totals = [percent(gained / so_far), percent(gained / positives[-1]), lifts[1]]
        rows.append([percent(so_far / weights[-1]), *own, *rates, lifts[0], *totals])
    headings = ["top", "lowest score", *sizes, "positives", "mean score"]
    headings += ["positive rate", "lift", "precision so far", "gain so far", "lift so far"]
    note = f"Bands are tenths of the {_amount(found)}. Rows with equal scores stay in one band."
    return Table(f"Gains and lift ({set_name})", headings, rows, (), "whole", note)


def _confusion(classes: list[str], set_name: str, found: Found, note: str = "") -> Table:
    rows: list[Row] = [
        [
            name,
            *(Cell(number(cell) if cell else "·", (cell / (sum(row) or 1)) ** 0.6) for cell in row),
        ]
        for name, row in zip(classes, found["confusion"], strict=True)
    ]
    headings = ["actual", *told_apart(classes, _IN_HEADING)]
    note = f"By {_amount(found)}. Columns are the predicted classes. {note}"
    width: Any = "third" if len(classes) == 2 else "most" if len(classes) <= 12 else "whole"
    title = f"Confusion ({set_name})"
    return Table(title, headings, rows, width=width, note=note, turned=len(classes) > 8)


def _by_class(classes: list[str], set_name: str, found: Found) -> Table:
    sums, amount = found["classes"], _amount(found)

    def share(part: float, whole: float) -> Cell:
        return Cell(percent(part / whole), 1 - part / whole) if whole else Cell("")

    each = list(zip(classes, sums["actual"], sums["predicted"], sums["right"], strict=True))
    note = "Darker is worse."
    if len(each) > _MOST_CLASSES:
        note += f" These have the most mistakes, of {len(each):,} classes."
        each = sorted(each, key=lambda own: 2 * own[3] - own[1] - own[2])[:_MOST_CLASSES]
    rows: list[Row] = [
        [name, number(actual), share(right, predicted), share(right, actual)]
        for name, actual, predicted, right in each
    ]
    headings = "class", amount, "precision", "recall"
    return Table(f"Classes ({set_name})", headings, rows, note=note)


def _amount(found: Found) -> str:
    return "weight" if any(band["weight"] != band["rows"] for band in found["bands"]) else "rows"


def _from_origin(found: Found, x: str, y: str) -> tuple[list[float], list[float]]:
    return [0, *found["points"][x]], [0, *found["points"][y]]
