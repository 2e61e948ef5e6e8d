"""The Ray driver: it places a gang of workers, watches them, and starts them again if one is lost.

It runs in a child of the flow's process. When that ends, so does this, and Ray ends the workers.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from shardfit.errors import ShardfitError
from shardfit.parallel.actor import WorkerActor, require_same_software, software
from shardfit.parallel.child import request_for
from shardfit.parallel.compute import Compute, Forecast, Launch
from shardfit.parallel.devices import child_settings, stays_on_cpu, tell_if_no_gpu
from shardfit.parallel.sizing import Ask, Node, ask_for
from shardfit.parallel.watch import (
    POLL_SECONDS,
    SILENT_SECONDS,
    STALL_SECONDS,
    Emit,
    LostWorkers,
    Message,
    Watch,
)

log = logging.getLogger(__name__)

_RESTARTS = 3  # in a row, with no round done between them

Host = dict[str, Any]  # what an actor says of itself


def count_workers(emit: Emit, compute: dict[str, Any], launch: dict[str, Any]) -> None:
    settings = Launch(**launch)
    _connect(settings)
    emit(ask_for(_nodes(), _with_device(Compute(**compute), settings), settings.min_workers).count)


def run_alone(emit: Emit, request: Message, env: dict[str, str], launch: dict[str, Any]) -> None:
    """Runs one process on some node. It holds no CPU there, so the tasks that it starts can."""
    settings = Launch(**launch)
    _connect(settings)
    with _reserved(Compute(device="cpu", workers=1, threads=1), settings, ()):
        pass  # there is a free CPU, which Ray wants before it starts an actor
    actors: list[Any] = [ray.remote(WorkerActor).remote()]
    (host,) = _introduced(actors, settings)
    actors[0].start.remote(request, env | {"RAY_ADDRESS": host["head"], "JAX_PLATFORMS": "cpu"})
    Watch([f"The process on {host['host']}"], emit, None).follow(_poller(actors))


def run_gang(
    emit: Emit,
    request: Message,
    env: dict[str, str],
    compute: dict[str, Any],
    launch: dict[str, Any],
    forecast: list[float] | None,
) -> None:
    """The request's function also gets `compute`, as it turned out, and its `place` in the gang."""
    settings = Launch(**launch)
    _connect(settings)
    wanted = _with_device(Compute(**compute), settings, Forecast(*forecast) if forecast else None)
    suspects: set[str] = set()
    restarts = furthest = 0

    def on_event(*event: Any) -> None:
        nonlocal restarts, furthest
        if event[0] == "report" and event[1] > furthest:
            restarts, furthest = 0, event[1]
        emit(*event)

    while True:
        hosts: Sequence[Host] = []
        try:
            with _gang(wanted, settings, suspects) as (ask, actors):
                hosts = _introduced(actors, settings)
                _start(actors, hosts, ask, request, env, wanted, settings)
                names = [f"Worker {rank} on {host['host']}" for rank, host in enumerate(hosts)]
                Watch(names, on_event, settings.deadline, STALL_SECONDS).follow(_poller(actors))
            return
        except LostWorkers as lost:
            if (restarts := restarts + 1) > _RESTARTS:
                raise
            suspects |= {hosts[rank]["node"] for rank in lost.ranks}
            log.warning("%s Starting the workers again, from the last checkpoint.", lost)


def _connect(launch: Launch) -> None:
    """In a thread, as Ray would go on trying for many minutes."""
    outcome: list[Exception | None] = []
    give_up = time.monotonic() + launch.cluster_wait

    def keep_trying() -> None:
        while not outcome or isinstance(outcome[-1], ConnectionError):
            try:
                ray.init(launch.cluster, logging_level=logging.ERROR, log_to_driver=False)
                outcome.append(None)
            except Exception as error:
                outcome.append(error)
                time.sleep(POLL_SECONDS)

    threading.Thread(target=keep_trying, daemon=True).start()
    while not outcome or isinstance(outcome[-1], ConnectionError):
        if time.monotonic() > give_up:
            raise ShardfitError(
                f"compute.cluster: could not join a Ray cluster at {launch.cluster} within "
                f"{launch.cluster_wait:g} s (compute.cluster_wait). Is it running, and is "
                "RAY_AUTH_TOKEN its token? From a machine that is not one of its nodes, use "
                "ray://HOST:10001."
            )
        time.sleep(0.02)
    if outcome[-1]:
        raise ShardfitError(f"compute.cluster: cannot use {launch.cluster}: {outcome[-1]}")


