"""Refuses an export that a job's model cannot have, before any time is spent on training."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from shardfit.algorithms.interface import algorithm
from shardfit.data.labelled import Rows
from shardfit.data.target import Target
from shardfit.data.vectors import VECTOR, as_matrix
from shardfit.errors import InputError, listing
from shardfit.fields.meta import FieldMeta

if TYPE_CHECKING:
    from shardfit.data.table import Reading
    from shardfit.job.schema import Job

# Both runtimes lay a row out densely, and at this width it takes 256 MB.
_DENSE_FORMATS, _MAX_WIDTH = {"onnx": "ONNX", "xgboost": "XGBoost"}, 1 << 26


def check_exports(job: "Job", target: Target | None = None, largest_index: int = 0) -> None:
    """Skips what is not known yet. `largest_index` is that of sparse training rows."""
    if job.no_target:  # whose formats the schema has checked
        return
    name, formats = job.model.algorithm, algorithm(job.model.algorithm).exporters
    if unknown := [given for given in job.export if given not in formats]:
        raise InputError(
            f"export: the algorithm {name} cannot export {listing(unknown)}. "
            f"It exports {listing(formats)}."
        )
    if "xgboost" in job.export and name == "gbt":
        _check_boosting_for_xgboost(job, target.task if target else job.model.task)
    for given in job.export:
        require_dense_room(largest_index, given)


def check_head(job: "Job", reading: "Reading", head: Sequence[Rows]) -> None:
    """By the first rows."""
    vectors = [own.column(x.name) for own in head for x in own.table.schema if x.type == VECTOR]
    largest_index = max((as_matrix(x).indices.max(initial=0) for x in vectors), default=0)
    check_exports(job, None, largest_index)
    try:
        check_exports(job, reading.target)
    except InputError as error:
        if reading.is_complete or reading.columns.types[reading.target.name] != "number":
            raise
        doubt = "" if job.model.task else " If later rows make this a regression, set model.task."
        raise InputError(f"{error}{doubt}") from None


def check_fields(job: "Job", fields: FieldMeta) -> None:
    """By all the training rows."""
    check_exports(job, fields.target, fields.vector.indices[-1] if fields.vector else 0)


def require_dense_room(largest_index: int, format_name: str = "onnx") -> None:
    if format_name in _DENSE_FORMATS and largest_index >= _MAX_WIDTH:
        raise InputError(
            f"export: {_DENSE_FORMATS[format_name]} takes dense rows, and the index "
            f"{largest_index:,} makes each one {4 * int(largest_index) // 10**6:,} MB long. Leave "
            f"{format_name!r} out of `export`, or number the features below {_MAX_WIDTH:,}."
        )


def _check_boosting_for_xgboost(job: "Job", task: str | None) -> None:
    bags, loss = (getattr(job.model, key) for key in ("bags", "loss"))
    has_classes = task in ("binary", "multiclass")
    if has_classes and loss == "squared":
        raise InputError(
            "export: XGBoost cannot clip a score to between 0 and 1, as model.loss 'squared' does "
            "for classes. Use the loss 'log', or export 'onnx' or 'pmml'."
        )
    if bags > 1 and (has_classes or loss in ("log", "poisson")):
        raise InputError(
            f"export: XGBoost cannot average the scores of {bags} bags under the loss "
            f"{loss or 'log'!r}. Set model.bags to 1, or export 'onnx' or 'pmml'."
        )
