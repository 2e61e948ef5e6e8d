"""The pipeline's steps as Prefect tasks."""

from shardfit.tasks.pipeline import bin_fields, deliver, evaluate, export, prepare, publish, train
from shardfit.tasks.scoring import score

__all__ = ["bin_fields", "deliver", "evaluate", "export", "prepare", "publish", "score", "train"]
