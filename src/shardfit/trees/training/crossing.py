"""Finds the pairs and triples of inputs whose cells tell more than each input does alone."""

import math
from collections.abc import Collection
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.algorithms.problem import Problem
from shardfit.hashing import row_uniforms
from shardfit.parallel import peers
from shardfit.trees.encodings import keys_of
from shardfit.trees.training.target_statistics import N_FOLDS, TargetStatistics, shrunk_means
from shardfit.trees.training.totals import Floats

Cross = tuple[int, ...]

_SAMPLE_ROWS = 30_000
_FEW_BINS = 64  # a number with no more, such as a month, can be crossed as a category is
_COARSE_BINS = 16  # for the effect of any other
_MOST_CANDIDATES = 16
_FEWEST_CELLS = 40  # trees find a smaller cross by themselves
_LEAST_GAIN = 4  # in variances; chance alone seldom gives a cross so much
_RESCORED = 6


def choose_crosses(
    problem: Problem, statistics: TargetStatistics, count: int, barred: Collection[int]
) -> list[Cross]:
    """Adds the best, takes its effect out of the residuals, and so on, while any gains."""
    inputs = problem.fields.inputs
    is_discrete = inputs.is_categorical | (inputs.n_bins <= _FEW_BINS)
    candidates = np.flatnonzero(is_discrete & (inputs.n_bins > 2)).tolist()
    candidates = [at for at in candidates if at not in barred]
    if len(candidates) < 2:
        return []
    sample = _Sample(problem, statistics)
    alone = sample.take_out_main_effects(is_discrete)
    candidates = sorted(sorted(candidates, key=lambda x: -alone[x])[:_MOST_CANDIDATES])

    pairs = (x for x in combinations(candidates, 2) if sample.n_cells(x) >= _FEWEST_CELLS)
    gains: dict[Cross, float] = {pair: sample.gain(pair) for pair in pairs}
    chosen: list[Cross] = []
    while gains and len(chosen) < count:
        best = max(gains, key=gains.__getitem__)
        if gains.pop(best) < _LEAST_GAIN:
            break
        chosen.append(best)
        sample.take_out(best)
        leaders = sorted(gains, key=lambda x: -gains[x])[:_RESCORED]
        triples = [tuple(sorted({*best, x})) for x in candidates] if len(best) == 2 else []
        gains |= {x: sample.gain(x) for x in (*leaders, *triples) if x not in chosen}
    return chosen


class _Sample:
    """The same rows in every process, and what is still unexplained of their target."""

    def __init__(self, problem: Problem, statistics: TargetStatistics) -> None:
        rows, self._sizes = problem.sets["train"], problem.fields.inputs.n_bins
        share = _SAMPLE_ROWS / peers.total(len(rows))
        picked = np.flatnonzero(row_uniforms(problem.seed, "crosses", rows.numbers) < share)
        # With several classes, the commonest one has the smallest standardised value.
        tops = np.max(peers.gather([x.max(initial=0) for x in statistics.targets]), axis=0)
        target = statistics.targets[np.where(tops > 0, tops, np.inf).argmin()]
        own = [x[picked] for x in (rows.bins, statistics.folds, statistics.weights, target)]
        whole = map(np.concatenate, zip(*peers.gather(own), strict=True))
        bins, self._folds, self._weights, self._residuals = whole
        self._bins = np.asfortranarray(bins)

    def n_cells(self, cross: Cross) -> int:
        return math.prod(int(self._sizes[at]) - 1 for at in cross)

    def gain(self, cross: Cross) -> float:
        return self._gain(self._keys(cross))

    def take_out(self, cross: Cross) -> None:
        self._residuals -= self._effect(self._keys(cross))

    def take_out_main_effects(self, is_discrete: NDArray[np.bool_]) -> list[float]:
        """By backfitting. Returns what each input gained alone."""

        def keys(at: int) -> NDArray[np.int64]:
            bins = self._bins[:, at].astype(np.int64)
            return bins if is_discrete[at] else bins * _COARSE_BINS // self._sizes[at]

        alone = [self._gain(keys(at)) for at in range(len(self._sizes))]
        strongest = sorted(range(len(alone)), key=lambda at: -alone[at])[: 4 * _MOST_CANDIDATES]
        effects: dict[int, Any] = dict.fromkeys(strongest, 0.0)
        for at in strongest * 2:
            self._residuals += effects[at]
            effects[at] = self._effect(keys(at))
            self._residuals -= effects[at]
        return alone

    def _keys(self, cross: Cross) -> NDArray[np.int64]:
        keys = keys_of(self._bins, cross, self._sizes[list(cross)])
        return keys if keys.max() < len(keys) else np.unique(keys, return_inverse=True)[1]

    def _effect(self, keys: NDArray[np.int64]) -> Floats:
        return self._means(keys)[0][keys]

    def _means(self, keys: NDArray[np.int64]) -> tuple[Floats, Floats]:
        cells, size = keys * N_FOLDS + self._folds, (int(keys.max()) + 1) * N_FOLDS
        sums, weights = (
            np.bincount(cells, values, size).astype(np.float64).reshape(-1, N_FOLDS)
            for values in (self._weights * self._residuals, self._weights)
        )
        return shrunk_means(sums, weights, self._variance())

    def _gain(self, keys: NDArray[np.int64]) -> float:
        """How far the squared residuals fall, if each row takes its key's mean in other folds."""
        effect = self._means(keys)[1][keys, self._folds]
        saved = (self._weights * effect * (2 * self._residuals - effect)).sum()
        return float(saved / (self._variance() or 1.0))

    def _variance(self) -> float:
        return float((self._weights * np.square(self._residuals)).mean())
