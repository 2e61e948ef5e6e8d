"""Proves that an export scores as the model does, on real rows and on every bin's boundary."""

import numpy as np
from numpy.typing import NDArray

from shardfit.algorithms.problem import Learned, usual_shares
from shardfit.algorithms.summaries import Parity
from shardfit.data.labelled import Rows
from shardfit.data.values import Column, as_column
from shardfit.errors import ShardfitError
from shardfit.export.probes import Columns, blame_cells, probe_rows, storable, without_codes
from shardfit.export.raw_values import missing_numbers, read_categories
from shardfit.export.runtimes import RUNTIMES
from shardfit.export.vector_probes import blame_entries, probe_matrix
from shardfit.fields.meta import FieldMeta

TOLERANCE = 1e-5


def check_parity(
    format_name: str, exported: bytes, learned: Learned, fields: FieldMeta, rows: Rows
) -> Parity:
    runtime = RUNTIMES[format_name](exported, fields)
    tolerances = TOLERANCE * _scales(fields)

    def errors(columns: Columns) -> NDArray[np.float64]:
        expected = learned.predict(fields, _for_model(fields, columns))
        return np.nan_to_num(np.abs(runtime(columns) - expected), nan=np.inf)

    def differs(row: Columns) -> bool:
        return bool((errors(row) > tolerances).any())

    columns = _probes(learned, fields, rows)
    columns = storable(fields, columns) if format_name == "sql" else columns
    found = errors(columns)
    if (found > tolerances).any():
        worst, score = np.unravel_index((found - tolerances).argmax(), found.shape)
        row = [column[[worst]] for column in columns]
        if fields.vector:
            culprit = blame_entries(row[0], lambda entries: differs([entries]))
        else:
            culprit = blame_cells(fields.raw_fields, row, differs)
        raise ShardfitError(
            f"The {format_name} export differs from the model by {found[worst, score]:.3g}, "
            f"where {tolerances[score]:.3g} is allowed, {culprit}. Nothing was published."
        )
    return {"rows_checked": len(found), "largest_difference": float(found.max())}


def _probes(learned: Learned, fields: FieldMeta, rows: Rows) -> Columns:
    if vector := fields.vector:
        used = np.flatnonzero(usual_shares(learned.importances(len(vector.indices))))
        real = as_column(rows.column(fields.feature_names[0]))
        return [probe_matrix(vector, used, real, missing_numbers(fields.features[0], fields))]
    return probe_rows(fields, rows)


def _for_model(fields: FieldMeta, columns: Columns) -> list[Column]:
    cleaned = zip(fields.raw_fields, without_codes(fields, columns), strict=True)
    return fields.from_raw(
        [read_categories(x, field, fields) if field.is_categorical else x for field, x in cleaned]
    )


def _scales(fields: FieldMeta) -> NDArray[np.float64]:
    """One for each score."""
    if fields.target.task != "regression":
        return np.ones(fields.target.n_scores)
    statistics = {field.name: field.statistics or {} for field in fields.fields}
    ranges = [[statistics[own.name][end] for end in ("min", "max")] for own in fields.target.each]
    return np.abs(ranges).max(axis=1)
