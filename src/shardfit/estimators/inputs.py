"""Reads an estimator's arguments: X, which is an array, a frame or a matrix; and the seed."""

from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, issparse
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from shardfit.data.batch import Batch
from shardfit.data.columns import ColumnType, encoded_categories, stored_type
from shardfit.data.conventions import Conventions
from shardfit.data.formats.libsvm import FEATURES
from shardfit.data.frames import frame_batch
from shardfit.data.values import Column, read_column
from shardfit.data.vectors import canonical
from shardfit.errors import InputError, suggestion
from shardfit.fields.meta import Field, FieldMeta

PREFIX = "x"  # column i of a matrix is named x<i>
_PIECE_CELLS = 1 << 23


def read_first(
    estimator: Any, X: Any, earlier: FieldMeta | None = None
) -> tuple[dict[str, ColumnType], list[Column]]:
    """The types and columns of the X being fitted. A SciPy matrix is one vector column.

    Dates are categories, unless the fit goes on from an `earlier` model that read them as dates.
    """
    X = _validated(estimator, X, reset=True)
    types: dict[str, ColumnType]
    if isinstance(X, Batch):
        types = {field.name: stored_type(field.type) or "number" for field in X.cells.schema}
        features = earlier.features if earlier else []
        types |= {x.name: "date" for x in features if x.type == "date" and x.name in types}
    elif issparse(X):
        if _listed(estimator.categorical):
            raise InputError("categorical cannot be used with a sparse X. Make X dense.")
        return {FEATURES: "vector"}, [X]
    else:
        types = {f"{PREFIX}{index}": "number" for index in range(X.shape[1])}
    for name in _declared(estimator, list(types)):
        types[name] = "category"
    return types, _columns(X, list(types.values()), earlier.conventions if earlier else None)


def read_later(
    estimator: Any, X: Any, features: Sequence[Field], conventions: Conventions | None = None
) -> Iterator[list[Column]]:
    """Runs of X's rows as `features` need them: a few at a time, if they turn dense or sparse."""
    types = [field.type or "number" for field in features]
    if "category" in types and not _is_frame(X):
        declared = _declared(estimator, [field.name for field in features])
        if any(field.is_categorical and field.name not in declared for field in features):
            raise InputError("This model has categorical columns, so X must be a data frame.")
        if issparse(X):
            raise InputError("This model has categorical columns, so X cannot be sparse.")
    X = _validated(estimator, X, reset=False)
    needs_sparse = "vector" in types
    if issparse(X) == needs_sparse:
        yield [X] if needs_sparse else _columns(X, types, conventions)
        return
    if isinstance(X, Batch):
        X = np.column_stack(_columns(X, ["number"] * X.cells.num_columns))
    step = max(_PIECE_CELLS // X.shape[1], 1)
    for start in range(0, X.shape[0], step):
        piece = X[start : start + step]
        yield [csr_array(piece)] if needs_sparse else list(piece.toarray().T)


def _validated(estimator: Any, X: Any, reset: bool) -> Any:
    """A batch for a frame; otherwise an array or a CSR matrix, of floats."""
    if _is_frame(X):
        if 0 in X.shape:
            raise InputError(f"X is empty: its shape is {X.shape}.")
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        return frame_batch(X, [str(name) for name in getattr(X, "column_names", None) or X.columns])
    if issparse(X) and X.ndim == 2:
        X = canonical(X)  # first, or a change of type may tidy the caller's matrix in place
    options = {"dtype": [np.float64, np.float32], "ensure_all_finite": False}
    return validate_data(estimator, X, reset=reset, accept_sparse=True, **options)


def _columns(
    X: Any, types: Sequence[ColumnType], conventions: Conventions | None = None
) -> list[Column]:
    if isinstance(X, Batch):
        names = X.cells.column_names
        return [
            read_column(X, name, to, (), conventions) for name, to in zip(names, types, strict=True)
        ]
    return [
        encoded_categories(pa.array(column)) if to == "category" else column
        for column, to in zip(X.T, types, strict=True)
    ]


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns")


def _declared(estimator: Any, names: list[str]) -> set[str]:
    return {_name(column, names) for column in _listed(estimator.categorical)}


def _listed(categorical: Any) -> list[Any]:
    if categorical is None:
        return []
    is_one = isinstance(categorical, str) or not isinstance(categorical, Iterable)
    return [categorical] if is_one else list(categorical)


def _name(column: Any, names: list[str]) -> str:
    """The column that an item of `categorical` stands for."""
    if isinstance(column, str):
        if column not in names:
            hint = suggestion(column, names)
            raise InputError(f"categorical lists {column!r}, but X has no such column.{hint}")
        return column
    if isinstance(column, bool) or not isinstance(column, Integral):
        raise InputError(f"categorical must be a list of names or positions, not of {column!r}.")
    if not 0 <= int(column) < len(names):
        raise InputError(f"categorical lists {column}, but X has columns 0 to {len(names) - 1}.")
    return names[int(column)]


def seed_of(random_state: Any) -> int:
    """A number stays itself, so that an estimator and a job with that seed agree."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))
