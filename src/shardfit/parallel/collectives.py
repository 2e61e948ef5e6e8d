"""All that workers say to each other, and a meter of how many bytes that takes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

T = TypeVar("T")
AXIS = "workers"


@dataclass
class Meter:
    """The bytes that one worker sends, when the collectives run on a ring."""

    sent: int | Array = 0


_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


@contextmanager
def metered() -> Iterator[Meter]:
    """Counts the collectives in the block. Those in a loop need `metered_loop`."""
    meter = Meter()
    token = _meter.set(meter)
    try:
        yield meter
    finally:
        _meter.reset(token)


def metered_loop(goes_on: Callable[[T], Array], step: Callable[[T], T], start: T) -> T:
    """A while loop that charges for its collectives each time round."""
    if n_workers() == 1:
        return lax.while_loop(goes_on, step, start)

    def counted(carry: tuple[T, Array]) -> tuple[T, Array]:
        with metered() as inner:
            return step(carry[0]), carry[1] + inner.sent

    end, sent = lax.while_loop(lambda carry: goes_on(carry[0]), counted, (start, jnp.int64(0)))
    if meter := _meter.get():
        meter.sent += sent
    return end


def metered_range(count: Array | int, step: Callable[[Array, T], T], start: T) -> T:
    """A `metered_loop` over 0 to `count` - 1."""

    def counted(carry: tuple[Array, T]) -> tuple[Array, T]:
        return carry[0] + 1, step(*carry)

    return metered_loop(lambda carry: carry[0] < count, counted, (jnp.int32(0), start))[1]


def n_workers() -> int:
    return lax.axis_size(AXIS)


def own_rank() -> Array:
    return lax.axis_index(AXIS)


def all_sum(local: Array) -> Array:
    return lax.psum(local, AXIS) if _sends(local, shares=2) else local


def all_max(local: Array) -> Array:
    return lax.pmax(local, AXIS) if _sends(local, shares=2) else local


def all_gather(local: Array) -> Array:
    """Every worker's array, along a new first axis."""
    return lax.all_gather(local, AXIS) if _sends(local, shares=n_workers()) else local[None]


def reduce_scatter(local: Array, axis: int) -> Array:
    """Cuts an axis into one share for each worker, and gives each the sum of its own."""
    if not _sends(local, shares=1):
        return local
    return lax.psum_scatter(local, AXIS, scatter_dimension=axis, tiled=True)


def pass_on(local: T) -> T:
    """Sends arrays to the next worker round the ring, and returns those of the one before."""
    ring = [(rank, (rank + 1) % n_workers()) for rank in range(n_workers())]
    return lax.ppermute(local, AXIS, ring) if len(ring) > 1 else local


def _sends(array: Array, shares: int) -> bool:
    """Meters `shares` shares of the array for each other worker, and says if there is any.

    XLA would copy the array even with nobody to send it to.
    """
    if meter := _meter.get():
        n_bytes = array.size * array.dtype.itemsize
        meter.sent += n_bytes * shares * (n_workers() - 1) // n_workers()
    return n_workers() > 1
