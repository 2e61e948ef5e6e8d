"""Keeps a share of the negative training rows. `PreparedTable` gives them the others' weight."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from shardfit.data.census import TargetCensus
from shardfit.data.labelled import Rows
from shardfit.data.settings import TableSettings
from shardfit.data.target import Target
from shardfit.errors import InputError
from shardfit.hashing import row_uniforms


class NegativeSampler:
    def __init__(self, settings: TableSettings, census: TargetCensus, rows: Iterable[Rows]) -> None:
        """With no labels in the job, reads `rows` into an unused `census` until two turn up."""
        self._settings = settings
        self._target = census.declared or self._first_two_classes(census, rows)
        self.n_dropped = 0

    def thin(self, rows: Rows) -> Rows:
        if self._target is None:
            return rows
        settings = self._settings
        is_drawn = row_uniforms(settings.seed, "negatives", rows.numbers) < settings.negative_sample
        kept = rows.where(is_drawn | (self._target.encode(rows.column(settings.target)) != 0))
        self.n_dropped += len(rows) - len(kept)
        return kept

    def confirm(self, target: Target, class_rows: dict[str, int]) -> None:
        """That the table's negative class is that of its first rows, and that some is left."""
        _require_binary(target)
        guessed = self._target if target.folds_labels and self._target != target else None
        if guessed and target.encode(pa.array(guessed.classes))[0] != 0:
            raise InputError("data.negative_sample: name the positive class in data.positive.")
        if not class_rows.get(target.classes[0]):
            raise InputError("data.negative_sample is so low that no negative row is left.")

    def _first_two_classes(self, census: TargetCensus, parts: Iterable[Rows]) -> Target | None:
        for rows in parts:
            census.observe(rows.column(self._settings.target), np.ones(len(rows), bool))
            target = census.conclude(is_complete=False)
            _require_binary(target)
            if len(target.classes) == 2:
                return target
        return None


def _require_binary(target: Target) -> None:
    if target.task != "binary":
        raise InputError(f"data.negative_sample needs a binary task, but this is {target.task}.")
