"""Cuts the training rows into folds, and writes one as a table whose `valid` rows it holds out."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.data.groups import GroupsBySet
from shardfit.data.labelled import Rows
from shardfit.data.shards import PreparedTable
from shardfit.data.splitting import keys_by_group
from shardfit.data.writing import TableWriter
from shardfit.errors import InputError
from shardfit.hashing import row_hashes
from shardfit.storage.store import Draft

Parts = NDArray[np.int64]  # for each training row, the fold that holds it out

N_FINE_FOLDS = 40  # which a fit can join into 2, 4, 5, 8, 10 or 20

_PURPOSE = "folds"
_ALWAYS_TRAINS = -1


@dataclass(frozen=True)
class Folds:
    count: int
    split: str  # as `data.split`
    separate_groups: bool
    seed: int

    def parts(self, table: PreparedTable) -> Parts:
        if self.split == "time" and table.time:
            return self._by_time(table, table.time)
        if self.split == "group" and table.group:
            return self._by_group(table, table.group)
        return self._stratified(table)

    def fine_parts(self, table: PreparedTable) -> Parts:
        """For a fit to choose from. By time they are periods, of which some may be empty."""
        if self.split != "time" or not table.time:
            return self.parts(table)
        times = _times(table, table.time)
        return np.searchsorted(np.sort(times), times) * self.count // len(times)

    def write(self, table: PreparedTable, fold: int, draft: Draft) -> dict[str, int]:
        """Returns the rows in each set. The table's own `valid` and `test` rows are in neither."""
        parts = self.parts(table)
        trains = parts < fold if self.split == "time" else parts != fold
        is_held = (parts == fold) & ~self._shares_a_group(table, trains)
        if not (trains.any() and is_held.any()):
            raise InputError(self._too_few(table))
        weighed, start = _with_weight_column(table), 0
        with TableWriter(draft) as writer:
            for rows in table.read("train"):
                own, start = slice(start, start + len(rows)), start + len(rows)
                for name, keep in (("train", trains[own]), ("valid", is_held[own])):
                    if keep.any():
                        writer.keep(name, _weighed(rows.where(keep), name, table, weighed))
        cutters = {name: writer.sets[name] for name in ("train", "valid")}
        replace(weighed, shards={name: own.names for name, own in cutters.items()}).save(draft)
        return {name: own.n_rows for name, own in cutters.items()}

    def _stratified(self, table: PreparedTable) -> Parts:
        target, numbers = table.target, _numbers(table)
        classes = np.zeros(len(numbers), np.int64)
        if target.classes:
            labels = (rows.column(target.name) for rows in table.read("train", [target.name]))
            classes = np.concatenate([*map(target.encode, labels)]).astype(np.int64)
        return stratified(numbers, classes, self.count, self.seed)

    def _by_group(self, table: PreparedTable, name: str) -> Parts:
        """Deals the groups out in turn."""
        keys = np.concatenate([keys_by_group(rows, name) for rows in table.read("train", [name])])
        places = np.unique(row_hashes(self.seed, _PURPOSE, keys), return_inverse=True)[1]
        return places % self.count

    def _by_time(self, table: PreparedTable, name: str) -> Parts:
        """There is one more period than folds, since the first only trains."""
        times = _times(table, name)
        values, places, counts = np.unique(times, return_inverse=True, return_counts=True)
        if len(values) <= self.count:
            raise InputError(self._too_few(table))
        shares = np.arange(1, self.count + 1) / (self.count + 1)
        before = counts.cumsum()[:-1] / len(times)
        starts = 1 + np.array([np.abs(before - share).argmin() for share in shares])
        # Rows of one time stay together, and yet each period must have a time of its own.
        steps = np.arange(self.count)
        starts = np.maximum.accumulate(starts - steps).clip(max=len(values) - self.count) + steps
        return np.searchsorted(starts, places, "right") - 1

    def _shares_a_group(self, table: PreparedTable, trains: NDArray[np.bool_]) -> NDArray[np.bool_]:
        if not (self.separate_groups and table.group):
            return np.zeros(len(trains), bool)
        name, known = table.group, GroupsBySet(table.group)
        groups = pa.concat_arrays([rows.column(name) for rows in table.read("train", [name])])
        known.add("train", groups.filter(trains))
        return known.trains(groups)

    def _too_few(self, table: PreparedTable) -> str:
        what = {"time": f"times in {table.time!r}", "group": f"groups in {table.group!r}"}
        apart = " whose groups lie apart" * (self.separate_groups and self.split != "group")
        return (
            f"search.folds is {self.count}, but the training rows have too few "
            f"{what.get(self.split, 'rows')}{apart} for so many."
        )


def stratified(
    numbers: NDArray[np.int64], classes: NDArray[np.int64], count: int, seed: int
) -> Parts:
    """Deals each class out in turn, in the order of a hash."""
    parts = np.empty_like(classes)
    order = np.lexsort((row_hashes(seed, _PURPOSE, numbers), classes))
    parts[order] = np.arange(len(order)) % count
    return np.where(np.bincount(classes)[classes] > 1, parts, _ALWAYS_TRAINS)


def _times(table: PreparedTable, name: str) -> NDArray[np.float64]:
    return np.concatenate([x.column(name).to_numpy(False) for x in table.read("train", [name])])


def _numbers(table: PreparedTable) -> NDArray[np.int64]:
    return np.concatenate([rows.numbers for rows in table.read("train", [])])


def _with_weight_column(table: PreparedTable) -> PreparedTable:
    """Only `train` rows count as down-sampled, so held-out ones need that in their weights."""
    if table.negative_sample == 1 or table.weight:
        return table
    name = "weight"
    while name in table.types or name in table.ignored:
        name += "_"
    return replace(table, weight=name, types=table.types | {name: "number"})


def _weighed(rows: Rows, set_name: str, table: PreparedTable, weighed: PreparedTable) -> Rows:
    if table.negative_sample == 1 or (table.weight and set_name == "train"):
        return rows
    weights = table.weights(rows) if set_name == "valid" else np.ones(len(rows))
    others = rows.table.drop_columns([table.weight] if table.weight else [])
    return replace(rows, table=others.append_column(weighed.weight, pa.array(weights)))
