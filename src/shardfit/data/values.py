"""Columns as the engines take them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

from shardfit.data.batch import Batch
from shardfit.data.columns import BadCell, ColumnType, encoded_categories
from shardfit.data.conventions import Conventions
from shardfit.data.vectors import VECTOR, as_matrix

# Floats with NaN for missing; strings, perhaps dictionary-encoded, with null for missing; or the
# matrix of a vector column.
Column: TypeAlias = NDArray[np.floating[Any]] | pa.Array | csr_array


def read_column(
    batch: Batch,
    name: str,
    to: ColumnType,
    missing: Sequence[str] = (),
    conventions: Conventions | None = None,
) -> Column:
    """The values of `batch.typed`, by a shorter way where there is one."""
    raw = batch.cells[name]
    if conventions:
        missing = [*missing, *conventions.missing_words.get(name, ())]
    if to == "category":
        with suppress(BadCell, pa.ArrowNotImplementedError):  # the long way explains, or can
            return encoded_categories(raw, missing)
    elif not missing and to in ("number", "boolean") and raw.type in (pa.float32(), pa.float64()):
        return raw.to_numpy(zero_copy_only=False)
    return as_column(batch.typed(name, to, missing))


def as_column(typed: pa.Array) -> Column:
    if typed.type == VECTOR:
        return as_matrix(typed)
    if pa.types.is_string(typed.type):
        return typed.dictionary_encode()  # so that later look-ups read each value only once
    return typed.to_numpy(zero_copy_only=False)
