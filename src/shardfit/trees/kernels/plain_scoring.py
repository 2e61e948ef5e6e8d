"""Scores binned rows with the plain JAX kernel, for an install without the native ones."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from shardfit.fields.sparse import Bins, SparseBins
from shardfit.parallel.workers import engine_settings
from shardfit.trees.kernels import matrices
from shardfit.trees.kernels.plain import PlainKernels
from shardfit.trees.records import SET_SIZE, Trees

_SCORING_CELLS = 1 << 24


def plain_margins(base: NDArray[np.float64], trees: Any, bins: Bins) -> NDArray[np.float64]:
    result = np.empty((len(bins), len(base)))
    row_cells = matrices.n_stored(bins) // max(len(bins), 1)
    chunk = max(_SCORING_CELLS >> max(row_cells, len(base)).bit_length(), 64)
    spans, nodes, sets, values = trees
    set_width = int(nodes[:, SET_SIZE].max())
    with engine_settings(), jax.default_device(jax.devices("cpu")[0]):
        placed = Trees(*jax.device_put((spans, nodes, np.append(sets, np.int32(0)), values)))
        for start in range(0, len(bins), chunk):
            part = bins[start : start + chunk]
            # Powers of two, so that batches of any size share a few compiled programs.
            capacity = _power_of_two(len(part))
            n_cells = _power_of_two(part.stored.nnz) if isinstance(part, SparseBins) else 0
            matrix = matrices.by_row(part, capacity, part.shape[1], n_cells)
            before = np.repeat(base[:, None], capacity, axis=1)
            margins = _add_trees(set_width, before, matrix, placed)
            result[start : start + chunk] = np.asarray(margins).T[: len(part)]
    return result


def _power_of_two(size: int) -> int:
    return max(1 << (size - 1).bit_length(), 64)


@jax.jit(static_argnums=0)
def _add_trees(set_width: int, margins: Any, bins: Any, trees: Any) -> jax.Array:
    return PlainKernels().add_trees(margins, bins, trees, set_width)
