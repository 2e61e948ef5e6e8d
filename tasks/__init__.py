"""The pipeline's steps as Prefect tasks."""

from shardfit.tasks.pipeline import bin_fields, evaluate, export, prepare, publish, train

__all__ = ["bin_fields", "evaluate", "export", "prepare", "publish", "train"]
