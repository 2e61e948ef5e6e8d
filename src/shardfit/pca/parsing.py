"""Turns one input's files into blocks of usable rows, here or in a cluster's tasks."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.data.batch import Batch
from shardfit.data.columns import ColumnType
from shardfit.data.filtering import RowFilter
from shardfit.data.reader import TableFile, read_batches
from shardfit.data.rejects import Rejects
from shardfit.parallel.spread import spread
from shardfit.parallel.threads import runs_of
from shardfit.pca.inputs import Inputs
from shardfit.pca.matrix import Block
from shardfit.pca.shards import read_block, write_block
from shardfit.storage.store import Draft, Folder

_MOST_TASKS = 1000  # more files than that are parsed in runs


@dataclass(frozen=True)
class Parser:
    files: Sequence[TableFile]
    inputs: Inputs
    row_filter: RowFilter | None
    tested: dict[str, ColumnType]  # the filter's columns
    missing_words: Mapping[str, Sequence[str]]  # of some columns, besides `inputs.missing`
    rejects: Rejects
    left_out: Counter[str] = field(default_factory=Counter)

    def __iter__(self) -> Iterator[Block]:
        passes = self.row_filter.bind(self.tested) if self.row_filter else None

        def wanted(batch: Batch) -> NDArray[np.bool_] | None:
            typed = {
                x: batch.typed(x, to, [*self.inputs.missing, *self.missing_words.get(x, ())])
                for x, to in self.tested.items()
            }
            return passes(pa.table(typed)) if passes else None

        for batch in read_batches(self.files, list(self.inputs.types | self.tested)):
            block, malformed = self.rejects.screen(batch, lambda x: self.inputs.block(x, wanted(x)))
            n_filtered = len(batch) - block.shape[0] - len(malformed)
            self.left_out.update(
                +Counter({"malformed": len(malformed), "filtered out": n_filtered})
            )
            yield block

    def by_tasks(self, staging: Folder) -> Iterator[Block]:
        """The very same blocks."""
        parts = (
            replace(self, files=self.files[run], rejects=self.rejects.part(), left_out=Counter())
            for run in runs_of(len(self.files), -(-len(self.files) // _MOST_TASKS))
        )
        for folder, names, rejects, left_out in spread(partial(_stage, staging), parts):
            self.rejects.count_in(rejects)
            self.left_out.update(left_out)
            yield from (read_block(folder, name) for name in names)
            Draft.at(folder.url).discard()


def _stage(staging: Folder, part: Parser) -> tuple[Folder, list[str], Rejects, Counter[str]]:
    draft = Draft(staging, "part")
    names = [write_block(draft, f"{at:05}", block) for at, block in enumerate(part)]
    return draft.finish(), names, part.rejects, part.left_out
