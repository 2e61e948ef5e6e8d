"""Fits an algorithm in other processes, which have as many devices as it asks for."""

import json
from dataclasses import asdict, replace
from typing import Any

from shardfit.algorithms import warm_start
from shardfit.algorithms.interface import AnyAlgorithm, Fit, FitContext, KeepInterim, Storable
from shardfit.algorithms.registry import algorithm
from shardfit.parallel.launching import Files, Placement, WorkerContext, run_fit
from shardfit.parallel.progress import Report
from shardfit.storage.store import Folder


def fit_on_workers(
    chosen: AnyAlgorithm,
    prepared: Folder,
    binned: Folder,
    params: Any,
    placement: Placement,
    seed: int,
    report: Report | None = None,
    keep_interim: KeepInterim | None = None,
) -> Fit:
    if placement.compute.device == "auto":
        placement = replace(placement, forecast=chosen.forecast(params, binned))

    def receive(label: str, files: Files) -> None:
        if keep_interim:
            keep_interim(label, chosen.load(files["learned"]))

    urls = [prepared.url, binned.url]
    arguments = {"name": chosen.name, "urls": urls, "keys": asdict(params), "seed": seed}
    files, launch_facts = run_fit(_fit, arguments, placement, report, receive)
    facts, history = json.loads(files["notes"])
    return Fit(chosen.load(files["learned"]), facts | launch_facts, history, files["learned"])


def _fit(
    worker: WorkerContext, name: str, urls: list[str], keys: dict[str, Any], seed: int
) -> Files:
    def keep_interim(label: str, learned: Storable) -> None:
        worker.send(label, {"learned": learned.to_bytes()})

    chosen, (prepared, binned) = algorithm(name), map(Folder, urls)
    params = chosen.params(**keys)
    chosen.require_memory(params, binned, worker.compute)
    has_earlier = binned.has(warm_start.FILE_NAME)
    earlier = chosen.load(binned.read(warm_start.FILE_NAME)) if has_earlier else None
    context = FitContext(
        worker.compute, seed, worker.report, worker.checkpoints, keep_interim, earlier
    )
    fit = chosen.fit(chosen.input.open(prepared, binned, context), params, context)
    notes = json.dumps([fit.facts, fit.history]).encode()
    return {"learned": fit.learned.to_bytes(), "notes": notes}
