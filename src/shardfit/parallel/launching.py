"""Runs a fit in a child process or on a cluster's workers, and brings back its files."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from shardfit import native
from shardfit.parallel import cluster, peers
from shardfit.parallel.checkpoints import Checkpoints
from shardfit.parallel.child import request_for, run_in_child
from shardfit.parallel.compute import Compute, Forecast, Launch
from shardfit.parallel.devices import child_settings, where_it_pays
from shardfit.parallel.progress import Report
from shardfit.parallel.reusing import current_pool
from shardfit.parallel.watch import Emit
from shardfit.storage import access
from shardfit.storage.store import Draft, Folder, temporary_folder

Files = Mapping[str, bytes]
MARKER = "started"  # in a scratch folder, for the nodes to look for


@dataclass(frozen=True)
class Placement:
    """Where a fit runs. Without a cache, it is on this machine and keeps no checkpoints."""

    compute: Compute
    launch: Launch = field(default_factory=Launch)
    cache: Folder | None = None
    key: str = ""  # of the train step
    forecast: Forecast | None = None  # by which `device: auto` may leave GPUs alone

    @property
    def checkpoints(self) -> Folder | None:
        return self.cache and self.cache / "checkpoints" / self.key


class WorkerContext(NamedTuple):
    """What a launched function is given, in each of its processes."""

    compute: Compute
    checkpoints: Checkpoints
    report: Report | None
    send: Callable[[str, Files], None]  # hands over some files while it goes on


class Ended(NamedTuple):
    files: Files
    facts: dict[str, Any]  # on a cluster, `workers`: how each one spent its time


def run_fit(
    fit: Callable[..., Files],
    arguments: dict[str, Any],
    placement: Placement,
    report: Report | None,
    receive: Callable[[str, Files], None] | None = None,
) -> Ended:
    """Runs `fit(context, **arguments)` in every process. The files are those of the first."""
    launch, ends = placement.launch, []

    def on_event(*event: Any) -> None:
        match event:
            case "report", *progress if report:
                report(*progress)
            case "files", label, url if receive:
                receive(label, _take(url))
            case "ended", url, facts:
                ends.append(Ended(_take(url), facts))

    with _scratch(placement) as scratch:
        given: dict[str, Any] = {
            "fit": request_for(fit, arguments),
            "scratch": scratch.url,
            "checkpoints": placement.checkpoints and placement.checkpoints.url,
            "checkpoint_every": launch.checkpoint_every,
            "reports": report is not None,
        }
        if launch.cluster:
            cluster.run_gang(
                request_for(_work, given), on_event, placement.compute, launch, placement.forecast
            )
        else:
            env = _jax_settings(placement.compute) | access.environment()
            given |= {"compute": asdict(placement.compute), "forecast": placement.forecast}
            run = pool.run if (pool := current_pool()) else run_in_child
            run(_work, given, on_event, env, launch.deadline)
    return ends[-1]


@contextmanager
def shared_scratch(cache: Folder) -> Iterator[Folder]:
    """A folder for passing files, which every node should see."""
    with temporary_folder(cache / "scratch", "passing") as folder:
        folder.write(MARKER, b"")
        yield folder


@contextmanager
def _scratch(placement: Placement) -> Iterator[Folder]:
    if placement.launch.cluster and placement.cache:
        with shared_scratch(placement.cache) as folder:
            yield folder
    else:
        with tempfile.TemporaryDirectory(prefix="shardfit-") as path:
            yield Folder(path)


def _work(
    emit: Emit,
    fit: dict[str, Any],
    scratch: str,
    checkpoints: str | None,
    checkpoint_every: float | None,
    reports: bool,
    compute: dict[str, Any],
    place: dict[str, Any] | None = None,
    forecast: list[float] | None = None,
) -> None:
    def send(label: str, files: Files) -> None:
        if peers.rank() == 0:
            emit("files", label, _put(files, scratch))

    native.log.disabled = True  # the parent says it, if the kernels are missing
    if place:
        cluster.require_visible(Folder(scratch).path(MARKER))
        peers.join(**place)
    started = time.monotonic()
    context = WorkerContext(
        where_it_pays(Compute(**compute), Forecast(*forecast) if forecast else None),
        Checkpoints(Folder(checkpoints) if checkpoints else None, checkpoint_every),
        partial(emit, "report") if reports else None,
        send,
    )
    files = getattr(import_module(fit["module"]), fit["name"])(context, **fit["arguments"])
    facts = {"workers": peers.gather(_times(place, time.monotonic() - started))} if place else {}
    peers.leave()
    if peers.rank() == 0:
        emit("ended", _put(files, scratch), facts)


def _times(place: dict[str, Any], seconds: float) -> dict[str, Any]:
    waited = peers.waited()
    spent = {"compute_seconds": round(seconds - waited, 3), "wait_seconds": round(waited, 3)}
    return {"rank": place["rank"], "host": place["host"], **spent}


def _put(files: Files, scratch: str) -> str:
    draft = Draft(Folder(scratch), "files")
    for name, content in files.items():
        draft.write(name, content)
    return draft.finish().url


def _take(url: str) -> Files:
    folder = Folder(url)
    files = {name: folder.read(name) for name in folder.manifest()["files"]}
    with suppress(OSError):
        Draft.at(url).discard()
    return files


def _jax_settings(compute: Compute) -> dict[str, str]:
    # Compiled programs are machine code, so they stay in the user's own cache, not a shared one.
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    defaults = {
        "JAX_COMPILATION_CACHE_DIR": os.path.join(cache_home, "shardfit", "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.2",
    }
    unset = {key: value for key, value in defaults.items() if key not in os.environ}
    return unset | child_settings(compute)
