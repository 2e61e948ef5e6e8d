"""Fits an algorithm on binned shards in a child process, with as many devices as it asks for."""

import os
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from shardfit import native
from shardfit.algorithms import Problem, Report, algorithm
from shardfit.fields.binned import read_binned
from shardfit.parallel.child import Emit, run_in_child
from shardfit.parallel.compute import Compute
from shardfit.store import Folder


def fit_in_child(
    name: str, binned: Folder, params: Any, compute: Compute, seed: int, report: Report | None
) -> bytes:
    """Returns the learned parameters in their stored form."""
    with tempfile.TemporaryDirectory(prefix="shardfit-") as scratch:
        result = Path(scratch, "learned")
        arguments = {
            "name": name,
            "binned": binned.url,
            "params": asdict(params),
            "compute": asdict(compute),
            "seed": seed,
            "result": str(result),
            "reports": report is not None,
        }
        run_in_child(_fit, arguments, report or (lambda *_: None), _jax_settings(compute))
        return result.read_bytes()


def _fit(
    emit: Emit,
    name: str,
    binned: str,
    params: dict[str, Any],
    compute: dict[str, Any],
    seed: int,
    result: str,
    reports: bool,
) -> None:
    native.log.disabled = True  # the parent says it, if the kernels are missing
    chosen = algorithm(name)
    problem = Problem(*read_binned(Folder(binned)), seed)
    learned = chosen.fit(
        problem, chosen.params(**params), Compute(**compute), emit if reports else None
    )
    Path(result).write_bytes(learned.to_bytes())


def _jax_settings(compute: Compute) -> dict[str, str]:
    # Compiled programs are machine code, so they stay in the user's own cache, not a shared one.
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    defaults = {
        "JAX_COMPILATION_CACHE_DIR": os.path.join(cache_home, "shardfit", "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.2",
    }
    unset = {key: value for key, value in defaults.items() if key not in os.environ}
    return unset | {"JAX_NUM_CPU_DEVICES": str(compute.workers or 1)}
