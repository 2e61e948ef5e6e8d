"""Fits an algorithm in a child process, with as many devices as it asks for."""

import json
import os
import tempfile
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from shardfit import continuing, native
from shardfit.algorithms import (
    Algorithm,
    Fit,
    KeepInterim,
    Learned,
    Problem,
    Report,
    StreamedProblem,
    algorithm,
)
from shardfit.fields import meta
from shardfit.fields.binned import BinnedWriter, read_binned
from shardfit.fields.meta import FieldMeta
from shardfit.parallel.child import Emit, run_in_child
from shardfit.parallel.compute import Compute
from shardfit.parallel.devices import child_settings, fits_here
from shardfit.store import Draft, Folder
from shardfit.streams import read_streams, table_streams, write_streams


class Sources(NamedTuple):
    """The URLs of folders."""

    binned: str  # with the field meta
    prepared: str | None = None  # which a streamed algorithm reads, unless `binned` has streams


def fit_anywhere(
    name: str, problem: Problem | StreamedProblem, params: Any, compute: Compute
) -> Fit:
    """Trains here, unless that takes more devices than JAX started this process with."""
    if fits_here(compute):
        return algorithm(name).fit(problem, params, compute, None)
    with tempfile.TemporaryDirectory(prefix="shardfit-") as scratch:
        draft = Draft(Folder(scratch), "binned")
        _write_problem(draft, problem)
        keep = problem.keep_interim if isinstance(problem, StreamedProblem) else None
        sources = Sources(draft.folder.url)
        return fit_in_child(name, sources, params, compute, problem.seed, None, keep)


def fit_in_child(
    name: str,
    sources: Sources,
    params: Any,
    compute: Compute,
    seed: int,
    report: Report | None,
    keep_interim: KeepInterim | None,
) -> Fit:
    load = algorithm(name).load
    with tempfile.TemporaryDirectory(prefix="shardfit-") as scratch:

        def on_event(*event: Any) -> None:
            match event:
                case "report", *progress if report:
                    report(*progress)
                case "interim", label if keep_interim:
                    keep_interim(label, load(Path(scratch, label).read_bytes()))
                    Path(scratch, label).unlink()

        arguments = {
            "name": name,
            "sources": sources,
            "params": asdict(params),
            "compute": asdict(compute),
            "seed": seed,
            "scratch": scratch,
            "reports": report is not None,
        }
        run_in_child(_fit, arguments, on_event, jax_settings(compute))
        stored = Path(scratch, "learned").read_bytes()
        facts, history = json.loads(Path(scratch, "notes").read_text())
        return Fit(load(stored), facts, history, stored)


def _fit(
    emit: Emit,
    name: str,
    sources: list[str],
    params: dict[str, Any],
    compute: dict[str, Any],
    seed: int,
    scratch: str,
    reports: bool,
) -> None:
    def keep_interim(label: str, learned: Learned) -> None:
        Path(scratch, label).write_bytes(learned.to_bytes())
        emit("interim", label)

    native.log.disabled = True  # the parent says it, if the kernels are missing
    chosen = algorithm(name)
    problem = _read_problem(chosen, Sources(*sources), seed, keep_interim)
    report = partial(emit, "report") if reports else None
    fit = chosen.fit(problem, chosen.params(**params), Compute(**compute), report)
    Path(scratch, "learned").write_bytes(fit.learned.to_bytes())
    Path(scratch, "notes").write_text(json.dumps([fit.facts, fit.history]))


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
        draft.write(continuing.FILE_NAME, problem.start_from.to_bytes())


def _read_problem(
    chosen: Algorithm, sources: Sources, seed: int, keep_interim: KeepInterim
) -> Problem | StreamedProblem:
    folder = Folder(sources.binned)
    if not chosen.is_streamed:
        has_earlier = folder.has(continuing.FILE_NAME)
        earlier = chosen.load(folder.read(continuing.FILE_NAME)) if has_earlier else None
        return Problem(*read_binned(folder), seed, earlier)
    fields = FieldMeta.from_json(folder.read(meta.FILE_NAME))
    if sources.prepared is None:
        return StreamedProblem(fields, read_streams(folder), seed, keep_interim)
    return StreamedProblem(
        fields, table_streams(Folder(sources.prepared), fields), seed, keep_interim
    )


def jax_settings(compute: Compute) -> dict[str, str]:
    # Compiled programs are machine code, so they stay in the user's own cache, not a shared one.
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    defaults = {
        "JAX_COMPILATION_CACHE_DIR": os.path.join(cache_home, "shardfit", "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.2",
    }
    unset = {key: value for key, value in defaults.items() if key not in os.environ}
    return unset | child_settings(compute)
