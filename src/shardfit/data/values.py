"""Columns as the engines take them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array

from shardfit.data.batch import Batch
from shardfit.data.columns import BadCell, ColumnType, encoded_categories
from shardfit.data.vectors import VECTOR, as_matrix
from shardfit.errors import InputError

# Floats with NaN for missing; strings, perhaps dictionary-encoded, with null for missing; or the
# matrix of a vector column.
Column: TypeAlias = NDArray[np.floating[Any]] | pa.Array | csr_array


def read_column(
    batch: Batch,
    name: str,
    to: ColumnType,
    missing: Sequence[str] = (),
    verbatim: Sequence[str] = (),
) -> Column:
    """The values of `batch.typed`, by a shorter way where there is one."""
    raw = batch.cells[name]
    if to == "category":
        with suppress(BadCell, pa.ArrowNotImplementedError):  # the long way explains, or can
            return encoded_categories(raw, missing, batch.notation, verbatim)
    elif not missing and to in ("number", "boolean") and raw.type in (pa.float32(), pa.float64()):
        return raw.to_numpy(zero_copy_only=False)
    typed = batch.typed(name, to, missing, verbatim)
    keeps_precision = to == "number" and raw.type == pa.float32()  # in which codes are matched
    return as_column(typed.cast(raw.type) if keeps_precision else typed)


def with_codes(batch: Batch, name: str, numbers: pa.Array, codes: Sequence[float]) -> pa.Array:
    """Gives back to the codes of a float32 column the digits that it rounded away."""
    stored = numbers
    for code in codes:
        if (is_code := pc.equal(stored, rounded := float(np.float32(code)))).true_count:
            if twins := [x for x in codes if x != code and np.float32(x) == rounded]:
                raise InputError(
                    f"{batch.source} stores {name!r} as float32, which cannot tell the special "
                    f"codes {code:.0f} and {twins[0]:.0f} apart. Save it as float64 or integers."
                )
            numbers = pc.if_else(is_code, code, numbers)
    return numbers


def as_column(typed: pa.Array) -> Column:
    if typed.type == VECTOR:
        return as_matrix(typed)
    if pa.types.is_string(typed.type):
        return typed.dictionary_encode()  # so that later look-ups read each value only once
    return typed.to_numpy(zero_copy_only=False)
