"""Sorts rows into the periods of their time column."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfit.data.columns import as_text

Unit = Literal["day", "week", "month", "quarter", "year"]

MOST_PERIODS = 400
_FIRST_MONDAY = 4  # of 1970, in days
_LAST_DAY = 2_932_896  # of the year 9999


class Periods:
    """Dates are cut by `unit`. In any other column, each value is a period."""

    def __init__(self, columns: Iterable[pa.Array], unit: Unit | None) -> None:
        """Past MOST_PERIODS there are none, and `are_too_many` is set."""
        self._unit = unit
        counts: Counter[Any] = Counter()
        for column in columns:
            keys, rows = pc.value_counts(self._keys_of(column).drop_null()).flatten()
            counts.update(dict(zip(keys.to_pylist(), rows.to_pylist(), strict=True)))
            if len(counts) > MOST_PERIODS:
                break
        self.are_too_many = len(counts) > MOST_PERIODS
        keys = [] if self.are_too_many else sorted(counts)
        self._keys = pa.array(keys)
        self.rows = {self._label(key): counts[key] for key in keys}

    def of(self, column: pa.Array) -> NDArray[Any] | None:
        """Each row's place among the periods, which is past their end if it has no time."""
        if not self.rows:
            return None
        return pc.index_in(self._keys_of(column), self._keys).fill_null(len(self.rows)).to_numpy()

    def _keys_of(self, column: pa.Array) -> pa.Array:
        """For dates, the period's first day, or its first month."""
        if self._unit is None:
            return pc.add(column, 0.0) if pa.types.is_floating(column.type) else column
        values = column.to_numpy(zero_copy_only=False)
        is_known = np.abs(values) <= _LAST_DAY
        keys = np.floor(np.where(is_known, values, 0)).astype(np.int64)
        if self._unit == "week":
            keys -= (keys - _FIRST_MONDAY) % 7
        elif self._unit != "day":
            keys = keys.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
            keys -= keys % {"month": 1, "quarter": 3, "year": 12}[self._unit]
        return pa.array(keys, mask=~is_known)

    def _label(self, key: Any) -> str:
        match self._unit:
            case None:
                return as_text(pa.array([key]))[0].as_py()
            case "day" | "week":
                return str(np.datetime64(key, "D"))
            case "month":
                return str(np.datetime64(key, "M"))
        year = 1970 + key // 12
        return str(year) if self._unit == "year" else f"{year}-Q{key % 12 // 3 + 1}"
