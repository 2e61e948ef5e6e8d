"""The sections about the model itself, for whichever algorithm it has."""

from typing import Any

from shardfit.evaluation.record import FILE_NAME, read_evaluation
from shardfit.report.blocks import Section
from shardfit.report.sections.classes import binary_blocks, multiclass_blocks
from shardfit.report.sections.residuals import regression_blocks
from shardfit.report.sections.unsupervised import components_section, topics_section
from shardfit.storage.cache import StepResult

_BY_TASK = {
    "binary": binary_blocks,
    "multiclass": multiclass_blocks,
    "regression": regression_blocks,
}


def evaluation_of(evaluated: StepResult) -> dict[str, Any]:
    """Empty where there is no target."""
    return read_evaluation(evaluated.folder) if evaluated.folder.has(FILE_NAME) else {}


def quality_sections(evaluated: StepResult, evaluation: dict[str, Any]) -> list[Section]:
    if not evaluation:
        has_topics = evaluated.folder.has("topics.json")
        return [(topics_section if has_topics else components_section)(evaluated.folder)]
    targets = evaluation["targets"]
    return [
        Section(
            f"Quality for {own['name']}" if len(targets) > 1 else "Quality",
            _BY_TASK[own["task"]](own["classes"], own["sets"]),
        )
        for own in targets
    ]
