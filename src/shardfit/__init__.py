"""From raw files to a published model in one job file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardfit.errors import InputError
    from shardfit.job.loading import load_job
    from shardfit.model import Model, load
    from shardfit.nets.estimators import NetClassifier, NetRegressor
    from shardfit.pca.estimator import PCA
    from shardfit.topics.estimator import LDA
    from shardfit.trees.estimators import (
        GBTClassifier,
        GBTRegressor,
        RandomForestClassifier,
        RandomForestRegressor,
    )

__version__ = "0.1.0"
__all__ = [
    "LDA",
    "PCA",
    "GBTClassifier",
    "GBTRegressor",
    "InputError",
    "Model",
    "NetClassifier",
    "NetRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "load",
    "load_job",
]

# Imported on first use, so that the command line starts without JAX or Prefect.
_HOMES = {
    "GBTClassifier": "shardfit.trees.estimators",
    "GBTRegressor": "shardfit.trees.estimators",
    "InputError": "shardfit.errors",
    "LDA": "shardfit.topics.estimator",
    "Model": "shardfit.model",
    "NetClassifier": "shardfit.nets.estimators",
    "NetRegressor": "shardfit.nets.estimators",
    "PCA": "shardfit.pca.estimator",
    "RandomForestClassifier": "shardfit.trees.estimators",
    "RandomForestRegressor": "shardfit.trees.estimators",
    "load": "shardfit.model",
    "load_job": "shardfit.job.loading",
}


def __getattr__(name: str) -> Any:
    if name == "flows":
        return import_module("shardfit.flows")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'shardfit' has no attribute {name!r}")
