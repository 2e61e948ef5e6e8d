"""Where the time of a fit on a GPU goes: on the host, and in the kernels of a round."""

import tempfile
import time
from argparse import Namespace
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import jax
from gpu_trees import Figures, ours, table_of

from shardfit.estimators import base as estimator
from shardfit.parallel.workers import Workers
from shardfit.trees.training import planning, session

PHASES = {
    "fitting bins": (estimator, "_fit_features"),
    "binning": (estimator, "assign_bins"),
    "self-check": (planning, "choose_gpu_kernels"),
    "laying out": (session, "deal"),
    "transfer": (Workers, "place"),
    "rounds": (session.Session, "advance"),
}


def host_time(options: Namespace) -> Figures:
    """Seconds in each phase of a first fit, and of a warm one."""
    (X, y, _), spent, running = table_of("numbers", options.rows), Counter[str](), []

    def timing(phase: str, function: Any) -> Any:
        def timed(*arguments: Any) -> Any:
            running.append(phase)
            started = time.perf_counter()
            result = jax.block_until_ready(function(*arguments))
            spent[running.pop()] += time.perf_counter() - started
            return result

        return timed

    def note_compiling(event: str, seconds: float, **labels: Any) -> None:
        # Only the whole program's events count, as those of its parts lie within them.
        is_whole = "<lambda>" in labels.get("fun_name", "") and seconds > 0.02
        if event.startswith("/jax/core/compile/") and is_whole and running == ["rounds"]:
            spent.update({"compiling": seconds, "rounds": -seconds})

    jax.monitoring.register_event_duration_secs_listener(note_compiling)
    with ExitStack() as patches:
        for phase, (owner, name) in PHASES.items():
            patches.enter_context(patch.object(owner, name, timing(phase, getattr(owner, name))))
        for fit in ("first", "warm"):
            spent.clear()
            started = time.perf_counter()
            ours("numbers", options.rounds).fit(X, y)
            whole = time.perf_counter() - started
            phases = {"whole": whole, **spent, "the rest": whole - spent.total()}
            yield fit, {phase: round(seconds, 3) for phase, seconds in phases.items()}


def round_time(options: Namespace) -> Figures:
    """The microseconds that a round spends in each kernel, XLA's own among them."""
    (X, y, _), rounds = table_of("numbers", options.rows), min(options.rounds, 20)
    model = ours("numbers", rounds).fit(X, y)
    with tempfile.TemporaryDirectory() as scratch:
        with jax.profiler.trace(scratch):
            model.fit(X, y)
        (path,) = Path(scratch).rglob("*.xplane.pb")
        planes = jax.profiler.ProfileData.from_file(str(path)).planes

    plane_name, line_name = ("CPU", "XLA") if options.rehearse else ("GPU", "Stream")
    spent: Counter[str] = Counter()
    for line in (line for plane in planes if plane_name in plane.name for line in plane.lines):
        for event in line.events if line_name in line.name else ():
            spent[event.name] += event.duration_ns / 1000 / rounds
    if not spent:
        raise RuntimeError("The profiler saw no kernels. It needs CUPTI, and leave to use it.")
    yield "round_us", round(spent.total(), 1)
    yield "longest_us", {name: round(time, 1) for name, time in spent.most_common(20)}
