"""The report: a self-contained page for approving a run's model, and its charts as pictures."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from shardfit.job.schema import Job
from shardfit.report.blocks import Block, Section, Table
from shardfit.report.drawing import svg
from shardfit.report.rendering import render
from shardfit.report.sections import overview
from shardfit.report.sections.cutoffs import crossings_section, cutoff_sections
from shardfit.report.sections.data import columns_table, data_section
from shardfit.report.sections.drift import drift_section
from shardfit.report.sections.model import evaluation_of, quality_sections
from shardfit.report.sections.run import run_section
from shardfit.report.sections.scorecard import scorecard_sections
from shardfit.report.sections.search import blend_section, search_section
from shardfit.report.sections.segments import segment_sections
from shardfit.report.sections.settings import settings_of
from shardfit.report.sections.training import importance_bars, learning_curves
from shardfit.report.tables import cell_text, fits_a_phone
from shardfit.storage.cache import StepResult
from shardfit.storage.store import Draft

FILE_NAME = "report.html"
HEADINGS = {  # by outcome
    "published": "Published",
    "held": "Waiting for approval",
    "refused": "Not published",
    "unchanged": "Unchanged",
}

_MOST_OF_QUALITY = 2


def write_report(draft: Draft, job: Job, steps: Sequence[StepResult[Any]]) -> str:
    """Returns its location. It opens no model and no rows, so a cached rerun stays quick."""
    draft.write(FILE_NAME, _page(job, {step.name: step for step in steps}).encode())
    return draft.folder.path(FILE_NAME)


def _page(job: Job, steps: Mapping[str, StepResult[Any]]) -> str:
    prepared, evaluated = steps["prepare"].summary, steps["evaluate"]
    decision = steps["publish"].summary if "publish" in steps else {}
    verdict, evaluation = decision.get("verdict") or {}, evaluation_of(evaluated)
    training = steps["train"].folder.read_json("training.json")
    searches = [steps["search"].summary] if "search" in steps else []
    of_folds = {"folds": searches[0]["leaderboard"][0]["metrics"]} if searches else {}
    targets = evaluation.get("targets", [])
    metrics = overview.as_shown(evaluated.summary["metrics"] | of_folds, targets)
    summary: list[Block] = [overview.metrics_table(metrics)]
    history = evaluation.get("history") or training["history"]
    summary += [*learning_curves(history, _kept(steps)), *importance_bars(training)]
    columns = [columns_table(evaluation["columns"], training["importances"])] if evaluation else []

    sections = [
        Section("Training", summary, _notes(steps, evaluation)),
        *scorecard_sections(steps),
        *map(search_section, searches),
        blend_section(steps["train"].summary),
        *quality_sections(evaluated, evaluation),
        *cutoff_sections(targets),
        crossings_section(verdict),
        *segment_sections(targets),
        drift_section(evaluated.summary.get("drift", {}), verdict.get("drift")),
        data_section(prepared, steps["bin"].summary, columns),
        run_section(steps, settings_of(job)),
    ]
    return render_page(
        sections,
        job_name=job.name,
        subject=_subject(job, prepared, evaluation),
        version=decision.get("version"),
        outcome=decision.get("outcome"),
        heading=HEADINGS.get(decision.get("outcome", "")),
        verdict=verdict,
        comparison=overview.comparison_tiles(verdict.get("comparison")),
        warnings=overview.warnings(steps, verdict.get("drift"), targets),
        tiles=overview.tiles(metrics, prepared["rows"]),
    )


def render_page(sections: Sequence[Section], **first_screen: Any) -> str:
    return render(
        "report.html",
        **first_screen,
        sections=[section for section in sections if section.blocks],
        svg=svg,
        cell_text=cell_text,
        fits_a_phone=fits_a_phone,
    )


def _subject(job: Job, prepared: dict[str, Any], evaluation: dict[str, Any]) -> str:
    text = job.algorithm.title
    if targets := evaluation.get("targets"):
        text += f" for {targets[0]['name']!r}" if len(targets) == 1 else ""
        text += f": {prepared['task']}"
    dated = f", for {job.date}" if job.date else ""
    return f"{text}. Run on {datetime.now(UTC):%Y-%m-%d at %H:%M} UTC{dated}."


def _notes(steps: Mapping[str, StepResult[Any]], evaluation: dict[str, Any]) -> list[str]:
    notes = [x for step in ("train", "evaluate") for x in steps[step].summary.get("notes", ())]
    if weight := evaluation.get("weight"):
        notes.append(f"Metrics and curves weigh each row by {weight!r}.")
    return notes


def _kept(steps: Mapping[str, StepResult[Any]]) -> int | None:
    """The round or epoch that the model is of."""
    epochs = steps["train"].summary.get("kept_epochs")
    return epochs[0] if epochs else steps["evaluate"].summary.get("rounds")


def pictures(result: StepResult[Any]) -> dict[str, str]:
    """SVG documents, of the step `train` or `evaluate`. Their titles hold no text of the user's."""
    blocks: list[Block]
    if result.name == "train":
        training = result.folder.read_json("training.json")
        blocks = [*learning_curves(training["history"]), *importance_bars(training)]
    else:
        evaluation = evaluation_of(result)
        sections = quality_sections(result, evaluation)
        quality = sections[0].blocks[:_MOST_OF_QUALITY] if sections else []
        blocks = [*learning_curves(evaluation.get("history", [])), *quality]
    return {block.title: svg(block) for block in blocks if not isinstance(block, Table)}
