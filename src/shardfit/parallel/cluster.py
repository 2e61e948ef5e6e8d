"""Hands work to a Ray cluster, through a driver in a child process. It imports no Ray itself."""

from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

from shardfit.errors import InputError
from shardfit.parallel.child import run_in_child
from shardfit.parallel.compute import Compute, Forecast, Launch
from shardfit.parallel.watch import Emit, Message
from shardfit.storage import access
from shardfit.storage.store import filesystem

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
    if not find_spec("ray"):
        raise InputError(
            "compute.cluster needs Ray. In shardfit's clone, run: pip install '.[ray]'"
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
