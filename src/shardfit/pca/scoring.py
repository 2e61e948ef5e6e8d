"""Projects raw rows, for `shardfit score` and `Model.score`."""

import logging
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.data.dialect import Dialect
from shardfit.data.reader import Batch
from shardfit.data.rejects import Rejects
from shardfit.data.trained_columns import TrainedColumns
from shardfit.evaluation.drift import Drift, OutputTally, as_drift
from shardfit.model.scorers import TableScorer
from shardfit.pca.basis import output_names
from shardfit.pca.matrix import Block
from shardfit.pca.projection import Projection

log = logging.getLogger(__name__)

_MOST_COMPONENTS = 10
_LEAST_SHARE = 1e-9  # of the variance; a component with less is only rounding


class Projector(TableScorer):
    def __init__(self, projection: Projection, dialect: Dialect) -> None:
        self._projection = projection
        self._inputs = inputs = projection.inputs
        trained = TrainedColumns(
            inputs.types, inputs.missing, inputs.conventions, inputs.kind == "libsvm"
        )
        super().__init__(trained, dialect)
        self._count = len(projection.basis.variances)
        self.schema = self._columns(np.empty((0, self._count))).schema

    def score_frame(self, rows: Any) -> pa.RecordBatch:
        batch = self.trained.batch_of(rows, self._dialect)
        return self._columns(self._transform(self._inputs.block(batch)))

    def score_batch(self, batch: Batch, rejects: Rejects) -> pa.RecordBatch:
        block, malformed = rejects.screen(batch, self._inputs.block)
        outputs = np.full((len(batch), self._count), np.nan)
        outputs[np.delete(np.arange(len(batch)), malformed)] = self._transform(block)
        return self._columns(outputs)

    def warn(self, source: str) -> None:
        if count := self.unseen.total():
            message = "In %s, %s entries have an index that no training row had, and count as 0."
            log.warning(message, source, f"{count:,}")

    def _transform(self, block: Block) -> NDArray[np.float64]:
        if (indices := self._projection.indices) is not None:
            self.unseen["indices"] += int(np.isin(block.indices, indices, invert=True).sum())
        return self._projection.transform(block)

    def _columns(self, outputs: NDArray[np.float64]) -> pa.RecordBatch:
        if (name := self._projection.output_column) is None:
            return pa.record_batch(list(outputs.T), output_names(self._count, None))
        arrays = pa.FixedSizeListArray.from_arrays(pa.array(outputs.ravel()), self._count)
        return pa.record_batch({name: arrays})


class ComponentTally(OutputTally):
    """Compares the first components' means and variances, by the PSI of two normal curves."""

    def __init__(self, projection: Projection) -> None:
        basis = projection.basis
        count = int(np.count_nonzero(basis.shares[:_MOST_COMPONENTS] > _LEAST_SHARE))
        self._names = output_names(count, projection.output_column)
        self._means = basis.transform(basis.mean[None])[0, :count]
        self._spreads = 1.0 if basis.is_whitened else np.sqrt(basis.variances[:count])
        self._sums = [np.zeros(1), np.zeros(count), np.zeros(count)]

    def add(self, scores: pa.RecordBatch) -> None:
        rows = self._sound_rows(scores.columns)[:, : len(self._names)]
        standard = (rows - self._means) / self._spreads
        self._sums[0] += len(standard)
        self._sums[1] += standard.sum(axis=0)
        self._sums[2] += np.square(standard).sum(axis=0)

    def result(self) -> Drift | None:
        (n_rows,), sums, squares = self._sums
        if not (n_rows and self._names):
            return None
        mean = sums / n_rows
        variance = np.maximum(squares / n_rows - mean**2, 0.5 / n_rows)
        values = (variance + 1 / variance - 2 + mean**2 * (1 + 1 / variance)) / 2
        finite = np.nan_to_num(values, nan=np.finfo(np.float64).max)  # if the squares overflowed
        return as_drift(int(n_rows), dict(zip(self._names, finite.tolist(), strict=True)), None)
