"""The target's task and classes, and how labels become class numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfit.data.columns import ColumnType, as_text
from shardfit.data.identity import canonical_texts, label_key, label_keys
from shardfit.data.settings import Task
from shardfit.errors import listing


@dataclass(frozen=True)
class Target:
    name: str
    type: ColumnType
    task: Task
    classes: list[str] = field(default_factory=list)  # for binary, the positive class is last
    labels: dict[str, int] = field(default_factory=dict)  # each label's class
    other: int | None = None  # the class of any other label
    folds_labels: bool = False  # whether Yes is yes, and 01 is 1, in a target of text
    others: tuple["Target", ...] = ()  # more columns that a net predicts, with the same task

    @property
    def each(self) -> tuple["Target", ...]:
        return self, *self.others

    @property
    def n_scores(self) -> int:
        """One for each of several targets, or else for each class."""
        return len(self.each) if self.others else len(self.classes) or 1

    def to_stored(self) -> dict[str, Any]:
        stored = {key: value for key, value in vars(self).items() if key != "others"}
        return stored | ({"others": [x.to_stored() for x in self.others]} if self.others else {})

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Target":
        keys = dict(stored)
        others = tuple(map(cls.from_stored, keys.pop("others", ())))
        return cls(**keys, others=others)

    def encode(self, column: pa.Array) -> NDArray[np.float64]:
        """Values, or class numbers with NaN where a label has no class."""
        if self.task == "regression":
            return column.to_numpy(zero_copy_only=False)
        distinct = pc.dictionary_encode(column, null_encoding="encode")
        known = self.keys(pa.array(list(self.labels), pa.string()))
        found = pc.index_in(self.keys(as_labels(distinct.dictionary, self.type)), known)
        classes = np.array([*self.labels.values(), self.other], np.float64)
        return classes[found.fill_null(len(known)).to_numpy()][distinct.indices.to_numpy()]

    def keys(self, labels: pa.Array) -> pa.Array:
        """What labels are compared by."""
        return label_keys(labels) if self.folds_labels else canonical_texts(labels)

    def class_of(self, label: str) -> int | None:
        """Of a label from another table, which may spell or store it in another way."""
        known = self._known_labels
        if label in known:
            return known[label]
        found = {known[own] for own in known if _in_any_storage(own) == _in_any_storage(label)}
        return found.pop() if len(found) == 1 else self.other

    def has_classes_of(self, other: "Target") -> bool:
        """Whether the two models' scores mean the same."""
        if (self.task, len(self.classes)) != (other.task, len(other.classes)):
            return False
        if self.task == "binary":
            labels = self._known_labels | other._known_labels
            return all((self.class_of(x) == 1) == (other.class_of(x) == 1) for x in labels)
        return all(other.class_of(label) == at for label, at in self._known_labels.items())

    def ordered_like(self, earlier: "Target") -> "Target":
        """With an earlier model's positive class, or its order and names of several classes."""
        if self.task != earlier.task or len(self.classes) != len(earlier.classes):
            return self
        places = [earlier.class_of(label) for label in self._known_labels]
        if self.task == "binary":
            if places not in ([1, 0], [1, None], [None, 0]):
                return self
            labels = {label: 1 - at for label, at in self.labels.items()}
            return replace(self, classes=self.classes[::-1], labels=labels)
        if {*places} != {*range(len(places))}:
            return self
        labels = {label: at or 0 for label, at in zip(self._known_labels, places, strict=True)}
        return replace(self, classes=earlier.classes, labels=labels)

    @property
    def _known_labels(self) -> dict[str, int]:
        """An estimator's target has only its classes."""
        return self.labels or {label: at for at, label in enumerate(self.classes)}

    def explain_unknown(self, labels: Sequence[str]) -> str:
        return (
            f"It has the labels {listing(labels)}, not {listing(self.labels)}. "
            "If they mean the same, list every spelling in data.positive and data.negative."
        )

    def describe(self) -> str:
        if self.others:
            named = (
                f"{own.name!r} being {own.classes[-1]!r}" if own.classes else repr(own.name)
                for own in self.each
            )
            return f"{self.task}, for each of {', '.join(named)}"
        if self.task == "binary":
            return f"binary, with {self.classes[-1]!r} as the positive class"
        return f"multiclass, with {len(self.classes)} classes" if self.classes else "regression"


def as_labels(column: pa.Array, column_type: ColumnType) -> pa.Array:
    """One spelling for each value, so that 1 and 1.0 are one label, as are TRUE and true."""
    return as_text(column.cast(pa.bool_()) if column_type == "boolean" else column)


@lru_cache(maxsize=1 << 12)
def _in_any_storage(label: str) -> str:
    key = label_key(label)
    return {"false": "0", "true": "1"}.get(key, key)
