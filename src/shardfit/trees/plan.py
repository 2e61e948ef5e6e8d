"""The choices and sizes that are compiled into a worker's program."""

from dataclasses import dataclass
from typing import Literal

from shardfit.trees.criteria import Criterion
from shardfit.trees.kernels import Kernels

ModeName = Literal["data", "feature", "voting"]

# How a node's split is found. `subtract` builds the smaller child's histogram and takes the
# larger's from the parent's; `rebuild` builds both and keeps neither; `rows` needs none.
Method = Literal["subtract", "rebuild", "rows"]

NO_DEPTH_LIMIT = 2**30

_BATCH_BYTES = 4 << 20  # a step pays for a whole batch, used or not
_MAX_BATCH = 32
_MAX_BATCH_OF_ROWS = 512


@dataclass(frozen=True)
class Plan:
    kernels: Kernels
    criterion: Criterion
    mode: ModeName
    method: Method
    n_features: int
    built_bins: int  # in a histogram as a worker builds it
    kept_bins: int  # and as it searches it
    max_depth: int
    max_leaves: int | None
    growth: Literal["leaf", "level"]
    max_splits: int  # that there is room for
    feature_draws: Literal["none", "tree", "node"] = "none"
    is_monotone: bool = False
    top_k: int = 0
    elected_bins: int = 0  # the most that one worker's share of the elected features can have

    @property
    def batch(self) -> int:
        """The nodes that one step splits."""
        if self.max_leaves:  # each split decides which is next
            return 1
        if self.method == "rows":
            affordable = min(_BATCH_BYTES // (16 * self.criterion.split_width), _MAX_BATCH_OF_ROWS)
        else:
            affordable = min(_BATCH_BYTES // self._bytes(self.built_bins), _MAX_BATCH)
        return max(min(affordable, self._level_size(self.max_depth - 2), self.max_splits), 1)

    @property
    def max_open(self) -> int:
        """The most nodes that wait to be split at once."""
        # Without a limit on leaves they wait in order of depth, at most a batch for each level.
        in_order = min(self.batch * self.max_depth, self._level_size(self.max_depth - 1))
        return self.max_leaves or min(in_order, self.max_splits + 1)

    @property
    def pool_slots(self) -> int:
        return self.max_open if self.method == "subtract" else 0

    @property
    def pool_bytes(self) -> int:
        return self.pool_slots * self._bytes(self.kept_bins)

    def _bytes(self, n_bins: int) -> int:
        return 8 * self.criterion.width * n_bins

    def _level_size(self, depth: int) -> int:
        return 1 << min(max(depth, 0), 62)
