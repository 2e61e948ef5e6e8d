"""Times the parallel modes across slow links: sudo python benchmarks/network.py tall | wide

Each worker is a process in a network namespace of its own, behind a link that `tc` limits.
It needs Linux, root and iproute2. The workers join as they do under Ray, but without it.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path

import numpy as np
import tables

SHAPES = {"tall": (2_000_000, 28), "wide": (50_000, 500)}
MODES = "data", "feature", "voting"
MEGABITS = 1000, 200
DEPTH, TOP_K, TEST_ROWS = 6, 10, 30_000


def shell(command: str) -> None:
    subprocess.run(command.split(), check=True)


def address(rank: int) -> str:
    return f"10.77.0.{rank + 1}"


@contextmanager
def namespaces(count: int):
    """They are joined by a bridge in one more, so the machine's own network is not touched."""
    hub, *hosts = (f"shardfit-{os.getpid()}-{at}" for at in range(count + 1))
    with ExitStack() as stack:
        for name in (hub, *hosts):
            shell(f"ip netns add {name}")
            stack.callback(shell, f"ip netns delete {name}")
        shell(f"ip -n {hub} link add name hub up type bridge")
        for rank, name in enumerate(hosts):
            shell(f"ip -n {hub} link add port{rank} type veth peer name eth0 netns {name}")
            shell(f"ip -n {hub} link set port{rank} master hub up")
            shell(f"ip -n {name} address add {address(rank)}/24 dev eth0")
            shell(f"ip -n {name} link set eth0 up")
            shell(f"ip -n {name} link set lo up")
        yield hosts


def limit(megabits: int | None) -> None:
    rule = f"tbf rate {megabits}mbit burst 128kb latency 200ms" if megabits else "pfifo"
    shell(f"tc qdisc replace dev eth0 root {rule}")


def bytes_sent() -> int:
    lines = Path("/proc/self/net/dev").read_text().splitlines()
    return next(int(line.split()[9]) for line in lines if "eth0:" in line)


def own_problem(shape: str):
    """This process's rows, and some to test on."""
    from shardfit.algorithms.problem import Problem
    from shardfit.data.conventions import Conventions
    from shardfit.data.target import Target
    from shardfit.fields.binned import BinnedRows
    from shardfit.fields.binning import assign_bins
    from shardfit.fields.fitting import fit_features
    from shardfit.fields.meta import FieldMeta
    from shardfit.fields.params import BinningParams
    from shardfit.parallel import peers
    from shardfit.parallel.compute import Compute

    n_rows, n_features = SHAPES[shape]
    X, y = tables.dense(n_rows + TEST_ROWS, n_features)
    types, sample = {f"x{at}": "number" for at in range(n_features)}, np.arange(50_000)
    features = fit_features(types, list(X.T), sample, BinningParams(), True, Compute())
    target = Target("y", "number", "binary", ["0", "1"], {"0": 0, "1": 1})

    def binned(run: slice) -> BinnedRows:
        bins = assign_bins(features, list(X[run].T), "auto", 1)
        return BinnedRows(np.arange(len(X))[run], bins, y[run].astype(np.float64))

    fields = FieldMeta(features, target, [], Conventions())
    return Problem(fields, {"train": binned(peers.own_run(n_rows))}, 0), binned(slice(n_rows, None))


def work(options: argparse.Namespace) -> None:
    from sklearn.metrics import roc_auc_score

    from shardfit.parallel import peers
    from shardfit.parallel.compute import Compute
    from shardfit.trees.params import BoostingParams
    from shardfit.trees.training.trainer import boost

    peers.join(
        f"{address(0)}:7700", address(options.rank), options.rank, options.workers, False, 600
    )
    problem, test = own_problem(options.shape)
    compute, figures = Compute(workers=options.workers, threads=1), []

    def fit(mode: str) -> dict:
        marks = []  # from the end of the first round, so without dealing and compiling

        def report(*_: object) -> None:
            marks.append((time.perf_counter(), bytes_sent()))

        params = BoostingParams(rounds=options.rounds, max_depth=DEPTH, parallel=mode, top_k=TOP_K)
        fitted = boost(problem, params, compute, report)
        seconds, on_wire = np.subtract(marks[-1], marks[0]) / (options.rounds - 1)
        return {
            "seconds": seconds,
            "on_wire": on_wire,
            "counted": fitted.facts["parallel"]["bytes_per_tree"],
            "auc": roc_auc_score(test.target, fitted.learned.margins(test.bins)[:, 0]),
            "digest": fitted.learned.digest[:8],
        }

    for _, megabits, mode in product(range(options.repeats), options.megabits, MODES):
        limit(megabits)
        figures.append({"mode": mode, "megabits": megabits} | fit(mode))
    peers.leave()
    if options.rank == 0:
        print(json.dumps(figures))


def show(figures: list[dict], rates: list[int | None]) -> None:
    """The prediction adds the counted bytes, at the link's rate, to the time with no limit."""
    links = [f"{rate:,} Mbit/s (predicted)" if rate else "no limit" for rate in rates]
    print("| mode | counted | on the wire |", " | ".join(links), "| AUC | digest |")
    print("|---" * (len(rates) + 5) + "|")
    for mode in MODES:
        own = [x for x in figures if x["mode"] == mode]
        times = {
            rate: statistics.median(x["seconds"] for x in own if x["megabits"] == rate) * 1e3
            for rate in rates
        }
        cells = [f"{own[0][key] / 1e6:.3g} MB" for key in ("counted", "on_wire")]
        for rate in rates:
            predicted = (
                f" ({times[None] + own[0]['counted'] * 8 / rate / 1e3:,.0f})" if rate else ""
            )
            cells.append(f"{times[rate]:,.0f} ms{predicted}")
        (digest,) = {x["digest"] for x in own}
        print(f"| `{mode}` |", " | ".join(cells), f"| {own[0]['auc']:.4f} | {digest} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--megabits", type=int, nargs="*", default=MEGABITS)
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.megabits = [None, *options.megabits]
    if options.rank is not None:
        work(options)
        return
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
    with namespaces(options.workers) as hosts, ExitStack() as stack:
        workers = []
        for rank, host in enumerate(hosts):
            command = ["ip", "netns", "exec", host, sys.executable, *sys.argv, f"--rank={rank}"]
            workers.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE))
            stack.callback(workers[-1].kill)
        printed = workers[0].communicate()[0]
    show(json.loads(printed.splitlines()[-1]), options.megabits)


if __name__ == "__main__":
    main()
