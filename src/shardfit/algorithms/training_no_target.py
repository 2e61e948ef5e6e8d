"""Fits an algorithm that has no target in other processes."""

import json
from dataclasses import asdict
from typing import Any, cast

from shardfit.algorithms.interface import NoTarget, Outcome, Report, Stored, any_algorithm
from shardfit.parallel.launching import Files, FitContext, Placement, run_fit
from shardfit.storage.store import Folder


def fit_on_workers(
    name: str, stored: Stored, params: Any, placement: Placement, report: Report
) -> Outcome:
    arguments = {
        "name": name,
        "urls": [stored.prepared.url, stored.binned.url],
        "seed": stored.seed,
        "params": asdict(params),
    }
    files, launch_facts = run_fit(_fit, arguments, placement, report)
    facts, history, names = json.loads(files["notes"])
    more = {file: files[str(at)] for at, file in enumerate(names)}
    return Outcome(any_algorithm(name).load(files["learned"]), facts | launch_facts, history, more)


def _fit(
    context: FitContext, name: str, urls: list[str], seed: int, params: dict[str, Any]
) -> Files:
    assert context.report is not None
    chosen = cast(NoTarget, any_algorithm(name))
    stored = Stored(Folder(urls[0]), Folder(urls[1]), seed, context.checkpoints)
    outcome = chosen.fit(stored, chosen.params(**params), context.compute, context.report)
    notes = json.dumps([outcome.facts, outcome.history, [*outcome.files]]).encode()
    more = {str(at): content for at, content in enumerate(outcome.files.values())}
    return {"learned": outcome.learned.to_bytes(), "notes": notes, **more}
