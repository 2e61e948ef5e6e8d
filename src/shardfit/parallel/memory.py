"""Refuses a fit that plainly cannot fit in memory, and says how many workers it needs."""

import math
import os
import socket
from contextlib import suppress
from pathlib import Path

from shardfit.errors import InputError
from shardfit.parallel import peers
from shardfit.parallel.compute import Compute
from shardfit.parallel.devices import gpus

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_HEADROOM = 2  # in the advice, since fits were seen to take about twice their estimates


def require_memory(compute: Compute, shared: int, each: int = 0, advice: str = "") -> None:
    """The workers share out `shared` bytes, and `each` needs some more, however many they are.

    Both should be the least that the fit can do with. On a cluster, every process calls this.
    """
    cards = gpus(compute.device)[: compute.workers]
    hosts = peers.gather(socket.gethostname())
    if cards and (stats := cards[0].memory_stats()):
        n_workers, room = len(cards) * len(hosts), stats["bytes_limit"]
        where, more = "a GPU", "GPUs"
    else:
        n_workers, room = len(hosts), machine_memory() // hosts.count(hosts[peers.rank()])
        where, more = "a worker", "workers on compute.cluster, with that much each"
    room = min(peers.gather(room))
    if (need := shared / n_workers + each) <= room:
        return
    remedy = "More workers cannot help: it needs larger ones."
    if (spare := room / _HEADROOM - each) > 0:
        remedy = f"It needs about {math.ceil(shared / spare)} {more}."
    raise InputError(
        f"Training needs at least {as_size(need)} of memory on each of {n_workers} worker(s), "
        f"but {where} has {as_size(room)}. {remedy} {advice}".strip()
    )


def machine_memory() -> int:
    """Or the container's, if that is less. Swap does not count."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is none, or it says "max"
            limits.append(int(Path(path).read_text()))
    return min(limits)


def as_size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.3g} MB"
