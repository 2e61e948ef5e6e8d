"""shardfit's Prefect flows."""

from shardfit.flows.training import train

__all__ = ["train"]
