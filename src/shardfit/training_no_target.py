"""Fits an algorithm that has no target in a child process."""

import json
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from shardfit import native
from shardfit.algorithms import NoTarget, Outcome, Report, Stored, any_algorithm
from shardfit.parallel.child import Emit, run_in_child
from shardfit.parallel.compute import Compute
from shardfit.store import Folder
from shardfit.training import jax_settings


def fit_in_child(
    name: str, stored: Stored, params: Any, compute: Compute, report: Report
) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="shardfit-") as scratch:
        arguments = {
            "name": name,
            "urls": [stored.prepared.url, stored.binned.url],
            "seed": stored.seed,
            "params": asdict(params),
            "compute": asdict(compute),
            "scratch": scratch,
        }
        run_in_child(_fit, arguments, report, jax_settings(compute))
        learned = any_algorithm(name).load(Path(scratch, "learned").read_bytes())
        facts, history, names = json.loads(Path(scratch, "notes").read_text())
        files = {file: Path(scratch, str(at)).read_bytes() for at, file in enumerate(names)}
        return Outcome(learned, facts, history, files)


def _fit(
    emit: Emit,
    name: str,
    urls: list[str],
    seed: int,
    params: dict[str, Any],
    compute: dict[str, Any],
    scratch: str,
) -> None:
    native.log.disabled = True  # the parent says it, if the kernels are missing
    chosen = cast(NoTarget, any_algorithm(name))
    stored = Stored(Folder(urls[0]), Folder(urls[1]), seed)
    outcome = chosen.fit(stored, chosen.params(**params), Compute(**compute), emit)
    Path(scratch, "learned").write_bytes(outcome.learned.to_bytes())
    Path(scratch, "notes").write_text(
        json.dumps([outcome.facts, outcome.history, [*outcome.files]])
    )
    for at, content in enumerate(outcome.files.values()):
        Path(scratch, str(at)).write_bytes(content)
