"""The two forms in which a table with a target reaches a fit: as bins, or as values."""

from typing import Any, ClassVar

from shardfit.algorithms import streams, warm_start
from shardfit.algorithms.interface import Binning, Data, FitContext, InputKind, Preview, Source
from shardfit.algorithms.problem import Problem, StreamedProblem
from shardfit.algorithms.summaries import BinSummary, PrepareSummary
from shardfit.fields import meta
from shardfit.fields.binned import BinnedWriter, is_split_by_time, read_binned
from shardfit.fields.params import BinningParams
from shardfit.storage.store import Draft, Folder
from shardfit.supervised.binning import bin_table
from shardfit.supervised.preparing import prepare_table
from shardfit.supervised.previewing import preview_table


class Table(InputKind[Data]):
    reads, has_target, valid_share = "table", True, 0.2
    bin_params: type = BinningParams
    keeps_bins: bool
    code: ClassVar = {
        "prepare": ["shardfit.supervised.preparing"],
        "bin": [
            "shardfit.algorithms.warm_start",
            "shardfit.supervised.binning",
            "shardfit.supervised.field_meta",
        ],
        "train": ["shardfit.supervised"],
        "evaluate": ["shardfit.supervised.evaluating"],
    }

    def check(self, source: Source, params: Any, binning: Binning) -> Preview:
        return preview_table(source, binning)

    def prepare(self, source: Source, params: Any, draft: Draft) -> PrepareSummary:
        return prepare_table(source, draft)

    def bin(self, prepared: Folder, binning: Binning, draft: Draft) -> BinSummary:
        return bin_table(prepared, binning, draft, self.keeps_bins)

    def save(self, problem: Data, draft: Draft) -> None:
        """Writes an estimator's rows, for `open` to find in another process."""
        raise NotImplementedError


class BinnedTable(Table[Problem]):
    """Each process holds its run of the binned rows in memory."""

    keeps_bins = True

    def __init__(self, bin_params: type[BinningParams] = BinningParams) -> None:
        self.bin_params = bin_params

    def open(self, prepared: Folder, binned: Folder, context: FitContext) -> Problem:
        (fields, sets), is_by_time = read_binned(binned), is_split_by_time(binned)
        return Problem(
            fields, sets, context.seed, context.start_from, context.checkpoints, is_by_time
        )

    def save(self, problem: Problem, draft: Draft) -> None:
        writer = BinnedWriter(draft)
        for set_name, rows in problem.sets.items():
            writer.add(set_name, rows)
        writer.close(problem.fields)
        if problem.start_from:
            draft.write(warm_start.FILE_NAME, problem.start_from.to_bytes())


class StreamedTable(Table[StreamedProblem]):
    """The prepared rows are transformed as they are read, a shard at a time."""

    keeps_bins = False

    def open(self, prepared: Folder, binned: Folder, context: FitContext) -> StreamedProblem:
        fields = meta.FieldMeta.from_json(binned.read(meta.FILE_NAME))
        if binned.has(streams.FILE_NAME):
            sets = streams.read_streams(binned)
        else:
            sets = streams.table_streams(prepared, fields)
        seed, checkpoints = context.seed, context.checkpoints
        return StreamedProblem(fields, sets, seed, context.keep_interim, checkpoints)

    def save(self, problem: StreamedProblem, draft: Draft) -> None:
        draft.write(meta.FILE_NAME, problem.fields.to_json())
        streams.write_streams(draft, problem.sets)
