"""Reads the task and the classes off the target column, and turns labels into class numbers."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfit.data.columns import BadCell, ColumnType, as_text, convert
from shardfit.data.settings import TableSettings, Task
from shardfit.errors import InputError, listing

MAX_CLASSES = 1000
_MAX_GUESSED_NUMERIC_CLASSES = 30


@dataclass(frozen=True)
class Target:
    name: str
    type: ColumnType
    task: Task
    classes: list[str] = field(default_factory=list)  # for binary, the positive class is last
    labels: dict[str, int] = field(default_factory=dict)  # each label's class
    other: int | None = None  # the class of any other label

    def encode(self, column: pa.Array) -> NDArray[np.float64]:
        """Values, or class numbers with NaN where a label has no class."""
        if self.task == "regression":
            return column.to_numpy(zero_copy_only=False)
        known = pa.array(list(self.labels), pa.string())
        found = pc.index_in(as_labels(column, self.type), known).fill_null(len(known))
        classes = np.array([*self.labels.values(), self.other], np.float64)
        return classes[found.to_numpy()]

    def describe(self) -> str:
        if self.task == "binary":
            return f"binary, with {self.classes[-1]!r} as the positive class"
        return f"multiclass, with {len(self.classes)} classes" if self.classes else "regression"


def as_labels(column: pa.Array, column_type: ColumnType) -> pa.Array:
    """One spelling for each value, so that 1 and 1.0 are one label, as are TRUE and true."""
    return as_text(column.cast(pa.bool_()) if column_type == "boolean" else column)


class TargetCensus:
    """Counts labels as rows stream by, and then says what the target is."""

    def __init__(self, settings: TableSettings, column_type: ColumnType) -> None:
        self._name, self._type, self._task = settings.target, column_type, settings.task
        self._in_training: set[object] = set()
        self._counts: Counter[object] = Counter()
        is_declared = settings.positive or settings.negative
        self.declared = self._declare(settings) if is_declared else None
        if self._task == "regression" and column_type == "category":
            raise InputError(f"model.task is regression, but column {self._name!r} holds text.")

    def observe(self, column: pa.Array, trains: NDArray[np.bool_]) -> None:
        if len(self._counts) > MAX_CLASSES:
            return
        values = pa.array(self.declared.encode(column)) if self.declared else column
        if self._type == "number":
            values = pc.add(values, 0.0)  # turns -0 into 0
        counted = pc.value_counts(values)
        self._counts.update(
            dict(zip(*(part.to_pylist() for part in counted.flatten()), strict=True))
        )
        self._in_training.update(pc.unique(values.filter(trains)).to_pylist())

    @property
    def has_training_rows(self) -> bool:
        return bool(self._in_training)

    def conclude(self, is_complete: bool = True) -> Target:
        """With only the head of the data, a class that has not turned up yet is no error."""
        target = self.declared or self._infer()
        if is_complete and target.task != "regression":
            self._require_two_classes(target)
        return target

    def _declare(self, settings: TableSettings) -> Target:
        negative = self._spell(settings.negative, "data.negative")
        positive = self._spell(settings.positive, "data.positive")
        if both := sorted(set(negative) & set(positive)):
            raise InputError(f"data.positive and data.negative both list {listing(both)}.")
        return Target(
            self._name,
            self._type,
            "binary",
            classes=[
                " or ".join(negative) or "not " + " or ".join(positive),
                " or ".join(positive) or "not " + " or ".join(negative),
            ],
            labels=dict.fromkeys(negative, 0) | dict.fromkeys(positive, 1),
            other=None if negative and positive else int(bool(negative)),
        )

    def _spell(self, labels: list[str], key: str) -> list[str]:
        try:
            column = convert(pa.array(labels, pa.string()), self._type)
        except BadCell as bad:
            raise InputError(
                f"{key} lists {bad.value!r}, but column {self._name!r} holds {self._type}s."
            ) from None
        return as_labels(column.drop_null(), self._type).to_pylist()

    def _infer(self) -> Target:
        values = pa.array(sorted(self._counts))  # type: ignore[type-var]
        task = self._task or self._guess_task(values)
        if task == "regression":
            return Target(self._name, self._type, task)
        if len(values) > MAX_CLASSES:
            raise InputError(
                f"data.target: column {self._name!r} has over {MAX_CLASSES:,} different labels, "
                "too many for classes. Is it the right column?"
            )
        classes = as_labels(values, self._type).to_pylist()
        if task == "binary" and len(classes) > 2:
            raise InputError(
                f"model.task is binary, but column {self._name!r} has the labels "
                f"{listing(classes)}. List the positive ones in data.positive."
            )
        labels = {label: number for number, label in enumerate(classes)}
        return Target(self._name, self._type, task, classes, labels)

    def _guess_task(self, values: pa.Array) -> Task:
        if len(values) <= 2:
            return "binary"
        if self._type != "number":
            return "multiclass"
        are_whole = pc.all(pc.equal(pc.floor(values), values)).as_py()
        are_few = len(values) <= min(_MAX_GUESSED_NUMERIC_CLASSES, self._counts.total() / 2)
        return "multiclass" if are_whole and are_few else "regression"

    def _require_two_classes(self, target: Target) -> None:
        if len(self._in_training) > 1:
            return
        (only,) = self._in_training
        if self.declared:
            label = target.classes[int(only)]  # type: ignore[call-overload]
        else:
            label = as_labels(pa.array([only]), self._type)[0].as_py()
        if len(self._counts) > 1:
            advice = " The rest fell in the validation split; lower data.valid."
        else:
            advice = " Check data.positive and data.negative." if self.declared else ""
        raise InputError(
            f"data.target: column {self._name!r} has only one class in the training rows, "
            f"{label!r}, and a model needs two.{advice}"
        )
