"""Counts each set's rows by class as they go by, before it is known what the classes are."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from shardfit.data.census import MAX_CLASSES, count_values
from shardfit.data.target import Target, as_labels
from shardfit.errors import InputError, listing


class ClassTally:
    def __init__(self, declared: Target | None) -> None:
        self._declared = declared
        self._counts: dict[str, Counter[Any]] = defaultdict(Counter)
        self._is_exact = True  # or there are too many labels to keep them all

    def add(self, set_name: str, column: pa.Array) -> None:
        counts = self._counts[set_name]
        if not self._is_exact and not self._declared:
            return
        counts.update(count_values(column))
        if len(counts) > 10 * MAX_CLASSES:
            self._is_exact = False
            if self._declared:
                self._merge_unlisted(counts, self._declared)

    @property
    def set_names(self) -> list[str]:
        return list(self._counts)

    def class_rows(self, target: Target) -> dict[str, dict[str, int]]:
        rows = {}
        for set_name, counts in self._counts.items() if target.classes else ():
            classes = target.encode(pa.array(list(counts))).astype(np.int64)
            totals = np.bincount(classes, list(counts.values()), len(target.classes))
            rows[set_name] = dict(zip(target.classes, map(int, totals), strict=True))
        return rows

    def absent_labels(self, target: Target) -> list[str]:
        """Those that the job lists, but no row has."""
        if not self._declared:
            return []
        seen = {key for counts in self._counts.values() for key in _keys(counts, target)}
        listed = _listed_keys(target)
        return sorted(x for x, key in zip(target.labels, listed, strict=True) if key not in seen)

    def new_labels(self, set_name: str, target: Target) -> list[str]:
        """A warning if a set has labels that the job does not list and training lacks.

        They fall in the class of all others, which is wrong if they are a listed one misspelt.
        """
        if target.other is None or not self._is_exact:
            return []
        known = {*_keys(self._counts["train"], target), *_listed_keys(target)}
        keys = _keys(self._counts[set_name], target)
        new = [x for x, key in zip(self._counts[set_name], keys, strict=True) if key not in known]
        if len(new) == len(keys) > 1 and target.type == "category":
            raise InputError(
                f"data.{set_name} shares no label with data.train. {target.explain_unknown(new)}"
            )
        other = target.classes[target.other]
        warning = f"data.{set_name} has labels that training lacks: {listing(new)}."
        return [f"{warning} They count as {other!r}."] if new else []

    @staticmethod
    def _merge_unlisted(counts: Counter[Any], target: Target) -> None:
        """They are all of one class, so one of them can stand for the rest."""
        listed = _listed_keys(target)
        pairs = zip(counts, _keys(counts, target), strict=True)
        first, *rest = [value for value, key in pairs if key not in listed] or [None]
        for value in rest:
            counts[first] += counts.pop(value)


def _keys(counts: Counter[Any], target: Target) -> list[str]:
    return target.keys(as_labels(pa.array(list(counts)), target.type)).to_pylist()


def _listed_keys(target: Target) -> list[str]:
    return target.keys(pa.array(list(target.labels), pa.string())).to_pylist()
