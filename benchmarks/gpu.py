"""Runs the GPU benchmarks, the most valuable first, and writes each figure as it comes.

`scripts/gpu-check` calls this. Each benchmark has a process of its own, so one that hangs or
faults costs no other. To add one, write a generator of (name, figures), and list it in BENCHMARKS.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

# By name, as only the process that runs one should start JAX.
BENCHMARKS = {
    "digest": "gpu_trees.digest",
    "tree_fits": "gpu_trees.main_fit",
    "shape_fits": "gpu_trees.other_fits",
    "host_time": "gpu_profiles.host_time",
    "tree_profile": "gpu_profiles.round_time",
    "job": "gpu_job.steps",
    "cpu_fits": "gpu_trees.cpu_fits",
    "net_fits": "gpu_nets.fits",
    "topic_fits": "gpu_topics.fits",
    "pca_fits": "gpu_pca.fits",
    "tests": "gpu_tests.run",
    "tree_kernels": "gpu_kernels.by_level",
}
MOST_SECONDS_FOR_ONE = 300


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, help="the JSON file to write")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--rehearse", action="store_true", help="on few rows, with no GPU")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3, help="of warm fits, interleaved")
    parser.add_argument("--seconds", type=int, default=570, help="after which it stops")
    parser.add_argument("--run", help=argparse.SUPPRESS)
    if parser.parse_args().rehearse:
        parser.set_defaults(rows=20_000, rounds=3, repeats=1)
    return parser.parse_args()


def run_here(options: argparse.Namespace) -> None:
    """Prints a line of JSON for each figure: its path in the file, and its value."""
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what else is printed must not mix with those lines
    import jax
    from some_gpu import IS_REAL, some_gpu
    from turns import all_cores

    def tell(path: list[str], value: Any) -> None:
        print(json.dumps([path, value]), file=channel, flush=True)

    if not (IS_REAL or options.rehearse):
        sys.exit("JAX finds no GPU. To try the benchmarks without one, add --rehearse.")
    module, function = BENCHMARKS[options.run].split(".")
    with some_gpu() as gpus:
        card = gpus[0].device_kind if IS_REAL else "none: a rehearsal, whose times mean nothing"
        machine = {"card": card, "gpus": len(gpus) * IS_REAL, "cores": all_cores()}
        tell(["machine"], machine | {"jax": jax.__version__})
        for name, figures in getattr(import_module(module), function)(options):
            tell([options.run, name], figures)


def run_apart(name: str, seconds: float) -> Iterator[tuple[list[str], Any]]:
    if seconds <= 0:
        yield [name, "failed"], f"there was no time left; run it with --only {name}"
        return
    command, is_late = [sys.executable, *sys.argv, "--run", name], threading.Event()
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as child:

        def stop() -> None:
            is_late.set()
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)

        timer = threading.Timer(seconds, stop)
        timer.start()
        try:
            yield from map(json.loads, child.stdout)
            if status := child.wait():
                late = f"it was stopped after {seconds:.0f} s"
                yield [name, "failed"], late if is_late.is_set() else f"its status was {status}"
        finally:
            timer.cancel()
            stop()


def run_all(options: argparse.Namespace) -> list[str]:
    """Returns the benchmarks that failed, or that there was no time for."""
    figures: dict[str, Any] = {"rows": options.rows, "rounds": options.rounds}
    names = [name for name in options.only if not (name == "tests" and options.no_tests)]
    options.figures.parent.mkdir(parents=True, exist_ok=True)
    started = time.monotonic()
    for name in names:
        seconds = min(options.seconds - (time.monotonic() - started), MOST_SECONDS_FOR_ONE)
        for (*section, key), value in run_apart(name, seconds):
            place = figures.setdefault(section[0], {}) if section else figures
            if place.get(key) != value:
                place[key] = value
                options.figures.write_text(json.dumps(figures, indent=2) + "\n")
                print(f"[{time.monotonic() - started:3.0f} s]", *section, key, value, flush=True)
    return [name for name in names if "failed" in figures[name]]


def main() -> None:
    options = parse_options()
    if options.run:
        run_here(options)
    elif failed := run_all(options):
        sys.exit(f"These failed or were not run: {' '.join(failed)}")


if __name__ == "__main__":
    main()
