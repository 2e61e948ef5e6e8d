"""A tree by trying every threshold of every feature, in float64, straight from the formulas."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Leaf:
    rows: np.ndarray
    depth: int = 0
    bounds: tuple = (-np.inf, np.inf)
    gain: float = 0.0
    feature: int = -1
    children: list = field(default_factory=list)


@dataclass
class BruteForce:
    """Takes (rows, outputs) gradients and (rows, outputs, outputs) Hessians, already weighted."""

    X: np.ndarray
    gradients: np.ndarray
    hessians: np.ndarray
    max_depth: int = 4
    max_leaves: float = np.inf
    growth: str = "leaf"
    l1: float = 0.0
    l2: float = 1.0
    max_leaf_weight: float = np.inf
    min_gain: float = 0.0
    min_child_weight: float = 0.0
    min_rows: int = 20
    increasing: tuple = ()
    decreasing: tuple = ()

    def __post_init__(self):
        widest = -self.max_leaf_weight, self.max_leaf_weight
        self.leaves, self.splits = [self.searched(Leaf(np.arange(len(self.X)), 0, widest))], []
        while len(self.leaves) < self.max_leaves:
            ready = [leaf for leaf in self.leaves if leaf.children]
            if not ready:
                break
            best = max(ready, key=lambda leaf: (-leaf.depth * (self.growth == "level"), leaf.gain))
            self.splits.append(best)
            self.leaves = [leaf for leaf in self.leaves if leaf is not best]
            self.leaves += map(self.searched, best.children)

    def values(self):
        """Each row's leaf value."""
        result = np.empty_like(self.gradients)
        for leaf in self.leaves:
            result[leaf.rows] = self.step_and_score(leaf.rows, leaf.bounds)[0]
        return result

    def weight(self, rows):
        return np.trace(self.hessians[rows].sum(axis=0))

    def step_and_score(self, rows, bounds):
        G, H = self.gradients[rows].sum(axis=0), self.hessians[rows].sum(axis=0)
        H = H + self.l2 * np.eye(len(G))
        step = np.clip(-np.linalg.solve(H, np.sign(G) * (np.abs(G) - self.l1).clip(0)), *bounds)
        return step, -(2 * G @ step + step @ H @ step + 2 * self.l1 * np.abs(step).sum())

    def searched(self, leaf):
        if leaf.depth == self.max_depth:
            return leaf
        leaf.gain, parent = self.min_gain + 1e-9, self.step_and_score(leaf.rows, leaf.bounds)[1]
        for feature, column in enumerate(self.X[leaf.rows].T):
            order = (feature in self.increasing) - (feature in self.decreasing)
            for threshold in np.unique(column)[:-1]:
                sides = leaf.rows[column <= threshold], leaf.rows[column > threshold]
                if min(map(len, sides)) < self.min_rows:
                    continue
                if min(map(self.weight, sides)) < self.min_child_weight:
                    continue
                steps, scores = zip(
                    *(self.step_and_score(s, leaf.bounds) for s in sides), strict=True
                )
                if sum(scores) - parent <= leaf.gain or order * (steps[1] - steps[0])[0] < 0:
                    continue
                middle, (lowest, highest) = np.mean(steps), leaf.bounds
                bounds = (
                    [(lowest, middle), (middle, highest)][::order] if order else [leaf.bounds] * 2
                )
                leaf.gain, leaf.feature = sum(scores) - parent, feature
                leaf.children = [
                    Leaf(s, leaf.depth + 1, b) for s, b in zip(sides, bounds, strict=True)
                ]
        return leaf
