"""Trained trees as flat arrays: what is stored, scored and exported."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from shardfit.fields.binning import assign_bins
from shardfit.fields.meta import Column, FieldMeta
from shardfit.parallel.compute import usable_cores
from shardfit.parallel.workers import engine_settings, padded
from shardfit.store import check_format
from shardfit.trees.kernels import Kernels, choose_kernels
from shardfit.trees.records import FEATURE, LEFT, SET_SIZE, SET_START, Trees

FORMAT = 1
_SCORING_CELLS = 1 << 24


@dataclass(frozen=True, eq=False)
class Forest:
    """Each tree's nodes are in breadth-first order. `shardfit.trees.records` has the columns."""

    base: NDArray[np.float64]  # (outputs,) the margins before any tree
    spans: NDArray[np.int32]
    nodes: NDArray[np.int32]
    sets: NDArray[np.int32]
    values: NDArray[np.float64]  # with the learning rate applied
    statistics: NDArray[np.float64]  # (nodes, 3): gain, sum of Hessians, training rows

    @cached_property
    def digest(self) -> str:
        learned = self.base, self.spans, self.nodes, self.sets, self.values
        digest = hashlib.sha256(repr([array.shape for array in learned]).encode())
        for array in learned:
            digest.update(array.tobytes())
        return digest.hexdigest()

    def predict(self, fields: FieldMeta, columns: Sequence[Column]) -> NDArray[np.float64]:
        margins = self.margins(assign_bins(fields.features, columns))
        if fields.target.task == "binary":
            return expit(np.hstack([-margins, margins]))
        return softmax(margins, axis=1) if fields.target.task == "multiclass" else margins

    def margins(self, bins: NDArray[Any], kernels: str = "auto") -> NDArray[np.float64]:
        """(rows, outputs) margins of binned rows. Scoring stays on the CPU."""
        chosen = choose_kernels(kernels, "cpu", usable_cores())
        trees = self.spans, self.nodes, np.append(self.sets, np.int32(0)), self.values
        set_width = int(self.nodes[:, SET_SIZE].max())
        result = np.empty((len(bins), len(self.base)))
        chunk = max(_SCORING_CELLS >> max(bins.shape[1], len(self.base)).bit_length(), 64)
        with engine_settings(), jax.default_device(jax.devices("cpu")[0]):
            for start in range(0, len(bins), chunk):
                part = bins[start : start + chunk]
                # A power of two, so that batches of any length share a few compiled programs.
                capacity = max(1 << (len(part) - 1).bit_length(), 64)
                base = np.repeat(self.base[:, None], capacity, axis=1)
                margins = _add_trees(chosen, set_width, base, padded(part, capacity), trees)
                result[start : start + chunk] = np.asarray(margins).T[: len(part)]
        return result

    def importances(self, n_features: int) -> NDArray[np.float64]:
        """Each feature's share of the total gain."""
        gains = np.bincount(self.nodes[:, FEATURE], self.statistics[:, 0], n_features)
        return gains / (gains.sum() or 1.0)

    def first_trees(self, count: int) -> "Forest":
        n_nodes = self.spans[:count, 1].sum()
        return replace(
            self,
            spans=self.spans[:count],
            nodes=self.nodes[:n_nodes],
            sets=self.sets[: self.nodes[:n_nodes, SET_SIZE].sum()],
            values=self.values[:n_nodes],
            statistics=self.statistics[:n_nodes],
        )

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        arrays = {spec.name: getattr(self, spec.name) for spec in fields(self)}
        np.savez_compressed(buffer, format=FORMAT, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Forest":
        with np.load(io.BytesIO(stored), allow_pickle=False) as arrays:
            check_format(arrays, FORMAT, "The file of trees")
            return cls(**{spec.name: arrays[spec.name] for spec in fields(cls)})


@jax.jit(static_argnums=(0, 1))
def _add_trees(kernels: Kernels, set_width: int, margins: Any, bins: Any, trees: Any) -> jax.Array:
    return kernels.add_trees(margins, bins, Trees(*trees), set_width)


class ForestBuilder:
    """Gathers grown trees into a forest whose bytes do not depend on the order of growth."""

    def __init__(self, base: NDArray[np.float64]) -> None:
        self._base = base
        self._parts: list[tuple[NDArray[Any], ...]] = []

    def add(
        self,
        nodes: NDArray[np.int32],
        sets: NDArray[np.int32],
        values: NDArray[np.float64],
        statistics: NDArray[np.float64],
    ) -> None:
        """Takes whole rounds: each array has a leading axis of trees, and room to spare."""
        tree, index = _breadth_first(nodes[..., LEFT])
        sizes = np.bincount(tree)
        kept = nodes[tree, index]
        is_split = kept[:, LEFT] > 0
        # In breadth-first order, a tree's nth split has the children 2n + 1 and 2n + 2.
        splits_of_earlier_trees = (np.cumsum(sizes // 2) - sizes // 2)[tree]
        kept[:, LEFT] = is_split * (2 * (np.cumsum(is_split) - splits_of_earlier_trees) - 1)

        owner = np.repeat(np.arange(len(kept)), kept[:, SET_SIZE])
        rank = np.arange(len(owner)) - _starts(kept[:, SET_SIZE])[owner]
        members = sets[tree[owner], kept[owner, SET_START] + rank]
        members = members[np.lexsort((members, owner))]
        self._parts.append((sizes, kept, members, values[tree, index], statistics[tree, index]))

    def build(self) -> Forest:
        sizes, nodes, sets, values, statistics = map(np.concatenate, zip(*self._parts, strict=True))
        nodes[:, SET_START] = _starts(nodes[:, SET_SIZE])
        outputs = np.arange(len(sizes)) * values.shape[1] % len(self._base)
        spans = np.column_stack([_starts(sizes), sizes, outputs]).astype(np.int32)
        return Forest(self._base, spans, nodes, sets, values, statistics)


def _starts(sizes: NDArray[Any]) -> NDArray[np.int64]:
    return np.cumsum(sizes) - sizes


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
