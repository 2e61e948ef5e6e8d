"""The report's main charts as pictures of their own, for a run's artifacts."""

from typing import Any

from shardfit.report.blocks import Block, Table
from shardfit.report.drawing import svg
from shardfit.report.sections.model import evaluation_of, quality_sections
from shardfit.report.sections.training import importance_bars, learning_curves
from shardfit.storage.cache import StepResult

_MOST_OF_QUALITY = 2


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
