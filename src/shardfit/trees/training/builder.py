"""Gathers grown trees into a forest whose bytes do not depend on the order of growth."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.trees.forest import Forest, starts_of
from shardfit.trees.records import LEFT, SET_SIZE, SET_START


class ForestBuilder:
    def __init__(self, earlier: Forest) -> None:
        self._earlier = earlier
        parts = earlier.spans[:, 1], earlier.nodes, earlier.sets, earlier.values, earlier.statistics
        self._parts: list[list[NDArray[Any]]] = [[part] for part in parts]

    def add(self, grown: Any) -> None:
        """Takes whole rounds, as a `GrownTree` with a leading axis of trees."""
        tree, index = _breadth_first(grown.nodes[..., LEFT])
        sizes = np.bincount(tree)
        kept = grown.nodes[tree, index]
        is_split = kept[:, LEFT] > 0
        # In breadth-first order, a tree's nth split has the children 2n + 1 and 2n + 2.
        splits_of_earlier_trees = starts_of(sizes // 2)[tree]
        kept[:, LEFT] = is_split * (2 * (np.cumsum(is_split) - splits_of_earlier_trees) - 1)

        owner = np.repeat(np.arange(len(kept)), kept[:, SET_SIZE])
        rank = np.arange(len(owner)) - starts_of(kept[:, SET_SIZE])[owner]
        members = grown.sets[tree[owner], kept[owner, SET_START] + rank]
        members = members[np.lexsort((members, owner))]
        new = sizes, kept, members, grown.values[tree, index], grown.statistics[tree, index]
        for pieces, piece in zip(self._parts, new, strict=True):
            pieces.append(piece)

    def build(self) -> Forest:
        """Of the trees so far. It lets go of each array's pieces as it joins them."""
        for pieces in self._parts:
            pieces[:] = [np.concatenate(pieces)]
        (sizes,), (nodes,), (sets,), (values,), (statistics,) = self._parts
        nodes[:, SET_START] = starts_of(nodes[:, SET_SIZE])
        outputs = np.arange(len(sizes)) * values.shape[1] % len(self._earlier.base)
        spans = np.column_stack([starts_of(sizes), sizes, outputs]).astype(np.int32)
        return replace(
            self._earlier, spans=spans, nodes=nodes, sets=sets, values=values, statistics=statistics
        )


def _breadth_first(left: NDArray[np.int32]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The tree and index of every node in use: tree by tree, then level by level."""
    tree, index = np.arange(len(left)), np.zeros(len(left), np.int64)
    levels = []
    while len(tree):
        levels.append((tree, index))
        children = left[tree, index]
        tree = np.repeat(tree[children > 0], 2)
        index = (children[children > 0, None] + np.arange(2)).ravel()
    tree, index = map(np.concatenate, zip(*levels, strict=True))
    order = np.argsort(tree, kind="stable")
    return tree[order], index[order]
