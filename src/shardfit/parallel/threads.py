"""Shares the host's loops among threads. NumPy, Arrow and native code all let go of the GIL."""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

import numpy as np

from shardfit.native import library
from shardfit.parallel.compute import usable_cores

T = TypeVar("T")
R = TypeVar("R")


def thread_pool(threads: int | None) -> ThreadPoolExecutor:
    """Its threads have the caller's context variables, which say whose storage is in use."""
    inherited = copy_context().items()
    return ThreadPoolExecutor(threads, initializer=lambda: [x.set(to) for x, to in inherited])


def in_threads(task: Callable[[T], R], items: Sequence[T], threads: int | None = None) -> list[R]:
    """Each item's result, in order. By default there is a thread for each core."""
    if len(items) < 2 or (threads := threads or usable_cores()) == 1:
        return [task(item) for item in items]
    with thread_pool(threads) as pool:
        return list(pool.map(task, items))


def runs_of(count: int, size: int) -> list[slice]:
    """Cuts `count` items into runs of `size`, and a last one that may be shorter."""
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def call_native(name: str, *arguments: Any) -> int:
    """Calls a function that takes 64-bit integers and pointers. An array stands for its start."""
    words = [
        ctypes.c_void_p(value.ctypes.data)
        if isinstance(value, np.ndarray)
        else ctypes.c_int64(value)
        for value in arguments
    ]
    function = getattr(library(), f"shardfit_{name}")
    function.restype = ctypes.c_int64
    return function(*words)
