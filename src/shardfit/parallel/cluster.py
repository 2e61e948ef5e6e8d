"""Hands work to a Ray cluster, through a driver in a child process. It imports no Ray itself."""

import logging
import os
from dataclasses import asdict
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from shardfit.errors import InputError
from shardfit.parallel.child import run_in_child
from shardfit.parallel.compute import Compute, Forecast, Launch
from shardfit.parallel.watch import Emit, Message
from shardfit.storage import access
from shardfit.storage.filesystems import filesystem

log = logging.getLogger(__name__)

_OLDEST_RAY = 2, 61  # the first whose clusters ask for a token unless they are told not to
_DRIVER_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_CLIENT_RECONNECT_GRACE_PERIOD": "0",  # or workers would outlive a driver that is outside
}


def run_gang(
    request: Message, on_event: Emit, compute: Compute, launch: Launch, forecast: Forecast | None
) -> None:
    env = access.environment()
    given = {"request": request, "env": env, "compute": asdict(compute), "forecast": forecast}
    _drive("run_gang", on_event, launch, **given)


def run_alone(request: Message, on_event: Emit, launch: Launch) -> None:
    _drive("run_alone", on_event, launch, request=request, env=access.environment())


def count_workers(compute: Compute, launch: Launch) -> int:
    """That a gang would have."""
    counts: list[int] = []
    if not compute.workers:
        _drive("count_workers", counts.append, launch, compute=asdict(compute))
    return compute.workers or counts[0]


def require_ray() -> None:
    """A cluster has its client's version of Ray and its RAY_AUTH_MODE, or it refuses the client."""
    if not find_spec("ray"):
        raise InputError(
            "compute.cluster needs Ray. In shardfit's clone, run: pip install '.[ray]'"
        )
    if tuple(map(int, version("ray").split(".")[:2])) < _OLDEST_RAY:
        raise InputError(
            f"compute.cluster needs Ray 2.61 or later, and this is {version('ray')}, whose "
            "clusters are open to anyone by default. On every node and here, in shardfit's "
            "clone, run: pip install '.[ray]'"
        )
    if os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled":
        log.warning(
            "RAY_AUTH_MODE is disabled, so anyone who can reach compute.cluster can run code on "
            "it. Set RAY_AUTH_MODE=token and RAY_AUTH_TOKEN, on every node and here."
        )


def require_visible(url: str) -> None:
    """On a node: that it sees a file which the run sees."""
    if not filesystem(url).exists(url):
        raise InputError(
            f"compute.cluster: a node cannot see {url}. Keep the data, `cache` and `output` "
            "on S3, or on a file system that every node mounts at the same path."
        )


def _drive(duty: str, on_event: Emit, launch: Launch, **arguments: Any) -> None:
    require_ray()
    given = {"duty": duty, "launch": asdict(launch), **arguments}
    run_in_child(_as_driver, given, on_event, _DRIVER_SETTINGS, name="The Ray driver")


def _as_driver(emit: Emit, duty: str, **arguments: Any) -> None:
    from shardfit.parallel import ray_driver

    getattr(ray_driver, duty)(emit, **arguments)
