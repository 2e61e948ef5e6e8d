"""`evaluation.json`: what the report shows of a model with a target, besides its metrics."""

from typing import Any

from shardfit.fields.meta import Field, FieldMeta
from shardfit.storage.store import Folder, check_format, to_json

FILE_NAME = "evaluation.json"
FORMAT = 1

_STATISTICS = "missing_share", "distinct", "mean", "iv", "weighted_iv", "explained"


def evaluation_file(
    meta: FieldMeta,
    weight: str | None,
    curves: dict[str, list[dict[str, Any]]],
    history: list[dict[str, float]],
) -> bytes:
    """`curves` are by set, and then by target."""
    targets = [
        {
            "name": own.name,
            "task": own.task,
            "classes": own.classes,
            "sets": {name: by_target[at] for name, by_target in curves.items()},
        }
        for at, own in enumerate(meta.target.each)
    ]
    columns = list(map(_column, meta.features))
    stored = {"weight": weight, "targets": targets, "columns": columns, "history": history}
    return to_json({"format": FORMAT, **stored})


def read_evaluation(folder: Folder) -> dict[str, Any]:
    stored = folder.read_json(FILE_NAME)
    check_format(stored, FORMAT, folder.path(FILE_NAME))
    return stored


def _column(field: Field) -> dict[str, Any]:
    statistics = field.statistics or {}
    return {"name": field.name, "type": field.type} | {x: statistics.get(x) for x in _STATISTICS}
