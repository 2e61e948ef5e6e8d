"""A forest as other tools know one: trees with one number in a leaf, and tests on raw values."""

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
    def leaf(cls, value: float) -> "Tree":
        zero, one = np.zeros(1, int), np.ones(1)
        limits, values = np.zeros(1, np.float32), np.array([value])
        return cls(zero, zero, limits, zero > 0, {}, values, 0 * one, one, one)


def single_tree(forest: Forest, fields: FieldMeta, number: int, output: int) -> Tree:
    """A tree with several values in a leaf gives one for each, less the splits idle in that one."""
    tree = forest.trees(number, number + 1)
    left = tree.nodes[:, LEFT]
    least, most = _ranges_below(left, tree.values[:, output])
    varies = least < most
    is_kept = np.append(True, varies[np.flatnonzero(left).repeat(2)])
    kept, is_split = np.flatnonzero(is_kept), varies[is_kept]
    nodes = tree.nodes[kept] * is_split[:, None]
    sets = {
        at: tree.sets[nodes[at, SET_START] :][: nodes[at, SET_SIZE]].tolist()
        for at in np.flatnonzero(nodes[:, SET_SIZE]).tolist()
    }
    missing_left = nodes[:, MISSING_LEFT] > 0
    missing_left[list(sets)] = [MISSING_BIN in bins for bins in sets.values()]
    return Tree(
        left=(np.cumsum(is_kept) - 1)[nodes[:, LEFT]],
        features=nodes[:, FEATURE],
        limits=limits_of(tree.nodes[kept], fields),
        missing_left=missing_left,
        sets=sets,
        values=np.where(is_split, 0, least[kept]),
        gains=tree.statistics[kept, 0] * is_split,
        covers=covers(tree)[kept],
        rows=tree.statistics[kept, 2],
    )


def tree_margins(forest: Forest) -> NDArray[np.int64]:
    """(trees, outputs): the margin that each single tree adds to, of bags x outputs."""
    return forest.spans[:, 2, None] + np.arange(forest.values.shape[1])


def count_nodes(forest: Forest) -> NDArray[np.int64]:
    """(trees, outputs): each single tree's."""
    counts = np.empty((len(forest.spans), forest.values.shape[1]), np.int64)
    for number, own in enumerate(counts):
        tree = forest.trees(number, number + 1)
        least, most = _ranges_below(tree.nodes[:, LEFT], tree.values)
        own[:] = 1 + 2 * (least < most).sum(axis=0)
    return counts


def limits_of(nodes: NDArray[np.int32], fields: FieldMeta) -> NDArray[np.float32]:
    """The largest value that goes left: the upper edge of the threshold's bin.

    An encoded input's value is its bin.
    """
    inputs, threshold = fields.inputs, nodes[:, THRESHOLD]
    is_encoded = nodes[:, FEATURE] >= len(inputs.n_bins)
    feature = nodes[:, FEATURE] * ~is_encoded
    at = inputs.edge_starts[feature] + threshold - 1
    has_edge = (threshold > 0) & (at < inputs.edge_starts[feature + 1])
    limits = np.full(len(nodes), np.inf, np.float32)
    limits[has_edge] = inputs.edges[at[has_edge]]
    limits[is_encoded] = threshold[is_encoded] + 0.5
    return limits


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
