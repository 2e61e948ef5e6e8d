"""Metrics by period and by segment, with their intervals."""

from collections.abc import Callable
from functools import partial
from typing import Any

from shardfit.evaluation.outcomes import LEAST_FOR_INTERVAL
from shardfit.report.blocks import Block, Row, Section, Table
from shardfit.report.rendering import number, percent
from shardfit.report.sections.model import titled

Measured = dict[str, dict[str, Any]]  # by segment, as `Outcomes.measured` gives it

_MOST_ROWS = 36
_SHOWN = {
    "binary": ("auc", "ks", "average_precision", "brier"),
    "multiclass": ("logloss", "accuracy"),
    "regression": ("rmse", "mae"),
}
_MEANS = {
    "binary": ("mean score", "positive rate"),
    "regression": ("mean prediction", "mean target"),
}
_INTERVALS = (
    "In brackets is the 95% interval. There is none with fewer than "
    f"{LEAST_FOR_INTERVAL} rows, groups, positives or negatives."
)


def segment_sections(targets: list[dict[str, Any]]) -> list[Section]:
    sections = []
    for target in targets:
        task, sets = target["task"], target["sets"]
        by_period: list[Block] = [
            _by_period(task, name, found["periods"])
            for name, found in sets.items()
            if "periods" in found
        ]
        set_name, last = [*sets.items()][-1]
        by_segment = [_by_segment(task, set_name, *pair) for pair in last.get("by", {}).items()]
        for title, blocks in (("Periods", by_period), ("Segments", by_segment)):
            sections.append(Section(titled(title, target, targets), blocks, [_INTERVALS]))
    return sections


def _by_period(task: str, set_name: str, each: Measured) -> Table:
    note = f"These are the latest, of {len(each):,}." * (len(each) > _MOST_ROWS)
    shown = dict([*each.items()][-_MOST_ROWS:])
    return _table(f"By period ({set_name})", "period", task, shown, note)


def _by_segment(task: str, set_name: str, column: str, each: Measured) -> Table:
    largest = sorted(each, key=lambda label: -each[label]["rows"])[:_MOST_ROWS]
    note = f"These are the largest, of {len(each):,}." * (len(each) > _MOST_ROWS)
    shown = {label: own for label, own in each.items() if label in largest}
    return _table(f"By {column} ({set_name})", "segment", task, shown, note)


def _table(title: str, heading: str, task: str, each: Measured, note: str) -> Table:
    has_unlabelled = any("unlabelled" in own for own in each.values())
    mean: Callable[[Any], str] = percent if task == "binary" else number
    rows: list[Row] = []
    for label, own in each.items():
        cells = [label, f"{own['rows']:,}"]
        if has_unlabelled:
            cells.append(percent(own["unlabelled"] / (own["rows"] + own["unlabelled"])))
        if task in _MEANS:
            observed = _with_interval(own.get("observed"), own["intervals"].get("observed"), mean)
            cells += [mean(own.get("predicted")), observed]
        for name in _SHOWN[task]:
            spell = partial(_metric, name)
            cells.append(
                _with_interval(own["metrics"].get(name), own["intervals"].get(name), spell)
            )
        rows.append(cells)
    headings = [heading, *(["labelled", "no label yet"] if has_unlabelled else ["rows"])]
    headings += [*_MEANS.get(task, ()), *(name.replace("_", " ") for name in _SHOWN[task])]
    first_wrapping = len(headings) - len(_SHOWN[task]) - (task in _MEANS)
    return Table(title, headings, rows, (0, *range(first_wrapping, len(headings))), "whole", note)


def _metric(name: str, value: float) -> str:
    if name == "ks":
        return f"{100 * value:.1f}"
    return f"{value:.3f}" if name in ("auc", "average_precision", "accuracy") else number(value, 3)


def _with_interval(
    value: float | None, interval: list[float] | None, spell: Callable[[float], str]
) -> str:
    if value is None:
        return ""
    return spell(value) + (f" ({spell(interval[0])} to {spell(interval[1])})" if interval else "")
