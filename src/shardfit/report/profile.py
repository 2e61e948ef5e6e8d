"""The profile: one self-contained HTML page of a table's field meta."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfit.algorithms.summaries import PrepareSummary
from shardfit.fields.coarse import NumberBins, spell_date
from shardfit.fields.evidence import WOE_SIGN
from shardfit.fields.meta import Field, FieldMeta
from shardfit.fields.selection import largest_psi
from shardfit.report.charts import LABEL_WIDTH, Chart, chart
from shardfit.report.labels import told_apart
from shardfit.report.rendering import number, percent, render

_MOST_CLASSES = 8  # that get a colour and a column of their own
_MOST_BINS = 210  # that are shown
_CLASS_WIDTH, _BIN_WIDTH = 14, 120  # ems, in the table of bins
_MOMENTS = "min", "max", "mean", "std", "skewness", "kurtosis"


@dataclass(frozen=True)
class ColumnView:
    field: Field
    statistics: dict[str, Any]
    psi: float | None  # the largest
    figures: dict[str, str]
    bins: list[dict[str, Any]]
    chart: Chart | None
    drift_chart: Chart | None


def profile_page(
    job_name: str,
    meta: FieldMeta,
    prepared: PrepareSummary,
    settings: Mapping[str, str] | None = None,
) -> bytes:
    classes = meta.target.classes
    page = render(
        "profile.html",
        job_name=job_name,
        meta=meta,
        prepared=prepared,
        columns=[_view(field, meta) for field in meta.fields],
        classes=told_apart(classes, _CLASS_WIDTH) if len(classes) <= _MOST_CLASSES else [],
        has_woe=len(classes) == 2,
        is_weighted=any(row["rows"] != row["weights"] for f in meta.fields for row in f.bins or []),
        woe_sign=WOE_SIGN,
        settings=settings or {},
        percent=percent,
    )
    return page.encode()


def _view(field: Field, meta: FieldMeta) -> ColumnView:
    statistics, periods = field.statistics or {}, meta.periods or {}
    psi, _ = largest_psi(field, periods) or (None, None)
    bins = [row | {"share": sum(row["rows"]) / statistics["rows"]} for row in field.bins or []]
    if len(bins) > _MOST_BINS:
        largest = np.argsort([-row["share"] for row in bins], kind="stable")[:_MOST_BINS]
        bins = [bins[at] for at in np.sort(largest)]
    shown = _labels(field, bins, _BIN_WIDTH)
    bins = [row | {"shown": label} for row, label in zip(bins, shown, strict=True)]
    drift_chart = None
    if by_period := statistics.get("psi_by_period"):
        sizes = [[rows / sum(periods.values())] for rows in periods.values()]
        labels = told_apart(list(periods), LABEL_WIDTH)
        drift_chart = chart(labels, list(periods), sizes, list(by_period.values()), len(periods))
    bin_chart = _bin_chart(field, bins, statistics["rows"]) if bins else None
    return ColumnView(field, statistics, psi, _figures(field), bins, bin_chart, drift_chart)


def _labels(field: Field, bins: list[dict[str, Any]], most: float) -> list[str]:
    """A range is nothing but its numbers, so it stays whole."""
    labels = [row["label"] for row in bins]
    return told_apart(labels, most) if field.is_categorical else labels


def _bin_chart(field: Field, bins: list[dict[str, Any]], n_rows: int) -> Chart:
    is_stacked = len(bins[0]["rows"]) <= _MOST_CLASSES
    return chart(
        labels=_labels(field, bins, LABEL_WIDTH),
        hints=[row["shown"] for row in bins],
        stacks=[np.divide(row["rows"], n_rows) if is_stacked else [row["share"]] for row in bins],
        points=[row.get("woe", row.get("mean_target")) if row["share"] else None for row in bins],
        n_joined=field.coarse.n_ranges if isinstance(field.coarse, NumberBins) else 0,
    )


def _figures(field: Field) -> dict[str, str]:
    statistics = field.statistics or {}
    values = {key: statistics.get(key) for key in _MOMENTS} | statistics.get("quantiles", {})
    figures = {key: number(value, 6) for key, value in values.items() if value is not None}
    if field.type == "date":
        days = [key for key in figures if key not in ("std", "skewness", "kurtosis")]
        figures |= {key: spell_date(np.floor(values[key])) for key in days}
    counts = {key: statistics.get(key) for key in ("entries", "infinite", "special")}
    figures |= {key: f"{count:,}" for key, count in counts.items() if count}
    figures |= {f"PSI of {name}": f"{psi:.4f}" for name, psi in statistics.get("psi", {}).items()}
    return figures | ({"transform": field.transform.kind} if field.transform else {})
