"""Calls the C++ kernels through JAX's FFI."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from shardfit.native import library
from shardfit.trees.records import SET, Layout, Rules, Trees


@cache
def _registered(name: str) -> str:
    symbol = f"shardfit_{name}"
    handler = jax.ffi.pycapsule(getattr(library(), symbol))
    jax.ffi.register_ffi_target(symbol, handler, platform="cpu")
    return symbol


def _like(array: Array) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(array.shape, array.dtype)


@dataclass(frozen=True)
class NativeKernels:
    threads: int

    def __str__(self) -> str:
        return f"native kernels on {self.threads} thread{'s' * (self.threads > 1)}"

    def histogram(
        self, bins: Array, layout: Layout, gradients: Array, rows: Array, segments: Array, size: int
    ) -> Array:
        result = ShapeDtypeStruct((len(segments), size, 3), jnp.int64)
        return self._call("histogram", result, bins, layout.offsets, gradients, rows, segments)

    def subtract(self, pool: Array, built: Array, slots: Array, parent_slots: Array) -> Array:
        return self._call("subtract", _like(pool), pool, built, slots, parent_slots, in_place=True)

    def search(
        self, pool: Array, slots: Array, layout: Layout, rules: Rules, set_width: int
    ) -> Array:
        result = ShapeDtypeStruct((len(slots), SET + set_width), jnp.int64)
        return self._call("search", result, pool, slots, *layout, jnp.stack(rules))

    def partition(
        self, rows: Array, columns: Array, layout: Layout, segments: Array, splits: Array
    ) -> tuple[Array, Array]:
        results = _like(rows), ShapeDtypeStruct((len(segments),), jnp.int32), _like(rows)
        rows, left_counts, _scratch = self._call(
            "partition", results, rows, columns, layout.offsets, segments, splits, in_place=True
        )
        return rows, left_counts

    def add_trees(self, margins: Array, bins: Array, trees: Trees, set_width: int) -> Array:
        return self._call("add_trees", _like(margins), margins, bins, *trees, in_place=True)

    def _call(self, name: str, results: Any, *arrays: Array, in_place: bool = False) -> Any:
        """With `in_place`, the first result is the first array's own buffer."""
        call = jax.ffi.ffi_call(
            _registered(name),
            results,
            vmap_method="sequential",
            input_output_aliases={0: 0} if in_place else {},
        )
        return call(*arrays, threads=np.int64(self.threads))
