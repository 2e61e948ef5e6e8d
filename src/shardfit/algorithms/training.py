"""Fits an algorithm in other processes, which have as many devices as it asks for."""

import json
import tempfile
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from shardfit.algorithms import warm_start
from shardfit.algorithms.interface import (
    Algorithm,
    Fit,
    KeepInterim,
    Learned,
    Problem,
    Report,
    StreamedProblem,
    TableSize,
    algorithm,
)
from shardfit.algorithms.streams import read_streams, table_streams, write_streams
from shardfit.fields import meta
from shardfit.fields.binned import BinnedWriter, list_shards, read_binned
from shardfit.fields.meta import FieldMeta
from shardfit.fields.sparse import n_bytes
from shardfit.parallel.compute import Compute
from shardfit.parallel.devices import fits_here, where_it_pays
from shardfit.parallel.launching import Files, FitContext, Placement, run_fit
from shardfit.parallel.memory import require_memory
from shardfit.storage.store import Draft, Folder


class Sources(NamedTuple):
    """The URLs of folders."""

    binned: str  # with the field meta
    prepared: str | None = None  # which a streamed algorithm reads, unless `binned` has streams


def fit_anywhere(
    name: str, problem: Problem | StreamedProblem, params: Any, compute: Compute
) -> Fit:
    """Trains here, unless that takes more devices than JAX started this process with."""
    chosen = algorithm(name)
    if chosen.forecast and isinstance(problem, Problem):
        size = TableSize(len(problem.sets["train"]), n_bytes(problem.sets["train"].bins))
        compute = where_it_pays(compute, chosen.forecast(params, problem.fields, size))
    if fits_here(compute):
        return chosen.fit(problem, params, compute, None)
    with tempfile.TemporaryDirectory(prefix="shardfit-") as scratch:
        draft = Draft(Folder(scratch), "binned")
        _write_problem(draft, problem)
        keep = problem.keep_interim if isinstance(problem, StreamedProblem) else None
        sources = Sources(draft.folder.url)
        return fit_on_workers(name, sources, params, Placement(compute), problem.seed, None, keep)


def fit_on_workers(
    name: str,
    sources: Sources,
    params: Any,
    placement: Placement,
    seed: int,
    report: Report | None,
    keep_interim: KeepInterim | None,
) -> Fit:
    load, forecast = algorithm(name).load, algorithm(name).forecast
    if forecast and placement.compute.device == "auto":
        placement = replace(
            placement, forecast=forecast(params, *_fields_and_size(Folder(sources.binned)))
        )

    def receive(label: str, files: Files) -> None:
        if keep_interim:
            keep_interim(label, load(files["learned"]))

    arguments = {"name": name, "sources": sources, "params": asdict(params), "seed": seed}
    files, launch_facts = run_fit(_fit, arguments, placement, report, receive)
    facts, history = json.loads(files["notes"])
    return Fit(load(files["learned"]), facts | launch_facts, history, files["learned"])


def _fit(
    context: FitContext, name: str, sources: list[str], params: dict[str, Any], seed: int
) -> Files:
    chosen = algorithm(name)
    problem = _read_problem(chosen, Sources(*sources), params, seed, context)
    fit = chosen.fit(problem, chosen.params(**params), context.compute, context.report)
    notes = json.dumps([fit.facts, fit.history]).encode()
    return {"learned": fit.learned.to_bytes(), "notes": notes}


def _write_problem(draft: Draft, problem: Problem | StreamedProblem) -> None:
    if isinstance(problem, StreamedProblem):
        draft.write(meta.FILE_NAME, problem.fields.to_json())
        write_streams(draft, problem.sets)
        return
    writer = BinnedWriter(draft)
    for set_name, rows in problem.sets.items():
        writer.add(set_name, rows)
    writer.close(problem.fields)
    if problem.start_from:
        draft.write(warm_start.FILE_NAME, problem.start_from.to_bytes())


def _read_problem(
    chosen: Algorithm, sources: Sources, params: dict[str, Any], seed: int, context: FitContext
) -> Problem | StreamedProblem:
    def keep_interim(label: str, learned: Learned) -> None:
        context.send(label, {"learned": learned.to_bytes()})

    folder = Folder(sources.binned)
    if not chosen.is_streamed:
        _require_room(folder, params, context.compute)
        has_earlier = folder.has(warm_start.FILE_NAME)
        earlier = chosen.load(folder.read(warm_start.FILE_NAME)) if has_earlier else None
        return Problem(*read_binned(folder), seed, earlier, context.checkpoints)
    fields = FieldMeta.from_json(folder.read(meta.FILE_NAME))
    if sources.prepared is None:
        sets = read_streams(folder)
    else:
        sets = table_streams(Folder(sources.prepared), fields)
    return StreamedProblem(fields, sets, seed, keep_interim, context.checkpoints)


def _fields_and_size(binned: Folder) -> tuple[FieldMeta, TableSize]:
    shards = list_shards(binned)["train"]
    size = TableSize(sum(x.n_rows for x in shards), sum(x.bin_bytes for x in shards))
    return FieldMeta.from_json(binned.read(meta.FILE_NAME)), size


def _require_room(binned: Folder, params: dict[str, Any], compute: Compute) -> None:
    """For trees. `docs/scaling.md` compares this with what fits were seen to take."""
    fields, size = _fields_and_size(binned)
    n_outputs = len(fields.target.classes) if fields.target.task == "multiclass" else 1
    bins = 2 * size.bin_bytes  # by row and by column
    by_row = size.n_rows * (24 + 16 * n_outputs)
    if params["parallel"] == "feature":
        require_memory(compute, bins, by_row, "In the feature mode, each holds every row's label.")
    else:
        require_memory(compute, bins + by_row)
