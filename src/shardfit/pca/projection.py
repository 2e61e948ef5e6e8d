"""A job's PCA model: the basis, and the columns that go in and come out."""

import io
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.data.vectors import select_columns
from shardfit.pca.basis import Basis
from shardfit.pca.inputs import Inputs
from shardfit.pca.matrix import Block
from shardfit.storage.store import check_format

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Projection:
    basis: Basis
    inputs: Inputs
    indices: NDArray[np.int64] | None  # of libsvm data, the index of each of the basis's columns
    output_column: str | None

    @property
    def digest(self) -> str:
        return self.basis.digest

    def transform(self, block: Block) -> NDArray[np.float64]:
        """An index that no training row had has no weight in any component."""
        known = block if self.indices is None else select_columns(block, self.indices)
        return self.basis.transform(known)

    def to_bytes(self) -> bytes:
        columns = {"inputs": self.inputs.to_json(), "output_column": self.output_column}
        arrays: dict[str, Any] = {"format": FORMAT, "columns": json.dumps(columns)}
        arrays |= self.basis.arrays()
        if self.indices is not None:
            arrays["indices"] = self.indices
        content = io.BytesIO()
        np.savez(content, **arrays)
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Projection":
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            check_format(arrays, FORMAT, "The file of components")
            columns, basis = json.loads(arrays["columns"].item()), Basis.from_arrays(arrays)
            inputs = Inputs.from_json(columns["inputs"])
            return cls(basis, inputs, arrays.get("indices"), columns["output_column"])
