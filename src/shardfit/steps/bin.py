"""bin: field meta from the training rows, and binned shards."""

import hashlib
import logging
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shardfit.algorithms import warm_start
from shardfit.algorithms.interface import algorithm
from shardfit.algorithms.warm_start import Earlier
from shardfit.data.shards import PreparedTable
from shardfit.data.values import as_column
from shardfit.errors import InputError, listing
from shardfit.fields.binned import BinnedRows, BinnedWriter, Shard, write_shard
from shardfit.fields.binning import assign_bins
from shardfit.fields.meta import Field, FieldMeta
from shardfit.fields.params import BinningParams
from shardfit.fields.periods import MOST_PERIODS
from shardfit.fields.sparse import SparseBins
from shardfit.model import load
from shardfit.parallel.compute import Compute
from shardfit.parallel.spread import is_on_cluster, spread
from shardfit.parameters import checked
from shardfit.steps.field_meta import MetaMaker
from shardfit.storage.cache import Step, StepResult, Summary
from shardfit.storage.code_version import code_version
from shardfit.storage.store import Draft

if TYPE_CHECKING:
    from shardfit.job.schema import Job


log = logging.getLogger(__name__)

_MOST_LOGGED = 20


def plan(job: "Job", prepared: StepResult) -> Step:
    params, compute = checked(BinningParams, job.model), checked(Compute, job.compute)
    settings = {"seed": job.seed} | {f"model.{key}": value for key, value in asdict(params).items()}
    rules = job.field_rules()
    settings |= rules.settings | {"fields.period": job.fields.period}
    # An algorithm that streams values reads the prepared table, and no binned rows.
    keeps_rows = not algorithm(job.model.algorithm).is_streamed
    settings["the need for binned rows"] = keeps_rows
    inputs = {"the prepared table": prepared.key}
    period, seed, before, learned = job.fields.period, job.seed, None, b""
    if earlier := earlier_model(job):
        before, learned = earlier.fields, earlier.learned.to_bytes()
        stored_fields = hashlib.sha256(earlier.fields.to_json()).hexdigest()
        inputs["model.start_from"] = f"{earlier.learned.digest} {stored_fields}"

    def run(draft: Draft) -> Summary:
        table = PreparedTable.open(prepared.folder)
        if before:
            # Kept here, so that training gets this very model even if another is published first.
            draft.write(warm_start.FILE_NAME, learned)
        meta = MetaMaker(table, params, rules, period, before, seed, compute).make()
        _write_bins(table, meta, compute, draft, keeps_rows)
        return _summary(meta, table)

    # Not in the stored summary, which may outlive this copy of the prepared table.
    context = {"prepared": prepared.folder.url}
    return Step("bin", run, code_version(__name__), settings, inputs, context)


def earlier_model(job: "Job") -> Earlier | None:
    if job.start_from is None:
        return None
    try:
        model = load(job.start_from)
    except InputError as error:
        raise InputError(f"model.start_from: {error}") from None
    return Earlier.of(job.model.algorithm, model._algorithm, model._fields, model._learned)


def log_findings(summary: Summary) -> None:
    if n_indices := summary["indices"]:
        log.info("bin: the features are the %s indices in the training rows.", f"{n_indices:,}")
    for name, reason in islice(summary["dropped"].items(), _MOST_LOGGED):
        log.info("bin: dropped %r: %s.", name, reason)
    warnings = [(name, text) for name, own in summary["warnings"].items() for text in own.values()]
    for name, text in warnings[:_MOST_LOGGED]:
        log.warning("bin: %r %s.", name, text)
    if max(len(summary["dropped"]), len(warnings)) > _MOST_LOGGED:
        log.warning("bin: `shardfit profile` shows the other warnings and dropped columns.")
    if unusable := summary["no_categories"]:
        log.warning(
            "bin: the model cannot use %s, in which no value repeats. "
            "List an identifier in data.ignore.",
            listing(unusable),
        )
    if summary["lacks_periods"]:
        log.warning(
            "bin: there is no PSI by period, as data.time has none or more than %d.", MOST_PERIODS
        )


class _Binned(NamedTuple):
    shard: Shard | None
    checksums: dict[str, str]
    bin_rows: dict[str, Any]  # for each feature, the training rows in each bin


def _write_bins(
    table: PreparedTable, meta: FieldMeta, compute: Compute, draft: Draft, keeps_rows: bool
) -> None:
    features, writer = meta.features, BinnedWriter(draft)
    bin_rows = {} if meta.vector else {f.name: np.zeros(f.n_bins, np.int64) for f in features}
    threads = 1 if is_on_cluster() else compute.threads  # a task has one CPU
    url = draft.folder.url

    def bin_shard(set_name: str, number: int) -> _Binned:
        rows, there = table.read_shard(set_name, table.shards[set_name][number]), Draft.at(url)
        columns = [as_column(rows.column(field.name)) for field in features]
        bins, shard, counts = assign_bins(features, columns, compute.kernels, threads), None, {}
        if keeps_rows:
            target = table.target.encode(rows.column(table.target.name))
            binned = BinnedRows(rows.numbers, bins, target, table.weights(rows))
            shard = write_shard(there, set_name, number, binned)
        if set_name == "train" and not isinstance(bins, SparseBins):
            pairs = zip(features, bins.T, strict=True)
            counts = {f.name: np.bincount(column, minlength=f.n_bins) for f, column in pairs}
        return _Binned(shard, there.checksums, counts)

    for set_name in ("train", "valid") if keeps_rows else ("train",):
        n_shards = len(table.shards.get(set_name, []))
        for shard, checksums, counts in spread(partial(bin_shard, set_name), range(n_shards)):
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

    writer.close(replace(meta, fields=list(map(counted, meta.fields))))


def _summary(meta: FieldMeta, table: PreparedTable) -> Summary:
    return {
        "no_categories": [field.name for field in meta.features if field.categories == []],
        "indices": meta.vector and len(meta.vector.indices),
        "dropped": meta.reasons,
        "warnings": {field.name: field.warnings for field in meta.features if field.warnings},
        "lacks_periods": table.time is not None and not meta.periods,
    }
