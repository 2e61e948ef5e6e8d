"""The fits that the GPU benchmarks compile and time."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import tables


class Shape(NamedTuple):
    table: Callable[[int], tables.Table]  # from a number of rows
    depth: int | None
    leaves: int | None = None
    share_of_rows: float = 1.0  # of the dense table's, when it is timed


SHAPES = {
    "numbers": Shape(tables.dense, 8),
    "categories": Shape(tables.categories, 8),
    "leaves": Shape(tables.dense, None, leaves=255),
    "sparse": Shape(partial(tables.sparse, n_features=3000, per_row=30), 6, share_of_rows=0.1),
    "classes": Shape(tables.classes, 6, share_of_rows=0.1),
    "wide": Shape(partial(tables.dense, n_features=1000), 6, share_of_rows=0.02),
}
