"""shardfit's Prefect flows. Each is built on first use, since its run form takes time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardfit.flows.monitoring import monitor
    from shardfit.flows.scoring import score
    from shardfit.flows.training import train

__all__ = ["monitor", "score", "train"]

_HOMES = {
    "monitor": "shardfit.flows.monitoring",
    "score": "shardfit.flows.scoring",
    "train": "shardfit.flows.training",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'shardfit.flows' has no attribute {name!r}")
