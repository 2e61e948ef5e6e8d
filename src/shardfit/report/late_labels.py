"""The page of an evaluation on late labels: the report's parts on quality, and those by period."""

from datetime import UTC, datetime
from typing import Any

from shardfit.errors import redacted
from shardfit.report.blocks import Section, Table
from shardfit.report.page import render_page
from shardfit.report.rendering import percent
from shardfit.report.sections import overview
from shardfit.report.sections.cutoffs import cutoff_sections
from shardfit.report.sections.model import curve_sections
from shardfit.report.sections.segments import segment_sections

SET_NAME = "labelled"

_VERDICTS = {  # by outcome
    "within": ("Within its limits", "There is nothing to decide."),
    "breached": ("Past a limit", "Decide whether to retrain, recalibrate or roll back."),
    "unchecked": (
        "A limit could not be checked",
        "Until it can be, the model is not known to be sound.",
    ),
}


def late_labels_page(
    title: str,
    result: dict[str, Any],
    targets: list[dict[str, Any]],
    by_period: dict[str, list[dict[str, Any]]],
) -> str:
    """`result` is what `evaluate --json` prints. Targets are as in `evaluation.json`."""
    metrics = overview.as_shown({SET_NAME: result["metrics"]}, targets)
    counts = {"with a label": result["rows"], "with no label yet": result["unlabelled"]}
    counts |= {f"left out: {why}": count for why, count in result["left_out"].items()}
    sources = {key: result[key] for key in ("model", "data", "scores", "weight") if result.get(key)}
    facts = [
        overview.metrics_table(metrics),
        Table("Rows", (), [[name, f"{count:,}"] for name, count in counts.items()]),
        Table("Sources", (), [[key, redacted(x)] for key, x in sources.items()], (0, 1), "whole"),
    ]
    sections = [*segment_sections(targets), *curve_sections("Quality", targets)]
    sections += cutoff_sections(targets)
    for label, own in by_period.items():
        sections += curve_sections(f"Quality in {label}", own)

    outcome = result.get("outcome")
    heading, advice = _VERDICTS.get(outcome or "", (None, None))
    tiles = overview.tiles(metrics, {SET_NAME: result["rows"]})
    return render_page(
        [*sections, Section("Data", facts)],
        job_name=title,
        subject=f"An evaluation on late labels, on {datetime.now(UTC):%Y-%m-%d at %H:%M} UTC.",
        version=result.get("version"),
        outcome=outcome,
        heading=heading,
        verdict=heading and {"advice": advice, "checks": result["checks"]},
        comparison={},
        warnings=list(map(redacted, result["warnings"])),
        tiles=tiles | {"no label yet": percent(result["unlabelled_share"])},
    )
