"""Decides how many workers to ask a cluster for, and with what. It needs no cluster."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardfit.parallel.compute import Compute

_MOST_WORKERS = 256


class Node(NamedTuple):
    id: str
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Ask:
    count: int
    cpus: int  # for each worker
    on_gpu: bool
    avoided: tuple[str, ...]  # nodes
    room: int  # for how many such workers the cluster has, when it is idle

    @property
    def shortfall(self) -> str:
        each = "a GPU and " * self.on_gpu + f"{self.cpus} CPU(s)"
        return f"it has room for {self.room} of the {self.count} worker(s), each with {each}"


def ask_for(
    nodes: Sequence[Node], compute: Compute, least: int | None, suspects: Collection[str] = ()
) -> Ask:
    """By default a worker for each GPU or else each node, and they share out the CPUs.

    A node on which a worker failed is left out, if the rest have room for `least`.
    """
    on_gpu = compute.device == "gpu" or (compute.device == "auto" and any(x.gpus for x in nodes))
    least = min(least or compute.workers or 1, compute.workers or _MOST_WORKERS)

    def room(among: Sequence[Node], cpus: int) -> list[int]:
        return [min(x.cpus // cpus, x.gpus if on_gpu else x.cpus) for x in among]

    fewest_cpus = compute.threads or 1
    trusted = [node for node in nodes if node.id not in suspects]
    usable = trusted if sum(room(trusted, fewest_cpus)) >= least else nodes
    seats = room(usable, fewest_cpus)
    wanted = compute.workers or (sum(seats) if on_gpu else sum(map(bool, seats)))
    count = max(min(wanted, sum(seats), _MOST_WORKERS), least)
    cpus = fewest_cpus
    while not compute.threads and sum(room(usable, cpus + 1)) >= count:
        cpus += 1
    avoided = tuple(node.id for node in nodes if node not in usable)
    return Ask(count, cpus, on_gpu, avoided, sum(seats))
