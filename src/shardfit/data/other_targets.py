"""The targets after the first, in a job that has several."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from shardfit.data.census import TargetCensus
from shardfit.data.columns import ColumnType
from shardfit.data.labelled import Rows
from shardfit.data.settings import TableSettings
from shardfit.data.target import Target
from shardfit.errors import InputError


class OtherTargets:
    """Each has labels of its own, but all share the first one's task."""

    def __init__(
        self, settings: TableSettings, types: Mapping[str, ColumnType], earlier: Target | None
    ) -> None:
        before = {own.name: own for own in earlier.each} if earlier else {}
        self._censuses = {
            name: TargetCensus(replace(settings, target=name), types[name], True, before.get(name))
            for name in settings.other_targets
        }

    def declared_with(self, first: Target | None) -> Target | None:
        others = tuple(census.declared for census in self._censuses.values() if census.declared)
        return first and replace(first, others=others)

    def observe(self, rows: Rows, trains: NDArray[np.bool_]) -> None:
        for name, census in self._censuses.items():
            census.observe(rows.column(name), trains)

    def doubts(self, target: Target) -> list[str]:
        return [text for own in target.others for text in self._censuses[own.name].doubts(own)]

    def conclude_with(self, first: Target, is_complete: bool) -> Target:
        others = tuple(census.conclude(is_complete) for census in self._censuses.values())
        target = replace(first, others=others)
        tasks = {own.task for own in target.each}
        if others and ("multiclass" in tasks or (len(tasks) > 1 and is_complete)):
            found = ", ".join(f"{own.name!r} is {own.task}" for own in target.each)
            raise InputError(
                f"data.target: several targets must be all binary or all regression, but {found}. "
                "Set model.task to regression, or list the positive labels in data.positive."
            )
        return target
