"""Field meta, and its stored form `fields.json`."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from shardfit.data.columns import ColumnType
from shardfit.data.conventions import Conventions
from shardfit.data.reader import Batch
from shardfit.data.target import Target
from shardfit.data.values import Column, read_column
from shardfit.fields.categories import CategoryLookup
from shardfit.fields.coarse import CoarseBins, coarse_from_stored
from shardfit.fields.evidence import WOE_SIGN
from shardfit.fields.transform import Transform
from shardfit.fields.vector import VectorEdges
from shardfit.storage.store import check_format

FILE_NAME = "fields.json"
FORMAT = 3
_FORMAT_WITH_VECTOR = 2  # it has no coarse bins, so older releases can still open it
MISSING_BIN = 0

# The columns of the time and the group only serve to split rows, and to measure drift.
Role = Literal["feature", "dropped", "target", "weight", "time", "group", "ignored"]


@dataclass(frozen=True)
class Field:
    """A column. `edges` or `categories` give the fine bins, of which 0 is for missing values.

    A number, rounded to float32, is in bin i + 1 if edges[i - 1] < number <= edges[i].
    The category categories[i] is in bin i + 1, and any other counts as missing.
    A vector column holds many features, so it has `vector` instead, and is the only feature field.
    """

    name: str
    role: Role
    type: ColumnType | None = None
    statistics: dict[str, Any] | None = None  # of the training rows
    edges: list[float] | None = None
    categories: list[str] | None = None
    vector: VectorEdges | None = None
    coarse: CoarseBins | None = None
    bins: list[dict[str, Any]] | None = None  # a row of figures for each coarse bin
    woe: dict[str, float] | None = None  # the user's, in place of the measured, by label
    transform: Transform | None = None
    reason: str | None = None  # why it is dropped
    warnings: dict[str, str] | None = None  # by kind

    @property
    def is_categorical(self) -> bool:
        return self.categories is not None

    @property
    def n_bins(self) -> int:
        return len(self.edge_array) + 2 if self.categories is None else len(self.categories) + 1

    @cached_property
    def edge_array(self) -> NDArray[np.float32]:
        return np.array(self.edges or [], np.float32)

    @cached_property
    def lookup(self) -> CategoryLookup:
        return CategoryLookup(self.categories or [])

    def to_stored(self) -> dict[str, Any]:
        """With what people edit first."""
        stored = {
            "name": self.name,
            "role": self.role,
            "type": self.type,
            "reason": self.reason,
            "warnings": self.warnings,
            "coarse": self.coarse and asdict(self.coarse),
            "woe": self.woe,
            "transform": self.transform and self.transform.to_stored(),
            "statistics": self.statistics,
            "bins": self.bins,
            "edges": self.edges,
            "categories": self.categories,
            "vector": self.vector and self.vector.to_stored(),
        }
        return {key: value for key, value in stored.items() if value is not None}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Field":
        readers: dict[str, Any] = {
            "vector": VectorEdges.from_stored,
            "coarse": coarse_from_stored,
            "transform": lambda keys: Transform(**keys),
        }
        return cls(**stored | {key: readers[key](stored[key]) for key in readers if key in stored})


@dataclass(frozen=True)
class Inputs:
    """The features as an engine sees them: one for each column of the bins."""

    names: Sequence[str]
    n_bins: NDArray[np.int64]
    is_categorical: NDArray[np.bool_]
    edges: NDArray[np.float32]  # feature f has those from edge_starts[f] up to edge_starts[f + 1]
    edge_starts: NDArray[np.int64]
    dropped: Collection[str] = ()  # columns that selection left out, and that a job may still name


@dataclass(frozen=True)
class FieldMeta:
    fields: list[Field]
    target: Target
    missing: list[str]  # the job's `data.missing`, which scoring applies too
    conventions: Conventions | None = None
    periods: dict[str, int] | None = None  # the rows of all sets in each period of `data.time`

    @cached_property
    def features(self) -> list[Field]:
        return [field for field in self.fields if field.role == "feature"]

    @property
    def feature_names(self) -> list[str]:
        return [field.name for field in self.features]

    @property
    def vector(self) -> VectorEdges | None:
        return self.features[0].vector

    @cached_property
    def inputs(self) -> Inputs:
        if vector := self.vector:
            is_categorical = np.zeros(len(vector.indices), bool)
            return Inputs(
                vector.names, vector.n_bins, is_categorical, vector.edges, vector.edge_starts
            )
        features = self.features
        edges = [field.edge_array for field in features]
        return Inputs(
            names=self.feature_names,
            n_bins=np.array([field.n_bins for field in features]),
            is_categorical=np.array([field.is_categorical for field in features]),
            edges=np.concatenate(edges),
            edge_starts=np.cumsum([0, *map(len, edges)]),
            dropped=list(self.reasons),
        )

    @property
    def reasons(self) -> dict[str, str]:
        """Why each dropped column is."""
        return {field.name: field.reason or "" for field in self.fields if field.role == "dropped"}

    def missing_words(self, name: str) -> list[str]:
        """The texts that count as missing in a column of categories."""
        own = self.conventions.missing_words.get(name, []) if self.conventions else []
        return [*self.missing, *own]

    def columns_of(self, batch: Batch) -> list[Column]:
        """The features of raw rows, matched by name and read as they were in training."""
        return [
            read_column(batch, field.name, field.type or "number", self.missing, self.conventions)
            for field in self.features
        ]

    def to_json(self) -> bytes:
        stored = {
            "format": _FORMAT_WITH_VECTOR if self.vector else FORMAT,
            "woe": WOE_SIGN,
            "target": self.target.to_stored(),
            "missing": self.missing,
            "conventions": self.conventions and asdict(self.conventions),
            "periods": self.periods,
            "fields": [field.to_stored() for field in self.fields],
        }
        return f"{_editable_json(stored)}\n".encode()

    @classmethod
    def from_json(cls, text: bytes) -> "FieldMeta":
        stored = json.loads(text)
        check_format(stored, FORMAT, FILE_NAME)
        fields = [Field.from_stored(field) for field in stored["fields"]]
        conventions = Conventions(**stored["conventions"]) if stored.get("conventions") else None
        target, periods = Target.from_stored(stored["target"]), stored.get("periods")
        return cls(fields, target, stored["missing"], conventions, periods)


def _editable_json(value: Any, depth: int = 0) -> str:
    """A line for each key of a field and each of its bins, rather than for every number."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        lines, brackets = [_editable_json(row, depth + 1) for row in value], "[]"
    elif isinstance(value, dict) and depth in (0, 2):
        lines = [
            f"{json.dumps(key)}: {_editable_json(inner, depth + 1)}" for key, inner in value.items()
        ]
        brackets = "{}"
    else:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    inside = ",\n".join(" " * (depth + 1) + line for line in lines)
    return f"{brackets[0]}\n{inside}\n{' ' * depth}{brackets[1]}"
