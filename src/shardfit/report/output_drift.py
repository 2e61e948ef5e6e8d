"""The drift of a model with no target, told from its outputs and its own parameters."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from shardfit.evaluation.drift import Drift, Tally, as_drift
from shardfit.evaluation.ranking import Floats
from shardfit.fields.evidence import psi

if TYPE_CHECKING:
    from shardfit.pca.projection import Projection
    from shardfit.topics.model import TopicModel

_MOST_COMPONENTS = 10
_LEAST_SHARE = 1e-9  # of the variance; a component with less is only rounding


class OutputTally(Tally):
    @abstractmethod
    def add(self, scores: pa.RecordBatch) -> None: ...


class TopicTally(OutputTally):
    """Compares how the tokens fall among the topics."""

    def __init__(self, model: "TopicModel") -> None:
        self._model = model
        self._sums = [np.zeros(1), np.zeros(model.n_topics)]

    def add(self, scores: pa.RecordBatch) -> None:
        rows = _sound_rows(scores.columns[1:])
        lengths, shares, alpha = rows[:, :1], rows[:, 1:], self._model.alpha
        tokens = shares * (lengths + alpha * self._model.n_topics) - alpha  # less the prior
        self._sums[0] += np.count_nonzero(lengths)
        self._sums[1] += tokens.clip(0).sum(axis=0)

    def result(self) -> Drift | None:
        (n_documents,), tokens = self._sums
        if not n_documents:
            return None
        return as_drift(int(n_documents), {}, psi(self._model.counts.sum(axis=0), tokens))


class ComponentTally(OutputTally):
    """Compares the first components' means and variances, by the PSI of two normal curves."""

    def __init__(self, projection: "Projection") -> None:
        from shardfit.pca.basis import output_names

        basis = projection.basis
        count = int(np.count_nonzero(basis.shares[:_MOST_COMPONENTS] > _LEAST_SHARE))
        self._names = output_names(count, projection.output_column)
        self._means = basis.transform(basis.mean[None])[0, :count]
        self._spreads = 1.0 if basis.is_whitened else np.sqrt(basis.variances[:count])
        self._sums = [np.zeros(1), np.zeros(count), np.zeros(count)]

    def add(self, scores: pa.RecordBatch) -> None:
        standard = (
            _sound_rows(scores.columns)[:, : len(self._names)] - self._means
        ) / self._spreads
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


OUTPUT_TALLIES: dict[str, Callable[[Any], OutputTally]] = {"lda": TopicTally, "pca": ComponentTally}


def _sound_rows(columns: list[pa.Array]) -> Floats:
    """(rows, numbers), without the malformed rows. A column may hold an array for each."""
    blocks = [
        np.reshape(x.flatten(), (len(x), x.type.list_size))
        if pa.types.is_fixed_size_list(x.type)
        else np.asarray(x)
        for x in columns
    ]
    rows = np.column_stack(blocks)
    return rows[~np.isnan(rows[:, -1])]
