"""Records calls of the C++ kernels on NumPy arrays, and replays them with no XLA.

Nothing is compiled, and the arrays stay in place from one replay to the next.
"""

import ctypes
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from shardfit.arrays import aligned_zeros
from shardfit.native import loaded
from shardfit.parallel.threads import call_native
from shardfit.trees.kernels.native import NativeKernels

# XLA's numbers for them, in `xla/ffi/api/c_api.h`.
_TYPES = {"bool": 1, "int32": 4, "int64": 5, "uint8": 6, "uint16": 7, "uint32": 8, "float64": 12}


@dataclass(frozen=True, eq=False)
class Recorder(NativeKernels):
    """A call's results are filled only by `replay`, so nothing but a kernel may read them before.

    All calls of one kernel share their results, unless they bring arrays of their own for those.
    """

    _results: dict[Any, NDArray[Any]] = field(default_factory=dict)
    _arrays: list[NDArray[Any]] = field(default_factory=list)  # which must outlive the calls
    _branches: list["Recorder"] = field(default_factory=list)  # likewise

    def call(
        self, name: str, results: Any, *arrays: Any, in_place: bool = False, **attributes: Any
    ) -> Any:
        given = [np.asarray(array) for array in jax.tree.leaves(arrays)]
        wanted, structure = jax.tree.flatten(results)
        made = given[:1] if in_place else []
        made += [self._result(name, at, x) for at, x in enumerate(wanted) if at >= in_place]

        kernel = ctypes.cast(getattr(loaded("native"), f"shardfit_{name}"), ctypes.c_void_p)
        call = call_native("add_call", self._handle, kernel.value)
        for is_result, own in enumerate([given, made]):
            for array in own:
                assert array.flags.c_contiguous
                shape = array.ndim, np.array(array.shape, np.int64)
                call_native("add_array", call, is_result, _type_of(array), array, *shape)
            self._arrays.extend(own)
        for title, entries in (attributes | {"threads": np.int64(self.threads)}).items():
            for key, value in (entries if isinstance(entries, dict) else {"": entries}).items():
                names = _text(title), _text(key) if key else 0
                call_native("add_attribute", call, *names, _type_of(value), int(value))
        return jax.tree.unflatten(structure, made)

    def stack(self, scalars: Any) -> Any:
        return np.stack(scalars)

    def append(self, arrays: Any, line: NDArray[np.int32], lists: Any, step: int = 1) -> None:
        """Copies each array into this line of its list, and adds `step` to the line."""
        self.call("append", (line, lists), arrays, step=np.int64(step))

    def branches(self, count: int) -> list["Recorder"]:
        """Recorders that share this one's threads, and whose calls run side by side here."""
        if count == 1:
            return [self]
        branches = [Recorder(self.threads // count) for _ in range(count)]
        self.call("run_branches", (), np.array([branch._handle for branch in branches]))
        self._branches.extend(branches)
        return branches

    def _result(self, name: str, place: int, wanted: Any) -> NDArray[Any]:
        if isinstance(wanted, np.ndarray):
            return wanted
        if (key := (name, place, wanted)) not in self._results:
            self._results[key] = aligned_zeros(wanted.shape, wanted.dtype)
        return self._results[key]

    @cached_property
    def _handle(self) -> int:
        handle = call_native("open_replay", self.threads)
        # Not at exit, when a daemon thread may still be training.
        weakref.finalize(self, call_native, "close_replay", handle).atexit = False
        return handle


def replay(recorders: Sequence[Recorder], n_times: int) -> None:
    """Each on a thread of its own, so that their kernels can wait for each other."""
    handles = np.array([own._handle for own in recorders])
    if address := call_native("replay", handles, len(handles), n_times):
        raise RuntimeError(ctypes.string_at(address).decode())  # as XLA would


def _type_of(value: Any) -> int:
    return _TYPES[np.asarray(value).dtype.name]


def _text(name: str) -> NDArray[np.uint8]:
    return np.frombuffer(name.encode() + b"\0", np.uint8)
