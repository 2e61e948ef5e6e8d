"""Which columns PCA takes, and how a batch of them becomes a block of numbers."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import issparse

from shardfit.data.batch import BadRows, Batch, Fault
from shardfit.data.columns import ColumnType
from shardfit.data.conventions import Conventions
from shardfit.data.identity import numeric_codes
from shardfit.data.vectors import as_matrix
from shardfit.errors import InputError
from shardfit.pca import array_column
from shardfit.pca.matrix import Block

_LIBSVM_WIDTH = 10**18  # past any index, until the training rows have shown theirs


@dataclass(frozen=True)
class Inputs:
    kind: Literal["columns", "array", "libsvm"]
    types: dict[str, ColumnType]  # one of the type vector, unless the kind is columns
    width: int = _LIBSVM_WIDTH
    missing: list[str] = field(default_factory=list)
    conventions: Conventions = field(default_factory=Conventions)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Inputs":
        keys: dict[str, Any] = stored | {"conventions": Conventions(**stored["conventions"])}
        return cls(**keys)

    def block(self, batch: Batch, wanted: NDArray[np.bool_] | None = None) -> Block:
        """The wanted rows that are not yet known to be malformed. Raises BadRows for more such."""
        keep = np.ones(len(batch), bool) if wanted is None else wanted.copy()
        keep[list(batch.faults)] = False
        rows, names = np.flatnonzero(keep), list(self.types)

        def kept(column: pa.Array) -> pa.Array:
            return column if len(rows) == len(batch) else column.take(rows)

        if self.kind == "array":
            column = kept(self._arrays(batch))
            bad = array_column.bad_shapes(column, self.width)
            _refuse(batch, {int(rows[at]): Fault(why, names[0]) for at, why in bad.items()})
            block = self._without_codes(array_column.as_block(column, self.width))
        elif self.kind == "libsvm":
            block = as_matrix(kept(batch.typed(names[0], "vector", self.missing)))
            block.resize(len(rows), self.width)
        else:
            typed = (kept(batch.typed(x, to, self.missing)) for x, to in self.types.items())
            block = np.array([column.to_numpy(zero_copy_only=False) for column in typed]).T
        _refuse(batch, {int(rows[at]): fault for at, fault in self._gaps(block, names).items()})
        return block

    def _arrays(self, batch: Batch) -> pa.Array:
        (name,) = self.types
        column = batch.cells[name]
        if pa.types.is_null(column.type):
            return column.cast(pa.list_(pa.float64()))
        if not array_column.is_array_type(column.type):
            raise InputError(
                f"{batch.source}: column {name!r} must hold arrays of {self.width:,} numbers, "
                f"but it has the type {column.type}. Only Parquet and Arrow files have arrays."
            )
        return column

    def _without_codes(self, block: Block) -> Block:
        if not (codes := numeric_codes(self.missing)):
            return block
        block = block.copy()
        values = block.data if issparse(block) else block
        values[np.isin(values, np.array(codes, values.dtype))] = np.nan
        return block

    def _gaps(self, block: Block, names: Sequence[str]) -> dict[int, Fault]:
        """For each row that has one, its first value that is missing or infinite."""
        if np.isfinite(block.data if issparse(block) else block).all():
            return {}
        if issparse(block):
            entries = block.tocoo()
            rows, columns = (axis[~np.isfinite(entries.data)] for axis in entries.coords)
        else:
            rows, columns = np.nonzero(~np.isfinite(block))
        rows, firsts = np.unique(rows, return_index=True)
        advice = " PCA needs every number: fill it in, or leave the row or its column out."

        def fault(column: int) -> Fault:
            if self.kind == "columns":
                return Fault("the value is missing or infinite", names[column], advice)
            return Fault(f"the value at index {column} is missing or infinite", names[0], advice)

        return dict(zip(rows.tolist(), map(fault, columns[firsts].tolist()), strict=True))


def _refuse(batch: Batch, faults: dict[int, Fault]) -> None:
    if faults:
        error = BadRows(batch.explain(first := min(faults), faults[first]))
        error.faults = faults
        raise error
