"""Proves that an export scores as the model does, on real rows and on every bin's boundary."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.algorithms import Learned
from shardfit.data.labelled import Rows
from shardfit.errors import ShardfitError
from shardfit.fields.meta import Column, Field, FieldMeta, as_float32

TOLERANCE = 1e-5
_REAL_ROWS = 2048
_MIN_PROBE_ROWS = 8192

# Here a column is float32 with NaN, or an array of strings in which "" is missing.
Columns = Sequence[NDArray[Any]]
Runtime = Callable[[Columns], NDArray[Any]]


def check_parity(
    format_name: str, exported: bytes, learned: Learned, fields: FieldMeta, rows: Rows
) -> dict[str, Any]:
    runtime = _RUNTIMES[format_name](exported, fields)
    tolerance = TOLERANCE * _scale(fields)

    def errors(columns: Columns) -> NDArray[np.float64]:
        expected = learned.predict(fields, [_for_model(column) for column in columns])
        return np.nan_to_num(np.abs(runtime(columns) - expected).max(axis=1), nan=np.inf)

    columns = probe_rows(fields.features, rows)
    found = errors(columns)
    if found.max() > tolerance:
        row = [column[[found.argmax()]] for column in columns]
        culprit = _blame(fields.features, row, lambda row: errors(row)[0] > tolerance)
        raise ShardfitError(
            f"The {format_name} export differs from the model by {found.max():.3g}, where "
            f"{tolerance:.3g} is allowed, {culprit}. Nothing was published."
        )
    return {"rows_checked": len(found), "largest_difference": float(found.max())}


def probe_rows(features: Sequence[Field], rows: Rows) -> Columns:
    """Real rows; then real rows in which half of the cells are replaced by hard cases."""
    random = np.random.default_rng(0)
    cases = [_hard_cases(field) for field in features]
    n_real = min(len(rows), _REAL_ROWS)
    n_probes = max(_MIN_PROBE_ROWS, 2 * max(map(len, cases)))
    picks = np.concatenate([np.arange(n_real), random.integers(len(rows), size=n_probes)])
    columns = []
    for field, values in zip(features, cases, strict=True):
        real = rows.column(field.name).take(picks)
        if field.is_categorical:
            column = real.fill_null("").to_numpy(zero_copy_only=False)
        else:
            column = as_float32(real.to_numpy(zero_copy_only=False))
        replaced = n_real + random.permutation(n_probes)[: n_probes // 2]
        column[replaced] = np.resize(values, len(replaced))
        columns.append(column)
    return columns


def _hard_cases(field: Field) -> NDArray[Any]:
    if field.categories is not None:
        unseen = max(field.categories, key=len, default="") + "?"
        return np.array(["", unseen, *field.lookup.bins], object)
    edges, infinity = field.edge_array, np.float32(np.inf)
    with np.errstate(over="ignore"):
        beside = np.nextafter(edges, -infinity), np.nextafter(edges, infinity)
    return np.concatenate([edges, *beside, np.array([np.nan, 0, infinity, -infinity], np.float32)])


def _for_model(column: NDArray[Any]) -> Column:
    return pa.array(column, pa.string()) if column.dtype == object else column


def _scale(fields: FieldMeta) -> float:
    if fields.target.task != "regression":
        return 1.0
    (statistics,) = (field.statistics or {} for field in fields.fields if field.role == "target")
    return max(abs(statistics["min"]), abs(statistics["max"]))


def _blame(features: Sequence[Field], row: list[Any], differs: Callable[[Columns], bool]) -> str:
    """Blanks the row's cells in turn, and names those that the difference needs."""
    needed = []
    for index, field in enumerate(features):
        blank = np.array([""], object) if field.is_categorical else np.full(1, np.nan, np.float32)
        without = [*row[:index], blank, *row[index + 1 :]]
        if differs(without):
            row = without
        else:
            needed.append(f"{field.name!r} is {row[index].item()!r}")
    return "when " + (" and ".join(needed) or "every column is missing")


def _onnx_runtime(exported: bytes, fields: FieldMeta) -> Runtime:
    import onnxruntime  # slow to import, and a rerun never needs it

    session = onnxruntime.InferenceSession(exported, providers=["CPUExecutionProvider"])

    def run(columns: Columns) -> NDArray[Any]:
        feed = {name: x[:, None] for name, x in zip(fields.feature_names, columns, strict=True)}
        return session.run(None, feed)[0]

    return run


_RUNTIMES = {"onnx": _onnx_runtime}
