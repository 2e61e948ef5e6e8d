"""Projects raw rows, for `shardfit score` and `Model.score`."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.data.dialect import Dialect
from shardfit.data.reader import TableFile, describe_files, read_batches
from shardfit.data.rejects import Rejects
from shardfit.data.trained_columns import TrainedColumns
from shardfit.pca.basis import output_names
from shardfit.pca.matrix import Block
from shardfit.pca.projection import Projection

log = logging.getLogger(__name__)


class Projector:
    def __init__(self, projection: Projection, dialect: Dialect) -> None:
        self._projection, self._dialect = projection, dialect
        self._inputs = inputs = projection.inputs
        self._trained = TrainedColumns(
            inputs.types, inputs.missing, inputs.conventions, inputs.kind == "libsvm"
        )
        self._count = len(projection.basis.variances)
        self._n_unseen = 0
        self.schema = self._columns(np.empty((0, self._count))).schema

    def score_frame(self, rows: Any) -> pa.RecordBatch:
        batch = self._trained.batch_of(rows, self._dialect)
        return self._columns(self._transform(self._inputs.block(batch)))

    def open_files(self, urls: Sequence[str]) -> list[TableFile]:
        return self._trained.open_files(urls, self._dialect)

    def score_files(self, files: Sequence[TableFile], rejects: Rejects) -> Iterator[pa.RecordBatch]:
        """A malformed row keeps its place, with NaN for every output."""
        for batch in read_batches(files, self._trained.names):
            block, malformed = rejects.screen(batch, self._inputs.block)
            outputs = np.full((len(batch), self._count), np.nan)
            outputs[np.delete(np.arange(len(batch)), malformed)] = self._transform(block)
            yield self._columns(outputs)
        rejects.check_share()

    def describe(self, files: Sequence[TableFile]) -> str:
        return describe_files(files)

    def warn(self, source: str) -> None:
        if self._n_unseen:
            message = "In %s, %s entries have an index that no training row had, and count as 0."
            log.warning(message, source, f"{self._n_unseen:,}")

    def _transform(self, block: Block) -> NDArray[np.float64]:
        if (indices := self._projection.indices) is not None:
            self._n_unseen += int(np.isin(block.indices, indices, invert=True).sum())
        return self._projection.transform(block)

    def _columns(self, outputs: NDArray[np.float64]) -> pa.RecordBatch:
        if (name := self._projection.output_column) is None:
            return pa.record_batch(list(outputs.T), output_names(self._count, None))
        arrays = pa.FixedSizeListArray.from_arrays(pa.array(outputs.ravel()), self._count)
        return pa.record_batch({name: arrays})
