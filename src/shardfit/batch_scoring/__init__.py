"""Scores files into a file or a folder of parts: one row each, in input order."""

from shardfit.batch_scoring.scoring import score_files

__all__ = ["score_files"]
