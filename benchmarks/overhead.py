"""Times an unchanged rerun against an empty flow: python benchmarks/overhead.py [--repeats N]

It starts a Prefect server on loopback, and runs a small job once. Then the rerun and a flow of six
empty tasks take turns: as commands, each in a fresh process, and as calls in this process.
"""

import argparse
import json
import logging
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import tables
from turns import Turn, speed_of

from shardfit.job.prefect_server import apply_defaults, running_ui

SHARDFIT = sys.executable, "-m", "shardfit"
LIMIT = 180  # seconds, for any one wait


@contextmanager
def prefect_server(home: Path) -> Iterator[None]:
    for key in [key for key in os.environ if key.startswith("PREFECT_")]:
        del os.environ[key]
    os.environ["PREFECT_HOME"] = str(home)
    apply_defaults()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    server = subprocess.Popen([*SHARDFIT, "ui", "--port", str(port)])
    try:
        deadline = time.monotonic() + LIMIT
        while not (api_url := running_ui()):
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit("The Prefect server did not start.")
            time.sleep(0.3)
        os.environ["PREFECT_API_URL"] = api_url
        yield
    finally:
        server.terminate()
        server.wait(LIMIT)


def write_job(folder: Path) -> str:
    X, y = tables.dense(2000)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(folder / "train.csv", index=False)
    data, model = {"train": "train.csv", "target": "y"}, {"algorithm": "gbt", "rounds": 20}
    (folder / "job.json").write_text(json.dumps({"data": data, "model": model, "export": ["onnx"]}))
    return str(folder / "job.json")


def output_of(*command: str | Path) -> bytes:
    done = subprocess.run(command, capture_output=True, timeout=LIMIT)
    if done.returncode:
        sys.exit(done.stderr.decode())
    return done.stdout


def require_cached(result: dict[str, Any]) -> None:
    if ran := [s["name"] for s in result["steps"] if not s["cached"] and s["name"] != "publish"]:
        sys.exit(f"The rerun computed {ran} again.")


def interleaved(contenders: dict[str, Callable[[], object]], repeats: int) -> list[Turn]:
    """After a turn that does not count."""

    def timed(name: str) -> dict[str, float]:
        time.sleep(0.5)  # the server is still recording the run before
        started = time.perf_counter()
        contenders[name]()
        return {"seconds": time.perf_counter() - started}

    orders = (sorted(contenders, reverse=turn % 2 == 1) for turn in range(repeats + 1))
    return [{name: timed(name) for name in order} for order in orders][1:]


def median_of(name: str, turns: list[Turn]) -> str:
    return f"{statistics.median(turn[name]['seconds'] for turn in turns):.2f} s"


def compare(title: str, rerun: Callable[[], Any], empty: Callable[[], Any], repeats: int) -> None:
    turns = interleaved({"rerun": lambda: require_cached(rerun()), "empty": empty}, repeats)
    ratio = speed_of("empty", ["rerun"], turns)
    print(f"| {title} | {median_of('rerun', turns)} | {median_of('empty', turns)} | {ratio} |")


def compare_calls(job: str, repeats: int) -> None:
    from empty_flow import empty  # only now, since Prefect reads its settings on import
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    from shardfit.flows import train

    logging.root.handlers = []  # both still log to the server
    compare("`shardfit.flows.train`", lambda: train(job), empty, repeats)
    for worker in (APILogWorker, EventsWorker):  # while the server is still up
        worker.drain_all()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as scratch, prefect_server(Path(scratch, "prefect")):
        job, script = write_job(Path(scratch)), Path(__file__).with_name("empty_flow.py")
        output_of(*SHARDFIT, "run", job)
        print("| rerun by | rerun | empty flow | times as long |\n|---|---|---|---|")
        compare(
            "`shardfit run`",
            lambda: json.loads(output_of(*SHARDFIT, "run", job, "--json")),
            lambda: output_of(sys.executable, script),
            repeats,
        )
        compare_calls(job, repeats)
    turns = interleaved({"help": lambda: output_of(*SHARDFIT, "--help")}, repeats)
    print(f"\n`shardfit --help` takes {median_of('help', turns)}.")


if __name__ == "__main__":
    main()