def _nodes() -> list[Node]:
    return [
        Node(node["NodeID"], *(int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU")))
        for node in ray.nodes()
        if node["Alive"]
    ]


def _with_device(wanted: Compute, launch: Launch, forecast: Forecast | None = None) -> Compute:
    """Settles `auto` on the CPU, if the cluster's GPUs cannot pay or JAX cannot use them."""
    if wanted.device != "auto" or not any(node.gpus for node in _nodes()):
        return wanted
    on_cpu = replace(wanted, device="cpu")
    ask = ask_for(_nodes(), on_cpu, launch.min_workers)
    if stays_on_cpu(wanted, forecast, ask.count * ask.cpus):
        return on_cpu

    reasons: list[str] = []
    with _gang(wanted, replace(launch, min_workers=1), set()) as (_, actors):
        hosts = [host["host"] for host in _introduced(actors, launch)]
        env = child_settings(replace(wanted, workers=1))
        for actor, host in zip(actors, hosts, strict=True):
            actor.start.remote(request_for(tell_if_no_gpu, {"host": host}), env)
        for actor, host in zip(actors, hosts, strict=True):
            name = f"The process that looks for a GPU on {host}"
            Watch([name], reasons.append, launch.deadline).follow(_poller([actor]))
    if reasons:
        log.warning("Training on the CPU: Ray counts GPUs, but %s", reasons[0])
    return on_cpu if reasons else wanted


@contextmanager
def _gang(wanted: Compute, launch: Launch, suspects: set[str]) -> Iterator[tuple[Ask, list[Any]]]:
    with _reserved(wanted, launch, suspects) as (ask, group), ExitStack() as ending:
        actors: list[Any] = []
        for rank in range(ask.count):
            place = PlacementGroupSchedulingStrategy(group, rank)
            needs = {"num_cpus": ask.cpus, "num_gpus": int(ask.on_gpu)}
            kind = ray.remote(WorkerActor).options(scheduling_strategy=place, **needs)
            actors.append(kind.remote())
            ending.callback(ray.kill, actors[-1])
        yield ask, actors


@contextmanager
def _reserved(wanted: Compute, launch: Launch, suspects: Any) -> Iterator[tuple[Ask, Any]]:
    """Waits for a busy cluster as long as it takes. What is pending makes an autoscaler act."""

    def current() -> Ask:
        return ask_for(_nodes(), wanted, launch.min_workers, suspects)

    started, has_told = time.monotonic(), False
    while True:
        ask = current()
        bundles = [{"CPU": float(ask.cpus)} | ({"GPU": 1.0} if ask.on_gpu else {})] * ask.count
        shunned = {"ray.io/node-id": f"!in({','.join(ask.avoided)})"}
        selectors = {"bundle_label_selector": [shunned] * ask.count} if ask.avoided else {}
        group = placement_group(bundles, "SPREAD", **selectors)
        try:
            while not (is_ready := group.wait(1)) and current() == ask:
                if ask.room >= ask.count:
                    if not has_told and time.monotonic() > started + 10:
                        log.info("The cluster is busy, so this run is waiting for its turn.")
                        has_told = True
                elif time.monotonic() > started + launch.cluster_wait:
                    raise ShardfitError(
                        f"compute.cluster is too small: after {launch.cluster_wait:g} s "
                        f"(compute.cluster_wait), {ask.shortfall}. Add nodes, or lower "
                        "compute.workers or, for trees, compute.min_workers."
                    )
            if is_ready:
                yield ask, group
                return
        finally:
            remove_placement_group(group)


def _introduced(actors: list[Any], launch: Launch) -> list[Host]:
    patience = max(launch.cluster_wait, launch.deadline or SILENT_SECONDS)
    try:
        hosts: list[Host] = ray.get([x.introduce.remote() for x in actors], timeout=patience)
    except GetTimeoutError:
        raise LostWorkers(f"A worker did not start within {patience:g} s.") from None
    except RayError as error:
        if "No module named 'shardfit" in str(error):
            raise ShardfitError(
                "compute.cluster: a node has no shardfit, or an older one. "
                f"Install shardfit {software()['shardfit']} on every node."
            ) from None
        raise LostWorkers(f"A worker was lost as it started: {error}") from None
    for host in hosts:
        require_same_software(software(), host["software"], host["host"])
    return hosts


def _start(
    actors: list[Any],
    hosts: Sequence[Host],
    ask: Ask,
    request: Message,
    env: dict[str, str],
    wanted: Compute,
    launch: Launch,
) -> None:
    device: Any = "gpu" if ask.on_gpu else "cpu"
    compute = replace(wanted, workers=ask.count, threads=ask.cpus, device=device)
    env = env | child_settings(replace(compute, workers=1))
    log.info("Starting %d worker(s) on %d node(s).", ask.count, len({x["node"] for x in hosts}))
    for rank, (actor, host) in enumerate(zip(actors, hosts, strict=True)):
        place = {
            "coordinator": hosts[0]["free_address"],
            "host": host["host"],
            "rank": rank,
            "count": ask.count,
            "on_gpu": ask.on_gpu,
            # Longer than ours, as JAX would end the healthy workers and hide the frozen one.
            "patience": int(launch.deadline or SILENT_SECONDS) + 60,
        }
        arguments = request["arguments"] | {"compute": asdict(compute), "place": place}
        actor.start.remote(request | {"arguments": arguments}, env)


def _poller(actors: list[Any]) -> Callable[[], Iterator[tuple[int, Message]]]:
    asked = {actor.poll.remote(): rank for rank, actor in enumerate(actors)}

    def poll() -> Iterator[tuple[int, Message]]:
        ray.wait(list(asked), timeout=POLL_SECONDS)
        for answer in ray.wait(list(asked), num_returns=len(asked), timeout=0)[0]:
            rank = asked.pop(answer)
            try:
                messages = ray.get(answer)
            except RayError:
                messages = [{"exit": None, "errors": ""}]
            if not any("exit" in message for message in messages):
                asked[actors[rank].poll.remote()] = rank
            yield from ((rank, message) for message in messages)

    return poll
