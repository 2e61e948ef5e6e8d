"""The ways for workers to share a tree. They differ in what each holds and what travels."""

from shardfit.trees.growing.modes.data import DataParallel
from shardfit.trees.growing.modes.feature import FeatureParallel
from shardfit.trees.growing.modes.mode import Mode
from shardfit.trees.growing.modes.voting import VotingParallel

MODES: dict[str, type[Mode]] = {
    "data": DataParallel,
    "feature": FeatureParallel,
    "voting": VotingParallel,
}
