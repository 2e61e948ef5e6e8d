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
_BY_FILE = {"topics.json": topics_section, "variance.json": components_section}


def evaluation_of(evaluated: StepResult[Any]) -> dict[str, Any]:
    """Empty where there is no target."""
    return read_evaluation(evaluated.folder) if evaluated.folder.has(FILE_NAME) else {}


def quality_sections(evaluated: StepResult[Any], evaluation: dict[str, Any]) -> list[Section]:
    if not evaluation:
        folder = evaluated.folder
        return [section(folder) for file, section in _BY_FILE.items() if folder.has(file)]
    return curve_sections("Quality", evaluation["targets"])


def curve_sections(title: str, targets: list[dict[str, Any]]) -> list[Section]:
    return [
        Section(titled(title, own, targets), _BY_TASK[own["task"]](own["classes"], own["sets"]))
        for own in targets
    ]


def titled(title: str, target: dict[str, Any], targets: list[dict[str, Any]]) -> str:
    return f"{title} for {target['name']}" if len(targets) > 1 else title
