"""Holds the CUDA kernels equal to the plain ones, to the bit, before they are trusted with a fit.

Compiling the plain kernels would add seconds to every run. So their results on a fixed case are
kept here as digests, and a test holds those to what the plain kernels give.
"""

import hashlib
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.sparse import csr_array

from shardfit.fields.sparse import SparseBins
from shardfit.hashing import row_hashes
from shardfit.parallel.workers import engine_settings
from shardfit.trees.kernels import matrices
from shardfit.trees.kernels.criteria import Criterion
from shardfit.trees.kernels.cuda import CudaKernels
from shardfit.trees.kernels.plain import PlainKernels
from shardfit.trees.records import CATEGORY, Layout, Rules, Trees

PLAIN_DIGESTS = {
    "add_trees": "04c79ca295e00670",
    "histogram": "3c55e720fd698eda",
    "partition": "e14f3abada3746f7",
    "search": "4e5adea8ae0df7d6",
    "search_rows": "3e8a2621ff14326c",
    "sides_of_nodes": "b5a5ebc54c7cd90b",
    "sides_of_splits": "0d759befa9da76cd",
    "sparse_histogram": "3c55e720fd698eda",
    "subtract": "6d2bddf8589b6fe7",
}

_N_ROWS = 20_000  # several blocks' worth, and enough in one bin to overflow a tally
_SET_WIDTH = 12


class _Case(NamedTuple):
    bins: Any
    columns: Any
    sparse_rows: Any  # the same table
    sparse_columns: Any
    layout: Layout
    categories: Layout  # the same bins, as categories
    gradients: Any
    rows: Any
    segments: Any
    tests: Any
    queries: Any
    rules: Any
    trees: Trees
    reached: Any
    margins: Any


@cache
def fault_of(kernels: PlainKernels, device: Any) -> str | None:
    """What is wrong with them on one of this process's devices, as the end of a sentence."""
    try:
        found = digests(kernels, device)
    except Exception as error:  # a driver that is too old, a card with no code built for it, ...
        return f"the CUDA kernels failed to run: {error}"
    wrong = [name for name in found if found[name] != PLAIN_DIGESTS[name]]
    return f"the CUDA kernels failed their self-check ({', '.join(wrong)})." if wrong else None


def digests(kernels: PlainKernels, device: Any) -> dict[str, str]:
    """Of each kernel's results: on 8-bit bins in whole words, and on 16-bit bins in two groups."""
    cases = [_case([3, 256, 40, 9], np.uint8), _case([2500, 2, *range(5, 38)], np.uint16)]
    with engine_settings():
        run = jax.jit(lambda cases: [_results(kernels, case) for case in cases])
        results = run(jax.device_put(cases, device))

    def digest(name: str) -> str:
        arrays = jax.tree.leaves([own[name] for own in results])
        return hashlib.sha256(b"".join(np.asarray(a).tobytes() for a in arrays)).hexdigest()[:16]

    return {name: digest(name) for name in results[0]}


def _results(kernels: PlainKernels, case: _Case) -> dict[str, Any]:
    rows, segments, tests, trees = case.rows, case.segments, case.tests, case.trees
    offsets, queries, rules = case.layout.offsets, case.queries, Rules(*case.rules)
    pool, sparse_pool = (
        kernels.histogram(bins, offsets, case.gradients, rows, segments, 3200)
        for bins in (case.bins, case.sparse_rows)
    )
    on_numbers = from_rows = kernels.search(pool, queries, case.layout, rules, Criterion())
    if isinstance(kernels, CudaKernels):
        sources = case.sparse_rows, case.sparse_columns, case.gradients, rows
        from_rows = kernels.search_rows(*sources, queries, case.layout, rules, Criterion())
    with_sets = Criterion(set_width=_SET_WIDTH)
    slots, parent_slots = np.array([[1, -1, 3, -1], [0, 2, -1, -1]], np.int32)
    either = case.bins, case.sparse_rows
    return {
        "add_trees": [kernels.add_trees(case.margins, bins, trees, 2) for bins in either],
        "histogram": pool,
        "partition": kernels.partition(rows, case.columns, offsets, segments, tests),
        "search": [on_numbers, kernels.search(pool, queries, case.categories, rules, with_sets)],
        "search_rows": from_rows,
        "sides_of_nodes": [
            kernels.sides_of_nodes(case.reached, bins, trees.nodes, trees.sets, 2)
            for bins in either
        ],
        "sides_of_splits": [
            kernels.sides_of_splits(rows, bins, segments, tests)
            for bins in (case.columns, case.sparse_rows)
        ],
        "sparse_histogram": sparse_pool,
        "subtract": kernels.subtract(sparse_pool, pool, slots, parent_slots),
    }


def _case(n_bins: list[int], dtype: type) -> _Case:
    def below(limits: Any, purpose: str) -> Any:
        """Hashes, as NumPy's generators may change between releases."""
        numbers = np.arange(_N_ROWS * len(limits)).reshape(_N_ROWS, -1)
        return (row_hashes(0, purpose, numbers) % np.array(limits, np.uint64)).astype(np.int64)

    def int32(values: Any) -> Any:
        return np.array(values, np.int32)

    # Few rows of the second feature are outside its zero bin, so that it is a short column.
    bins, zero_bins = below(n_bins, "bins").astype(dtype), int32(n_bins) // 2
    bins[_N_ROWS // 20 :, 1] = zero_bins[1]
    where = np.nonzero(bins != zero_bins)
    stored = SparseBins(csr_array((bins[where], where), bins.shape), zero_bins)
    sparse = matrices.by_row(stored, _N_ROWS, len(n_bins), bins.size)
    features = int32(range(len(n_bins)))
    layout = Layout(int32(np.cumsum([0, *n_bins])), features, features % 3 - 1)

    segments = [[9000, 11_000], [0, 0], [7, 8900], [8950, 33]]
    bounds = np.array([[-np.inf, np.inf]] * 2 + [[-0.01, 0.02]] * 2).view(np.int64)
    # Feature, threshold, missing_left and set size. A split's merit or a node's links follow.
    tests = [[0, 1, 1, 0], [0, 0, 0, 0], [3, 0, 0, 2], [2, 3, 0, 0]]
    nodes = np.pad(np.hstack([tests, [[0, 1], [0, 0], [0, 3], [0, 5]]]), [(0, 3), (0, 0)])
    leaf_values: Any = np.arange(7)[:, None] / 3
    return _Case(
        bins=bins,
        columns=bins.T,
        sparse_rows=sparse,
        sparse_columns=matrices.by_column(sparse, layout.offsets),
        layout=layout,
        categories=layout._replace(kinds=int32([CATEGORY] * len(n_bins))),
        gradients=int32(below([2**31, 2**30], "gradients") - [2**30, -1]),
        rows=int32(np.arange(_N_ROWS) * 7919 % _N_ROWS),
        segments=int32(segments),
        tests=np.hstack([tests, [[0, 0, 0, 4, 1]] * 4]),
        queries=np.column_stack([[0, -1, 2, 3], segments, [5] * 4, [2**32 - 1] * 4, bounds]),
        rules=np.array([1e8, 1e9, 0, 0, 1e6, 5, 1e8, 2, 9, 0, 0]),
        trees=Trees(int32([[0, 7, 0]]), int32(nodes), int32([4, 1]), leaf_values),
        reached=int32(below([7], "reached")[:, 0]),
        margins=below([1000], "margins").T / 7,
    )
