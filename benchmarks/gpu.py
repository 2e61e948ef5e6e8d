"""Runs the GPU benchmarks, and writes their figures as JSON. `scripts/gpu-check` calls this.

To add an engine's, write a function from the options to its figures, and list it in BENCHMARKS.
"""

import argparse
import json
import signal
import sys
import time
import traceback
from pathlib import Path

import gpu_kernels
import gpu_nets
import gpu_pca
import gpu_topics
import gpu_trees
import jax
from some_gpu import IS_REAL, some_gpu
from turns import all_cores

BENCHMARKS = {
    "tree_fits": gpu_trees.fits,
    "tree_kernels": gpu_kernels.by_level,
    "tree_profile": gpu_trees.profile,
    "net_fits": gpu_nets.fits,
    "topic_fits": gpu_topics.fits,
    "pca_fits": gpu_pca.fits,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, help="the JSON file to write")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--rehearse", action="store_true", help="on few rows, with no GPU")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=570, help="after which it stops")
    parser.add_argument("--tests", default="not run", help="how they went, for the record")
    parser.add_argument("--fit", nargs=2, help=argparse.SUPPRESS)
    if parser.parse_args().rehearse:
        parser.set_defaults(rows=20_000, rounds=3, repeats=1)
    elif not IS_REAL:
        parser.error("JAX finds no GPU. To try the benchmarks without one, add --rehearse.")
    return parser.parse_args()


def out_of_time(*_: object) -> None:
    raise TimeoutError("out of time")


def run_all(options: argparse.Namespace, gpus: list) -> bool:
    """Writes the file again after each benchmark, so that one that fails loses no other."""
    figures = {
        "card": gpus[0].device_kind if IS_REAL else "none: a rehearsal, whose times mean nothing",
        "gpus": len(gpus) * IS_REAL,
        "cores": all_cores(),
        "jax": jax.__version__,
        **{name: getattr(options, name) for name in ("tests", "rows", "rounds")},
    }
    options.figures.parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + options.seconds
    signal.signal(signal.SIGALRM, out_of_time)
    for name in options.only:
        signal.alarm(max(round(deadline - time.monotonic()), 1))
        try:
            figures[name] = BENCHMARKS[name](options)
        except Exception as error:
            traceback.print_exc()
            figures[name] = {"failed": repr(error)}
        signal.alarm(0)
        options.figures.write_text(json.dumps(figures, indent=2) + "\n")
        print(name, json.dumps(figures[name]), flush=True)
    return not any("failed" in figures[name] for name in options.only)


def main() -> None:
    options = parse_options()
    with some_gpu() as gpus:
        if options.fit:
            print(json.dumps(gpu_trees.one_fit(options, *options.fit)))
        elif not run_all(options, gpus):
            sys.exit(1)


if __name__ == "__main__":
    main()
