"""A forest as other tools know one: trees with one number in a leaf, and tests on raw values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.fields.meta import MISSING_BIN, FieldMeta
from shardfit.trees.explain.contributions import covers
from shardfit.trees.forest import Forest
from shardfit.trees.records import FEATURE, LEFT, MISSING_LEFT, SET_SIZE, SET_START, THRESHOLD


@dataclass(frozen=True)
class Tree:
    """Each array has an entry for each node. A node comes before its children."""

    margin: int  # the one that it adds to, of bags x outputs
    left: NDArray[Any]  # 0 in a leaf; the right child follows the left one
    features: NDArray[Any]
    limits: NDArray[np.float32]  # the largest number that goes left
    missing_left: NDArray[np.bool_]
    sets: dict[int, list[int]]  # for each split on categories, the bins that go left
    values: NDArray[np.float64]
    gains: NDArray[np.float64]
    covers: NDArray[np.float64]
    rows: NDArray[np.float64]

    @classmethod
    def leaf(cls, margin: int, value: float) -> "Tree":
        zero, one = np.zeros(1, int), np.ones(1)
        limits, values = np.zeros(1, np.float32), np.array([value])
        return cls(margin, zero, zero, limits, zero > 0, {}, values, 0 * one, one, one)


def single_trees(forest: Forest, fields: FieldMeta) -> Iterator[Tree]:
    """A tree with several values in a leaf gives one for each, less the splits idle in that one."""
    all_limits, all_covers = limits_of(forest.nodes, fields), covers(forest)
    for root, size, first_margin in forest.spans.tolist():
        left = forest.nodes[root : root + size, LEFT]
        parents = np.flatnonzero(left).repeat(2)
        least, most = _ranges_below(left, forest.values[root : root + size])
        for output, varies in enumerate((least < most).T):
            is_kept = np.append(True, varies[parents])
            kept, is_split = root + np.flatnonzero(is_kept), varies[is_kept]
            nodes = forest.nodes[kept] * is_split[:, None]
            sets = {
                at: forest.sets[nodes[at, SET_START] :][: nodes[at, SET_SIZE]].tolist()
                for at in np.flatnonzero(nodes[:, SET_SIZE]).tolist()
            }
            missing_left = nodes[:, MISSING_LEFT] > 0
            missing_left[list(sets)] = [MISSING_BIN in bins for bins in sets.values()]
            yield Tree(
                margin=first_margin + output,
                left=(np.cumsum(is_kept) - 1)[nodes[:, LEFT]],
                features=nodes[:, FEATURE],
                limits=all_limits[kept],
                missing_left=missing_left,
                sets=sets,
                values=np.where(is_split, 0, least[is_kept, output]),
                gains=forest.statistics[kept, 0] * is_split,
                covers=all_covers[kept],
                rows=forest.statistics[kept, 2],
            )


def limits_of(nodes: NDArray[np.int32], fields: FieldMeta) -> NDArray[np.float32]:
    """The largest value that goes left: the upper edge of the threshold's bin."""
    inputs, feature, threshold = fields.inputs, nodes[:, FEATURE], nodes[:, THRESHOLD]
    at = inputs.edge_starts[feature] + threshold - 1
    has_edge = (threshold > 0) & (at < inputs.edge_starts[feature + 1])
    return np.append(inputs.edges, np.float32(np.inf))[np.where(has_edge, at, -1)]


def _ranges_below(left: NDArray[np.int32], values: NDArray[np.float64]) -> tuple[Any, Any]:
    """The least and the greatest values in the leaves below each node."""
    levels, nodes = [], np.zeros(1, int)
    while len(splits := nodes[left[nodes] > 0]):
        levels.append(splits)
        nodes = np.append(left[splits], left[splits] + 1)
    least, most = values.copy(), values.copy()
    for splits in reversed(levels):
        least[splits] = np.minimum(least[left[splits]], least[left[splits] + 1])
        most[splits] = np.maximum(most[left[splits]], most[left[splits] + 1])
    return least, most
