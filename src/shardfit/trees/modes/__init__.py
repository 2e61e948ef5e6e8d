"""The ways for workers to share a tree. They differ in what each holds and what travels."""

from shardfit.trees.modes.data import DataParallel
from shardfit.trees.modes.feature import FeatureParallel
from shardfit.trees.modes.mode import Mode
from shardfit.trees.modes.voting import VotingParallel

MODES: dict[str, type[Mode]] = {
    "data": DataParallel,
    "feature": FeatureParallel,
    "voting": VotingParallel,
}
