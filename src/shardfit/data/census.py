"""Reads the task and the classes off the target column."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfit.data.columns import BadCell, ColumnType, convert
from shardfit.data.identity import FLOAT64_WHOLES, canonical, in_order, label_key, label_keys
from shardfit.data.settings import MAX_GUESSED_NUMERIC_CLASSES, TableSettings, Task
from shardfit.data.target import Target, as_labels
from shardfit.errors import InputError, listing

MAX_CLASSES = 1000


class TargetCensus:
    """Counts labels as rows stream by, and then says what the target is."""

    def __init__(
        self,
        settings: TableSettings,
        column_type: ColumnType,
        may_fold: bool,
        earlier: Target | None = None,
    ) -> None:
        """Unless the job names its classes, they follow those of an `earlier` model."""
        self._earlier = earlier
        is_as_written = settings.target in settings.categorical or not may_fold
        self._folds = column_type == "category" and not is_as_written
        self._name, self._type, self._task = settings.target, column_type, settings.task
        self._may_be_multiclass = not settings.other_targets
        self._in_training: set[Any] = set()
        self._counts: Counter[Any] = Counter()
        is_declared = settings.positive or settings.negative
        self.declared = self._declare(settings) if is_declared else None
        if self._task == "regression" and column_type == "category":
            raise InputError(f"model.task is regression, but column {self._name!r} holds text.")

    def observe(self, column: pa.Array, trains: NDArray[np.bool_]) -> None:
        if len(self._counts) > MAX_CLASSES:
            return
        values = self._values(column)
        self._counts.update(count_values(values))
        self._in_training.update(pc.unique(values.filter(trains)).to_pylist())

    def class_keys(self, column: pa.Array) -> pa.Array:
        """Values that are equal for the rows of one class."""
        return label_keys(column) if self._folds and not self.declared else self._values(column)

    @property
    def has_training_rows(self) -> bool:
        return bool(self._in_training)

    def conclude(self, is_complete: bool = True) -> Target:
        """With only the head of the data, a class that has not turned up yet is no error."""
        target = self.declared or self._infer()
        if is_complete and target.task != "regression":
            self._require_two_classes(target)
        return target.ordered_like(self._earlier) if self._earlier and not self.declared else target

    def doubts(self, target: Target) -> list[str]:
        """A warning if the positive class was guessed, and is the commoner."""
        if self.declared or target.task != "binary" or len(target.classes) != 2:
            return []
        is_positive = target.encode(pa.array(list(self._counts)))
        if (share := np.average(is_positive, weights=list(self._counts.values()))) <= 0.5:
            return []
        return [
            f"The positive class of {self._name!r} is taken to be {target.classes[1]!r}, though "
            f"{share:.0%} of the rows have it. Name the positive class in data.positive."
        ]

    def _values(self, column: pa.Array) -> pa.Array:
        values = pa.array(self.declared.encode(column)) if self.declared else column
        return pc.add(values, 0.0) if self._type == "number" else values  # which turns -0 into 0

    def _declare(self, settings: TableSettings) -> Target:
        negative = self._spell(settings.negative, "data.negative")
        positive = self._spell(settings.positive, "data.positive")
        if both := sorted(set(negative) & set(positive)):
            raise InputError(f"data.positive and data.negative both list {listing(both)}.")
        # A job that tells a from A means it.
        are_apart = not {*map(label_key, negative)} & {*map(label_key, positive)}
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
            folds_labels=self._folds and are_apart,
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
        values = pa.array(self._one_of_each() if self._type == "category" else sorted(self._counts))
        task = self._task or self._guess_task(values)
        if task == "regression":
            return Target(self._name, self._type, task)
        if len(self._counts) > MAX_CLASSES:
            raise InputError(
                f"data.target: column {self._name!r} has over {MAX_CLASSES:,} different labels, "
                "too many for classes. Is it the right column?"
            )
        if self._type == "number" and any(abs(x) >= FLOAT64_WHOLES for x in self._counts):
            raise InputError(
                f"data.target: column {self._name!r} has labels too long to tell apart as numbers. "
                "List it in data.categorical, or set model.task to regression."
            )
        classes = as_labels(values, self._type).to_pylist()
        if task == "binary" and len(classes) > 2:
            raise InputError(
                f"model.task is binary, but column {self._name!r} has the labels "
                f"{listing(classes)}. List the positive ones in data.positive."
            )
        labels = {label: number for number, label in enumerate(classes)}
        return Target(self._name, self._type, task, classes, labels, folds_labels=self._folds)

    def _one_of_each(self) -> list[str]:
        """Each label in its commonest spelling, in an order that no spelling decides."""
        spellings = sorted(self._counts, key=lambda label: (self._counts[label], label))
        key = label_key if self._folds else canonical
        return in_order({key(label): label for label in spellings}.values())

    def _guess_task(self, values: pa.Array) -> Task:
        if len(values) <= 2:
            return "binary"
        if self._type != "number":
            return "multiclass"
        are_whole = pc.all(pc.equal(pc.floor(values), values)).as_py()
        are_few = len(values) <= min(MAX_GUESSED_NUMERIC_CLASSES, self._counts.total() / 2)
        return "multiclass" if are_whole and are_few and self._may_be_multiclass else "regression"

    def _require_two_classes(self, target: Target) -> None:
        def classes_of(values: Iterable[Any]) -> set[float]:
            return set(values if self.declared else target.encode(pa.array(list(values))))

        if len(in_training := classes_of(self._in_training)) > 1:
            return
        if len(classes_of(self._counts)) > 1:
            advice = " The rest fell in the validation split; lower data.valid."
        elif len(self._counts) > 1:
            advice = f" To tell {listing(self._counts)} apart, list the column in data.categorical."
        else:
            advice = " Check data.positive and data.negative." if self.declared else ""
        raise InputError(
            f"data.target: column {self._name!r} has only one class in the training rows, "
            f"{target.classes[int(in_training.pop())]!r}, and a model needs two.{advice}"
        )


def count_values(column: pa.Array) -> dict[Any, int]:
    values, counts = pc.value_counts(column).flatten()
    return dict(zip(values.to_pylist(), counts.to_pylist(), strict=True))
