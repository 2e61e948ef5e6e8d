"""Proves that an export scores as the model does, on real rows and on every bin's boundary."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.algorithms import Learned, usual_shares
from shardfit.data.labelled import Rows
from shardfit.data.values import Column, as_column
from shardfit.errors import ShardfitError
from shardfit.export.probes import Columns, blame_cells, probe_rows
from shardfit.export.vector_probes import blame_entries, dense_chunks, probe_matrix
from shardfit.fields.meta import FieldMeta

TOLERANCE = 1e-5

Runtime = Callable[[Columns], NDArray[Any]]


def check_parity(
    format_name: str, exported: bytes, learned: Learned, fields: FieldMeta, rows: Rows
) -> dict[str, Any]:
    runtime = _RUNTIMES[format_name](exported, fields)
    tolerances = TOLERANCE * _scales(fields)

    def errors(columns: Columns) -> NDArray[np.float64]:
        expected = learned.predict(fields, [_for_model(column) for column in columns])
        return np.nan_to_num(np.abs(runtime(columns) - expected), nan=np.inf)

    def differs(row: Columns) -> bool:
        return bool((errors(row) > tolerances).any())

    columns = _probes(learned, fields, rows)
    found = errors(columns)
    if (found > tolerances).any():
        worst, score = np.unravel_index((found - tolerances).argmax(), found.shape)
        row = [column[[worst]] for column in columns]
        if fields.vector:
            culprit = blame_entries(row[0], lambda entries: differs([entries]))
        else:
            culprit = blame_cells(fields.features, row, differs)
        raise ShardfitError(
            f"The {format_name} export differs from the model by {found[worst, score]:.3g}, "
            f"where {tolerances[score]:.3g} is allowed, {culprit}. Nothing was published."
        )
    return {"rows_checked": len(found), "largest_difference": float(found.max())}


def _probes(learned: Learned, fields: FieldMeta, rows: Rows) -> Columns:
    if vector := fields.vector:
        used = np.flatnonzero(usual_shares(learned.importances(len(vector.indices))))
        return [probe_matrix(vector, used, as_column(rows.column(fields.feature_names[0])))]
    return probe_rows(fields.features, rows)


def _for_model(column: NDArray[Any]) -> Column:
    return pa.array(column, pa.string(), mask=column == "") if column.dtype == object else column


def _scales(fields: FieldMeta) -> NDArray[np.float64]:
    """One for each score."""
    if fields.target.task != "regression":
        return np.ones(fields.target.n_scores)
    statistics = {field.name: field.statistics or {} for field in fields.fields}
    ranges = [[statistics[own.name][end] for end in ("min", "max")] for own in fields.target.each]
    return np.abs(ranges).max(axis=1)


def _onnx_runtime(exported: bytes, fields: FieldMeta) -> Runtime:
    import onnxruntime  # slow to import, and a rerun never needs it

    session = onnxruntime.InferenceSession(exported, providers=["CPUExecutionProvider"])

    def run(columns: Columns) -> NDArray[Any]:
        feed = {name: x[:, None] for name, x in zip(fields.feature_names, columns, strict=True)}
        return session.run(None, feed)[0]

    def run_in_chunks(columns: Columns) -> NDArray[Any]:
        (name,), (matrix,) = fields.feature_names, columns
        return np.concatenate([session.run(None, {name: x})[0] for x in dense_chunks(matrix)])

    return run_in_chunks if fields.vector else run


_RUNTIMES = {"onnx": _onnx_runtime}
