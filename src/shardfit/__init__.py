"""From raw files to a published model in one job file."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that the command line starts without JAX or Prefect.
_HOMES = {
    "AutoClassifier": "shardfit.trees.estimators",
    "AutoRegressor": "shardfit.trees.estimators",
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
    "ScorecardClassifier": "shardfit.scorecard.estimator",
    "load": "shardfit.model",
    "load_job": "shardfit.job.loading",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "flows":
        return import_module("shardfit.flows")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'shardfit' has no attribute {name!r}")
