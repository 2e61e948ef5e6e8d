"""A prepared table to field meta, and to binned shards."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shardfit.algorithms.interface import Binning
from shardfit.algorithms.summaries import BinSummary
from shardfit.data.folds import Folds
from shardfit.data.shards import PreparedTable
from shardfit.data.values import as_column
from shardfit.fields.binned import BinnedRows, BinnedWriter, Shard, write_shard
from shardfit.fields.binning import bins_of
from shardfit.fields.meta import Field, FieldMeta
from shardfit.fields.sparse import SparseBins
from shardfit.parallel.spread import spread
from shardfit.storage.store import Draft, Folder
from shardfit.supervised.field_meta import MetaMaker


def bin_table(prepared: Folder, binning: Binning, draft: Draft, keeps_rows: bool) -> BinSummary:
    table = PreparedTable.open(prepared)
    meta = MetaMaker.of(table, binning, for_trees=keeps_rows).make()
    _write_bins(table, meta, binning, draft, keeps_rows)
    return {
        "no_categories": [field.name for field in meta.features if field.categories == []],
        "indices": len(meta.vector.indices) if meta.vector else None,
        "dropped": meta.reasons,
        "warnings": {
            field.name: field.warnings
            for field in meta.fields
            if field.warnings and field.role != "dropped"
        },
        "cautions": binning.rules.cautions(),
        "lacks_periods": table.time is not None and not meta.periods,
    }


class _Binned(NamedTuple):
    shard: Shard | None
    checksums: dict[str, str]
    bin_rows: dict[str, Any]  # for each feature, the training rows in each bin


def _write_bins(
    table: PreparedTable, meta: FieldMeta, binning: Binning, draft: Draft, keeps_rows: bool
) -> None:
    features, writer, compute = meta.features, BinnedWriter(draft), binning.compute
    bin_rows = {} if meta.vector else {f.name: np.zeros(f.n_bins, np.int64) for f in features}
    url = draft.folder.url

    def bin_shard(set_name: str, given: tuple[int, Any]) -> _Binned:
        number, folds = given
        rows, there = table.read_shard(set_name, table.shards[set_name][number]), Draft.at(url)
        columns = [as_column(rows.column(field.name)) for field in features]
        bins, shard, counts = bins_of(meta, columns, compute.kernels, threads=1), None, {}
        if keeps_rows:
            target = table.target.encode(rows.column(table.target.name))
            binned = BinnedRows(rows.numbers, bins, target, table.weights(rows), folds)
            shard = write_shard(there, set_name, number, binned)
        if set_name == "train" and not isinstance(bins, SparseBins):
            pairs = zip(features, bins.T, strict=False)
            counts = {f.name: np.bincount(column, minlength=f.n_bins) for f, column in pairs}
        return _Binned(shard, there.checksums, counts)

    for set_name in ("train", "valid") if keeps_rows else ("train",):
        given = [*enumerate(_folds_by_shard(table, set_name, binning.folds))]
        binned = spread(partial(bin_shard, set_name), given, compute.threads)
        for shard, checksums, counts in binned:
            draft.adopt(checksums)
            if shard:
                writer.note(set_name, shard)
            for name, own in counts.items():
                bin_rows[name] += own

    def counted(field: Field) -> Field:
        if field.name not in bin_rows:
            return field
        statistics = (field.statistics or {}) | {"bin_rows": bin_rows[field.name].tolist()}
        return replace(field, statistics=statistics)

    is_by_time = bool(binning.folds and binning.folds.split == "time")
    writer.close(replace(meta, fields=list(map(counted, meta.fields))), is_by_time)


def _folds_by_shard(table: PreparedTable, set_name: str, folds: Folds | None) -> list[Any]:
    if set_name != "train" or not folds:
        return [None] * len(table.shards.get(set_name, []))
    sizes = [len(rows) for rows in table.read("train", [])]
    return np.split(folds.fine_parts(table).astype(np.int8), np.cumsum(sizes)[:-1])
