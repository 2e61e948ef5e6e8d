"""Checks a job's files, and turns them into shards."""

import tempfile
from collections import Counter
from typing import ClassVar

import numpy as np

from shardfit.algorithms.interface import Binning, FitContext, InputKind, Preview, Source
from shardfit.algorithms.summaries import PrepareSummary
from shardfit.data.rejects import REJECTS
from shardfit.errors import InputError
from shardfit.parallel.spread import is_on_cluster
from shardfit.pca.params import InputParams, PCAParams, check_params
from shardfit.pca.reading import Reader
from shardfit.pca.shards import PreparedMatrix, ShardWriter
from shardfit.storage.store import Draft, Folder


class MatrixInput(InputKind[PreparedMatrix]):
    reads = "matrix"
    data_keys = "ignore", "numeric", "missing", "filter", "test_filter", "max_malformed"
    prepare_params = InputParams
    code: ClassVar = {"prepare": ["shardfit.pca"]}

    def check(self, source: Source, params: PCAParams, binning: Binning) -> Preview:
        reader, rows = Reader(source, params.input_columns), Counter[str]()
        for set_name, block in reader.blocks(head_only=True):
            rows[set_name] += block.shape[0]
        is_complete = "train" in reader.left_out
        check_params(params, rows["train"] if is_complete else None, reader.inputs.width)
        return Preview(reader.notes, reader.warnings)

    def prepare(self, source: Source, params: InputParams, draft: Draft) -> PrepareSummary:
        reader, writers = Reader(source, params.input_columns), dict[str, ShardWriter]()
        indices = np.empty(0, np.int64) if reader.inputs.kind == "libsvm" else None
        staging = draft.folder / "staged" if is_on_cluster() else None
        with tempfile.SpooledTemporaryFile(1 << 24) as rejects:
            for set_name, block in reader.blocks(rejects, staging=staging):
                writers.setdefault(set_name, ShardWriter(draft, set_name)).add(block)
                if indices is not None and set_name == "train":
                    indices = np.union1d(indices, block.indices)
            if rejects.tell():
                rejects.seek(0)
                draft.write(REJECTS, rejects.read())
        for writer in writers.values():
            writer.close()
        if staging:
            Draft.at(staging.url).discard()

        warnings = reader.warnings
        if "train" not in writers:
            raise InputError(
                "data.valid: every row fell in the validation split. Lower data.valid."
            )
        if indices is not None and not len(indices):
            raise InputError("data.train: no training row has a value other than 0.")
        if source.settings.valid_share and "valid" not in writers:
            warnings.append("The table is so small that no row fell in the validation split.")
        order: list[str] = ["train", "valid", "test"]
        shards = {name: writers[name].shards for name in order if name in writers}
        PreparedMatrix(draft.folder, reader.inputs, shards, indices).save(draft)
        rows = {name: sum(own.values()) for name, own in shards.items()}
        return PrepareSummary(
            notes=reader.notes, warnings=warnings, rows=rows, left_out=reader.left_out
        )

    def open(self, prepared: Folder, binned: Folder, context: FitContext) -> PreparedMatrix:
        return PreparedMatrix.open(prepared)
