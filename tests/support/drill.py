"""A fault drill: a job is run as users run it, and something is broken at a random moment."""

import json
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

import psutil
import pytest
from helpers import (
    background,
    is_alive,
    make_table,
    run_steps,
    shardfit_command,
    wait_for,
    write_job,
)
from servers import PrefectServer

import shardfit
from shardfit.storage.filesystems import filesystem
from shardfit.storage.store import Folder

# Where each fault can strike. A cluster keeps everything on S3, unless its disk is to fill.
FAULTS = {
    "worker killed": ["local", "s3", "cluster"],
    "worker frozen": ["local", "cluster"],
    "node killed": ["cluster"],
    "flow killed": ["local", "s3", "cluster"],
    "flow interrupted": ["local", "cluster"],
    "S3 down": ["s3", "cluster"],
    "disk full": ["local", "cluster"],
    "Prefect killed": ["local", "cluster"],
}
OUTAGE_SECONDS = 20
_STEPS = "prepare", "bin", "train", "evaluate", "export"


class _Case(NamedTuple):
    fault: str
    place: str
    span: str  # a step, or the time after the first checkpoint
    is_binned: bool  # already, in the cache


def plays(count):
    """Every fault in every place, over and over, each time with another seed."""
    cases = [(fault, place) for fault, places in FAULTS.items() for place in places]
    return [(*cases[seed % len(cases)], seed) for seed in range(count)]


