"""What every scorer of a table does: it reads raw rows as the training rows were read."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa

from shardfit.data.dialect import Dialect
from shardfit.data.reader import Batch, TableFile, describe_files, read_batches
from shardfit.data.rejects import Rejects
from shardfit.data.trained_columns import TrainedColumns


class TableScorer(ABC):
    schema: pa.Schema

    def __init__(self, trained: TrainedColumns, dialect: Dialect) -> None:
        self.trained, self._dialect = trained, dialect
        self.unseen: Counter[str] = Counter()  # categories and indices that the model lacks

    def open_files(self, urls: Sequence[str]) -> list[TableFile]:
        return self.trained.open_files(urls, self._dialect)

    def score_files(self, files: Sequence[TableFile], rejects: Rejects) -> Iterator[pa.RecordBatch]:
        for batch in read_batches(files, self.trained.names):
            yield self.score_batch(batch, rejects)
        rejects.check_share()

    def describe(self, files: Sequence[TableFile]) -> str:
        return describe_files(files)

    @abstractmethod
    def score_batch(self, batch: Batch, rejects: Rejects) -> pa.RecordBatch:
        """A malformed row keeps its place, with NaN for each number and no label."""

    @abstractmethod
    def warn(self, source: str) -> None:
        """Logs what is in `unseen`."""
