"""bin: field meta from the training rows, and binned shards."""

import hashlib
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfit import continuing
from shardfit.cache import Step, StepResult, Summary
from shardfit.code_version import code_version
from shardfit.continuing import Earlier
from shardfit.data.labelled import Rows
from shardfit.data.shards import PreparedTable
from shardfit.data.values import as_column
from shardfit.errors import InputError
from shardfit.fields.binned import BinnedRows, BinnedWriter
from shardfit.fields.binning import assign_bins
from shardfit.fields.fitting import Sampler, fit_features
from shardfit.fields.meta import Field, FieldMeta
from shardfit.fields.params import BinningParams
from shardfit.fields.sparse import SparseBins
from shardfit.fields.statistics import ColumnSummary
from shardfit.fields.vector_fitting import fit_vector
from shardfit.model import load
from shardfit.parallel.compute import Compute
from shardfit.parameters import checked
from shardfit.store import Draft

if TYPE_CHECKING:
    from shardfit.job.schema import Job


def plan(job: "Job", prepared: StepResult) -> Step:
    params, compute = checked(BinningParams, job.model), checked(Compute, job.compute)
    settings = {"seed": job.seed} | {f"model.{key}": value for key, value in asdict(params).items()}
    inputs = {"the prepared table": prepared.key}
    if earlier := earlier_model(job):
        stored_fields = hashlib.sha256(earlier.fields.to_json()).hexdigest()
        inputs["model.start_from"] = f"{earlier.learned.digest} {stored_fields}"

    def run(draft: Draft) -> Summary:
        table = PreparedTable.open(prepared.folder)
        if earlier:
            # Kept here, so that training gets this very model even if another is published first.
            draft.write(continuing.FILE_NAME, earlier.learned.to_bytes())
            types = {name: table.types[name] for name in table.features}
            return _bin(table, earlier.features_for(types, table.target), compute, draft)
        return _bin(table, _fit_features(table, params, job.seed, compute), compute, draft)

    return Step("bin", run, code_version(__name__), settings, inputs)


def earlier_model(job: "Job") -> Earlier | None:
    if job.start_from is None:
        return None
    try:
        model = load(job.start_from)
    except InputError as error:
        raise InputError(f"model.start_from: {error}") from None
    return Earlier.of(job.model.algorithm, model._algorithm, model._fields, model._learned)


def _bin(table: PreparedTable, features: list[Field], compute: Compute, draft: Draft) -> Summary:
    summaries = {name: ColumnSummary() for name in table.types}
    writer = BinnedWriter(draft)
    for set_name in ("train", "valid"):
        for rows in table.read(set_name):
            columns = [as_column(rows.column(field.name)) for field in features]
            bins = assign_bins(features, columns, compute.kernels, compute.threads)
            target = table.target.encode(rows.column(table.target.name))
            writer.add(set_name, BinnedRows(rows.numbers, bins, target, table.weights(rows)))
            if set_name == "train":
                for name, summary in summaries.items():
                    summary.add(rows.column(name))
                if not isinstance(bins, SparseBins):
                    for field, column in zip(features, bins.T, strict=True):
                        summaries[field.name].add_bins(column, field.n_bins)

    fields = {field.name: field for field in features}
    fields[table.target.name] = Field(table.target.name, "target", table.target.type)
    if table.weight is not None:
        fields[table.weight] = Field(table.weight, "weight", "number")
    in_order = iter(features)  # which an earlier model's may not be
    names = [next(in_order).name if fields[n].role == "feature" else n for n in table.types]
    described = [replace(fields[name], statistics=summaries[name].result()) for name in names]
    ignored = [Field(name, "ignored") for name in table.ignored]
    meta = FieldMeta(described + ignored, table.target, table.missing, table.conventions)
    writer.close(meta)
    return {
        "no_categories": [field.name for field in features if field.categories == []],
        "indices": meta.vector and len(meta.vector.indices),
    }


def _fit_features(
    table: PreparedTable, params: BinningParams, seed: int, compute: Compute
) -> list[Field]:
    first = table.features[0]
    if table.types[first] == "vector":
        indices = _indices_in_use(table, first)
        sample, is_partial = _sample(table, seed, len(indices))
        matrix = as_column(sample.column(first))
        how: Any = {"kernels": compute.kernels, "threads": compute.threads}
        return [fit_vector(first, matrix, indices, params.max_bins, is_partial, **how)]
    sample, is_partial = _sample(table, seed, len(table.features))
    types = {name: table.types[name] for name in table.features}
    columns = [as_column(sample.column(name)) for name in types]
    return fit_features(types, columns, np.arange(len(sample)), params, is_partial, compute)


def _sample(table: PreparedTable, seed: int, n_features: int) -> tuple[Rows, bool]:
    """The rows to fit bins on, and whether training has others."""
    sampler = Sampler(seed, n_features, (rows.numbers for rows in table.read("train", [])))
    parts = [
        rows.where(sampler.picks(rows.numbers)) for rows in table.read("train", table.features)
    ]
    numbers = np.concatenate([rows.numbers for rows in parts])
    return Rows(numbers, pa.concat_tables(rows.table for rows in parts)), sampler.is_partial


def _indices_in_use(table: PreparedTable, name: str) -> NDArray[np.int64]:
    found = pa.array([], pa.int64())
    for rows in table.read("train", [name]):
        found = pc.unique(pa.chunked_array([found, rows.column(name).flatten().field("index")]))
    if not len(found):
        raise InputError(
            "data.train: the training rows hold only zeros, so nothing can be learned."
        )
    return np.sort(found.to_numpy())
