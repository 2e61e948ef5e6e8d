"""All that workers say to each other, and a meter of how many bytes that takes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import io_callback

from shardfit.parallel import peers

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
    order_shows = peers.count() > 2 and jnp.issubdtype(local.dtype, jnp.floating)
    add = _sum_in_order if order_shows and not peers.on_gpu() else lax.psum
    return _timed(add, local) if _sends(local, shares=2) else local


def all_max(local: Array) -> Array:
    return _timed(lax.pmax, local) if _sends(local, shares=2) else local


def all_gather(local: Array) -> Array:
    """Every worker's array, along a new first axis."""
    return _timed(lax.all_gather, local) if _sends(local, shares=n_workers()) else local[None]


def reduce_scatter(local: Array, axis: int) -> Array:
    """Cuts an axis into one share for each worker, and gives each the sum of its own."""
    if not _sends(local, shares=1):
        return local
    return _timed(lax.psum_scatter, local, scatter_dimension=axis, tiled=True)


def pass_on(local: T) -> T:
    """Sends arrays to the next worker round the ring, and returns those of the one before."""
    ring = [(rank, (rank + 1) % n_workers()) for rank in range(n_workers())]
    return _timed(lax.ppermute, local, perm=ring) if len(ring) > 1 else local


def _sum_in_order(local: Array, axis: str) -> Array:
    """By rank, as within one process. Gloo's ring sends as much, but rounds another way."""
    shares = jnp.pad(local.ravel(), (0, -local.size % n_workers())).reshape(n_workers(), -1)
    first, *rest = lax.all_to_all(shares, axis, 0, 0)
    return lax.all_gather(sum(rest, first), axis).ravel()[: local.size].reshape(local.shape)


def _timed(collective: Callable[..., T], local: T, **options: Any) -> T:
    """Between CPU processes, counts the wait. On a GPU, asking the host would cost too much."""
    if peers.count() == 1 or peers.on_gpu():
        return collective(local, AXIS, **options)
    (first, *rest), structure = jax.tree.flatten(local)
    clock = jax.ShapeDtypeStruct((), jnp.int32)
    started = io_callback(lambda _: _microseconds(), clock, jnp.ravel(first)[:1])
    first = lax.cond(started < 0, jnp.zeros_like, lambda same: same, first)  # so it comes after
    result = collective(jax.tree.unflatten(structure, [first, *rest]), AXIS, **options)
    io_callback(_count_wait, None, started, [jnp.ravel(x)[:1] for x in jax.tree.leaves(result)])
    return result


def _microseconds() -> Any:
    """In 31 bits, since a callback runs outside the 64-bit mode."""
    return np.int32(time.monotonic_ns() // 1000 % 2**31)


def _count_wait(started: Array, _: object) -> None:
    peers.waited((int(_microseconds()) - int(started)) % 2**31 / 1e6)


def _sends(array: Array, shares: int) -> bool:
    """Meters `shares` shares of the array for each other worker, and says if there is any.

    XLA would copy the array even with nobody to send it to.
    """
    if meter := _meter.get():
        n_bytes = array.size * array.dtype.itemsize
        meter.sent += n_bytes * shares * (n_workers() - 1) // n_workers()
    return n_workers() > 1
