"""Field meta, and its stored form `fields.json`."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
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
from shardfit.fields.vector import VectorEdges
from shardfit.store import check_format, to_json

FILE_NAME = "fields.json"
FORMAT = 2
_FORMAT_WITHOUT_VECTOR = 1  # which older releases can still open
MISSING_BIN = 0


@dataclass(frozen=True)
class Field:
    """A column. Only features have bins, and bin 0 is always for missing values.

    A number, rounded to float32, is in bin i + 1 if edges[i - 1] < number <= edges[i].
    The category categories[i] is in bin i + 1, and any other counts as missing.
    A vector column holds many features, so it has `vector` instead, and is the only feature field.
    """

    name: str
    role: Literal["feature", "target", "weight", "ignored"]
    type: ColumnType | None = None
    statistics: dict[str, Any] | None = None  # of the training rows
    edges: list[float] | None = None
    categories: list[str] | None = None
    vector: VectorEdges | None = None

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
        stored = {spec.name: getattr(self, spec.name) for spec in fields(self)}
        stored["vector"] = self.vector and self.vector.to_stored()
        return {key: value for key, value in stored.items() if value is not None}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Field":
        if "vector" in stored:
            stored = stored | {"vector": VectorEdges.from_stored(stored["vector"])}
        return cls(**stored)


@dataclass(frozen=True)
class Inputs:
    """The features as an engine sees them: one for each column of the bins."""

    names: Sequence[str]
    n_bins: NDArray[np.int64]
    is_categorical: NDArray[np.bool_]
    edges: NDArray[np.float32]  # feature f has those from edge_starts[f] up to edge_starts[f + 1]
    edge_starts: NDArray[np.int64]


@dataclass(frozen=True)
class FieldMeta:
    fields: list[Field]
    target: Target
    missing: list[str]  # the job's `data.missing`, which scoring applies too
    conventions: Conventions | None = None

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
        )

    def columns_of(self, batch: Batch) -> list[Column]:
        """The features of raw rows, matched by name and read as they were in training."""
        return [
            read_column(batch, field.name, field.type or "number", self.missing, self.conventions)
            for field in self.features
        ]

    def to_json(self) -> bytes:
        stored = {
            "format": FORMAT if self.vector else _FORMAT_WITHOUT_VECTOR,
            "fields": [field.to_stored() for field in self.fields],
            "target": asdict(self.target),
            "missing": self.missing,
            "conventions": self.conventions and asdict(self.conventions),
        }
        return to_json(stored)

    @classmethod
    def from_json(cls, text: bytes) -> "FieldMeta":
        stored = json.loads(text)
        check_format(stored, FORMAT, FILE_NAME)
        fields = [Field.from_stored(field) for field in stored["fields"]]
        conventions = Conventions(**stored["conventions"]) if stored.get("conventions") else None
        return cls(fields, Target(**stored["target"]), stored["missing"], conventions)
