"""shardfit's Prefect flows."""

from shardfit.flows.scoring import score
from shardfit.flows.training import train

__all__ = ["score", "train"]
