"""What workers' host code tells each other, be they all in this process or one in each of many.

`own` has a value for each worker in this process. The rules of `peers` hold.
"""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

import numpy as np

from shardfit.parallel import peers
from shardfit.parallel.packing import pack, unpack

T = TypeVar("T")


def of_every_worker(own: Sequence[T]) -> list[T]:
    return [value for theirs in peers.gather(list(own)) for value in theirs]


def summed(own: Sequence[Any]) -> Any:
    """In order of rank, so floats round alike wherever the workers are."""
    first, *rest = of_every_worker(own)
    return sum(rest, first)


def delivered(parcels: Sequence[Sequence[T]]) -> list[Sequence[T]]:
    """Each sender here has a parcel for every worker. Returns what each worker here receives."""
    if peers.count() == 1:
        return list(zip(*parcels, strict=True))
    (for_each,) = parcels
    return [peers.exchange(for_each)]


def from_first(value: T | None) -> T:
    """The first process's. The others may pass None."""
    if peers.count() == 1:
        return cast(T, value)
    # Each passes on a piece, since a gather of the whole would send it once for every pair.
    packed = np.frombuffer(pack(value) if peers.rank() == 0 else b"", np.uint8)
    own = peers.exchange(np.array_split(packed, peers.count()))[0]
    return unpack(np.concatenate(peers.gather(own)).tobytes())