def write_parts(folder, table, count=3):
    for at in range(count):
        part = table[len(table) * at // count : len(table) * (at + 1) // count]
        Folder(folder).write(f"{at}.csv", part.to_csv(index=False).encode())


def children_in(*roots):
    """shardfit's own child processes below these processes."""
    found = []
    for root in roots:
        with suppress(psutil.NoSuchProcess):
            for process in psutil.Process(root).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    found += [process] * ("shardfit.parallel.child" in process.cmdline())
    return found


def node_pid(cluster, name):
    return int((cluster.folder / f"{name}.pid").read_text())


class Drill:
    """Every run starts with an older model published, and with no trees of its own in the cache."""

    def __init__(self, folder, run, s3, cluster, rounds):
        self.s3, self.cluster, self._folder = s3, cluster, folder
        self._on_s3 = s3.new_folder()
        for data in (str(folder / "parts"), self._on_s3):
            write_parts(data, make_table(n_rows=12_000))
        model = {"rounds": rounds, "learning_rate": 0.03, "max_depth": 4, "row_sample": 0.8}
        self._job = write_job(folder, data={"train": "parts"}, model=model, name="drill")
        self.before = run(self._job, "model.rounds=2", "output=before", "cache=a")["digest"]
        run_steps(self._job, f"data.train={self._on_s3}", "cache=a")
        self.digest = run(self._job, "compute.workers=1", "output=plain")["digest"]

    def play(self, fault, place, seed, scratch, span=None):
        """Returns the log. Unless it is given a `span`, only the steps from there on must run."""
        draw = random.Random(seed)
        spans = ["train"] if fault.startswith("worker") else _STEPS
        drawn = span or draw.choice(["checkpoint", "checkpoint", *spans])
        case = _Case(fault, place, drawn, is_binned=not span and drawn not in _STEPS[:2])
        for haste in (1, 0.3, 0):  # the run may end before the fault is due
            with ExitStack() as stack:
                attempt = _Attempt(self, case, draw, scratch / str(haste), stack)
                if attempt.run(haste):
                    return attempt.log
        pytest.fail("the fault never struck")

    def set_up(self, case, draw, disk):
        """The output folder, and the command."""
        fault, place = case.fault, case.place
        on_s3 = place != "local" and fault != "disk full"
        output = self.s3.new_folder() if on_s3 else str(disk)
        _copy(self._folder / "before", Folder(output))
        for step in _STEPS[:2] if case.is_binned else ():
            _copy(self._folder / "a" / step, Folder(output) / "cache" / step)
        keys = {
            "output": output,
            "data.train": self._on_s3 if on_s3 else "parts",
            "model.parallel": draw.choice(["data", "feature"]),
            "compute.workers": draw.choice([2, 3] if place == "cluster" else [1, 2, 3]),
            "compute.checkpoint_every": 0,
        }
        if place == "cluster":
            keys |= {"compute.cluster": self.cluster.address, "compute.min_workers": 1}
        if fault == "worker frozen":
            keys["compute.deadline"] = 45
        options = [part for key, value in keys.items() for part in ("--set", f"{key}={value}")]
        return output, shardfit_command("run", self._job, "--json", *options)


class _Attempt:
    def __init__(self, drill, case, draw, scratch, stack):
        self._drill, self._draw, self._scratch = drill, draw, scratch
        self._fault, self._span, self._on_cluster = case.fault, case.span, case.place == "cluster"
        self._disk = scratch / "disk"
        self._disk.mkdir(parents=True)
        if case.fault == "disk full":
            stack.enter_context(_small_disk(self._disk))
        self._prefect = None
        if case.fault == "Prefect killed":
            self._prefect = stack.enter_context(PrefectServer(scratch / "prefect"))
        self._output, self._command = drill.set_up(case, draw, self._disk)
        self._reader = stack.enter_context(_Reader(f"{self._output}/drill"))

    @property
    def log(self):
        return (self._scratch / "log").read_text()

    def run(self, haste):
        """Returns whether the fault struck."""
        with ExitStack() as mending, self._started() as flow:
            self._await_moment(flow, haste)
            if flow.poll() is not None or not self._strike(flow, mending):
                assert flow.wait(900) == 0, self.log
                return False
            printed = flow.communicate(timeout=900)[0]
            wait_for(lambda: not self._workers(flow))
        if flow.returncode:
            assert self._fault in ("flow killed", "flow interrupted", "disk full"), self.log
            assert self._fault != "disk full" or "The disk is full" in self.log, self.log
            with self._started() as flow:
                printed = flow.communicate(timeout=900)[0]
            assert flow.returncode == 0, self.log
        drill = self._drill
        assert json.loads(printed)["digest"] == self._reader.read() == drill.digest
        assert self._reader.seen in ([drill.before], [drill.before, drill.digest])
        return True

    @contextmanager
    def _started(self):
        env = self._prefect and self._prefect.env
        with (
            (self._scratch / "log").open("a") as log,
            background(self._command, stdout=subprocess.PIPE, stderr=log, env=env) as flow,
        ):
            yield flow

    def _await_moment(self, flow, haste):
        """By the run's own progress, so that a slow machine gets the same spread of moments."""
        span = self._span

        def has_begun():
            if span != "checkpoint":
                return f"{span}: running" in self.log
            saved = f"{self._output}/cache/checkpoints"
            return "evaluate" in self.log or any("manifest" in x for x in _files(saved))

        wait_for(lambda: flow.poll() is not None or has_begun(), 900)
        is_long = span != "checkpoint" and (self._on_cluster or span == "train")
        time.sleep(haste * self._draw.uniform(0, 4 if is_long else 0.1))
        with (self._scratch / "log").open("a") as log:
            print(f"drill: {self._fault}, during {span}", file=log)

    def _workers(self, flow):
        nodes = [node_pid(self._drill.cluster, name) for name in ("node1", "node2")]
        return children_in(*nodes) if self._on_cluster else children_in(flow.pid)

    def _strike(self, flow, mending):
        match self._fault:
            case "worker killed" | "worker frozen":
                found = wait_for(lambda: self._workers(flow) or "evaluate" in self.log)
                if "evaluate" in self.log:
                    return False
                victim = self._draw.choice(found)
                with suppress(psutil.NoSuchProcess):
                    victim.kill() if self._fault == "worker killed" else victim.suspend()
                wait_for(lambda: not is_alive(victim), 400)
                wait_for(lambda: flow.poll() is not None or "evaluate" in self.log, 900)
                return any(x in self.log for x in ("fault that may pass", "workers again"))
            case "node killed":  # which stays away until the run has ended
                mending.enter_context(self._drill.cluster.down(f"node{self._draw.choice('12')}"))
            case "flow killed" | "flow interrupted":
                family = children_in(flow.pid)
                flow.send_signal(signal.SIGKILL if self._fault == "flow killed" else signal.SIGINT)
                wait_for(lambda: not any(map(is_alive, family)))
            case "S3 down":
                with self._reader.paused, self._drill.s3.down():
                    time.sleep(OUTAGE_SECONDS)
            case "Prefect killed":
                self._prefect.kill()
                time.sleep(self._draw.uniform(0, OUTAGE_SECONDS))
                self._prefect.start()
            case "disk full":
                mending.callback((self._disk / "ballast").unlink)
                with suppress(OSError), (self._disk / "ballast").open("wb", buffering=0) as ballast:
                    while ballast.write(bytes(4096)):
                        pass
        return True


def _copy(source, folder):
    for path in filter(os.path.isfile, source.rglob("*")):
        folder.write(str(path.relative_to(source)), path.read_bytes())


def _files(url):
    try:
        return filesystem(url).find(url)
    except FileNotFoundError:  # a folder went while it was listed
        return []


@contextmanager
def _small_disk(folder):
    mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a small disk cannot be mounted; that takes root, on Linux")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


class _Reader(threading.Thread):
    """Opens the published model over and over. `seen` has each new digest, and any error."""

    def __init__(self, url):
        super().__init__(daemon=True)
        self._url, self._ended, self.paused = url, threading.Event(), threading.Lock()
        self.seen = [self.read()]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self.join()

    def read(self):
        try:
            return shardfit.load(self._url).digest
        except Exception as error:
            return repr(error)

    def run(self):
        while not self._ended.wait(0.5):
            with self.paused:
                if (found := self.read()) != self.seen[-1]:
                    self.seen.append(found)
