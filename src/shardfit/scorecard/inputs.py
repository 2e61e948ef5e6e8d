"""How a table reaches a scorecard's fit: as each row's coarse bins."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from shardfit.algorithms.interface import Binning, FitContext
from shardfit.algorithms.problem import Problem
from shardfit.algorithms.summaries import BinSummary
from shardfit.data.shards import PreparedTable
from shardfit.data.values import Column
from shardfit.errors import InputError
from shardfit.fields import meta
from shardfit.fields.binned import BinnedRows
from shardfit.fields.meta import Field, FieldMeta
from shardfit.fields.transforms import parts_of
from shardfit.parallel import peers
from shardfit.parallel.progress import note_progress
from shardfit.parallel.threads import in_threads
from shardfit.scorecard.params import (
    FIELD_DEFAULTS,
    SPARSE_ROWS,
    TrendParams,
    require_binary,
    trends_of,
)
from shardfit.storage.store import Draft, Folder
from shardfit.supervised.inputs import Table


class CoarseTable(Table[Problem]):
    """Each process holds some of the training rows in memory, with coarse bins as their `bins`."""

    keeps_bins = False
    bin_params = TrendParams
    code: ClassVar = Table.code | {
        "bin": [*Table.code["bin"], __name__, "shardfit.scorecard.params"]
    }

    def bin(self, prepared: Folder, binning: Binning, draft: Draft) -> BinSummary:
        table = PreparedTable.open(prepared)
        require_binary(table.target)
        if "vector" in table.types.values():
            raise InputError(SPARSE_ROWS)
        is_categorical = {name: table.types[name] == "category" for name in table.features}
        trends = trends_of(binning.params, is_categorical)
        rules = replace(
            binning.rules.with_defaults(FIELD_DEFAULTS), trends=trends, keeps_flags=True
        )
        return super().bin(prepared, binning._replace(rules=rules), draft)

    def open(self, prepared: Folder, binned: Folder, context: FitContext) -> Problem:
        fields = FieldMeta.from_json(binned.read(meta.FILE_NAME))
        table = PreparedTable.open(prepared)
        empty = np.empty((0, len(fields.features)), np.uint8)  # as a process may get no shard
        parts = [(np.empty(0, np.int64), empty, np.empty(0), np.empty(0))]
        for shard in table.shards["train"][peers.rank() :: peers.count()]:
            rows = table.read_shard("train", shard)
            bins = coarse_bins(fields.features, fields.columns_in(rows), context.compute.threads)
            target = table.target.encode(rows.column(table.target.name))
            binned_rows = BinnedRows(rows.numbers, bins, target, table.weights(rows))
            parts.append((rows.numbers, bins, target, binned_rows.weights))
            note_progress()
        train = BinnedRows(*map(np.concatenate, zip(*parts, strict=True)))
        return Problem(fields, {"train": train}, context.seed)


def coarse_bins(
    features: Sequence[Field], columns: Sequence[Column], threads: int | None = None
) -> NDArray[Any]:
    """(rows, features), with each column in one piece."""

    def assign(at: int) -> NDArray[Any]:
        bins = parts_of(features[at])[1]
        return bins.assign(columns[at]).astype(np.min_scalar_type(len(bins)), copy=False)

    return np.array(in_threads(assign, range(len(features)), threads)).T
