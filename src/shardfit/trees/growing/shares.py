"""Shares features out among workers, as runs of neighbours, and lays out their histograms."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.parallel.workers import padded_size
from shardfit.trees.records import NUMBER, Layout


@dataclass(frozen=True, eq=False)
class FeatureShares:
    """Shapes must be equal on all workers, so a share is padded with features of one empty bin."""

    n_bins: NDArray[np.int64]
    kinds: NDArray[np.int32]
    cuts: NDArray[np.int64]  # (workers + 1,)

    @classmethod
    def balanced(
        cls, n_bins: NDArray[np.int64], kinds: NDArray[np.int32], loads: NDArray[Any], count: int
    ) -> "FeatureShares":
        """Runs of about equal load. The first is never empty; the others may be."""
        centres = np.cumsum(loads) - loads / 2
        cuts = np.searchsorted(centres, loads.sum() * np.arange(1, count) / count).clip(1)
        return cls(n_bins, kinds, np.concatenate([[0], cuts, [len(loads)]]))

    def __len__(self) -> int:
        return len(self.cuts) - 1

    def of(self, rank: int) -> slice:
        return slice(self.cuts[rank], self.cuts[rank + 1])

    @cached_property
    def most_features(self) -> int:
        return int(np.diff(self.cuts).max())

    @cached_property
    def share_bins(self) -> int:
        sizes = (self.padded(self.n_bins, rank, 1).sum() for rank in range(len(self)))
        return padded_size(int(max(sizes)))

    def padded(self, values: NDArray[Any], rank: int, filler: int) -> NDArray[Any]:
        own = values[self.of(rank)]
        return np.pad(own, (0, self.most_features - len(own)), constant_values=filler)

    def layout(self, rank: int) -> Layout:
        """Of one share. A histogram's bins past the last offset stay empty."""
        offsets = np.append(0, np.cumsum(self.padded(self.n_bins, rank, 1)))
        features = self.padded(np.arange(len(self.n_bins)), rank, -1)
        kinds = self.padded(self.kinds, rank, NUMBER)
        return _layout(offsets, features, kinds)

    def joined_layout(self) -> Layout:
        """Of all shares side by side, so that equal cuts of a histogram are the shares."""
        owner = np.repeat(np.arange(len(self)), np.diff(self.cuts))
        starts = np.cumsum(self.n_bins) - self.n_bins
        starts += owner * self.share_bins - starts[self.cuts[owner]]
        offsets = np.append(starts, starts[-1] + self.n_bins[-1])
        return _layout(offsets, np.arange(len(self.n_bins)), self.kinds)


def _layout(*parts: Any) -> Layout:
    return Layout(*(part.astype(np.int32) for part in parts))
