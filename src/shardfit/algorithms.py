"""All that the pipeline knows of an algorithm. A new one is a folder, and a line in MODULES."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from shardfit.data.target import Target
from shardfit.data.values import Column
from shardfit.errors import InputError
from shardfit.fields.binned import BinnedRows
from shardfit.fields.meta import FieldMeta, Inputs
from shardfit.parallel.compute import Compute

if TYPE_CHECKING:
    from shardfit.streams import Stream

# Each module has ALGORITHMS. They go by name, so that one's code is not in another's cache keys.
MODULES = {
    "gbt": "shardfit.trees.algorithm",
    "rf": "shardfit.trees.algorithm",
    "nn": "shardfit.nets.algorithm",
}

# Called after each round or epoch with its number, the most there can be, and its metrics.
Report = Callable[[int, int, dict[str, float]], None]
# Called with a name and a model, for each that is to be saved while training goes on.
KeepInterim = Callable[[str, "Learned"], None]


@dataclass(frozen=True)
class Problem:
    fields: FieldMeta
    sets: dict[str, BinnedRows]  # "train", and perhaps "valid"
    seed: int
    start_from: "Learned | None" = None  # a model of the same algorithm and fields, to add to


@dataclass(frozen=True)
class StreamedProblem:
    fields: FieldMeta
    sets: "dict[str, Stream]"  # "train", and perhaps "valid"
    seed: int
    keep_interim: KeepInterim


class Learned(Protocol):
    """An algorithm's trained parameters."""

    @property
    def digest(self) -> str: ...

    def predict(self, fields: FieldMeta, columns: Sequence[Column]) -> NDArray[np.float64]:
        """(rows, classes) probabilities, or (rows, targets) values."""

    def importances(self, n_features: int) -> dict[str, NDArray[np.float64]]:
        """A value for each feature, by each measure. The first measure is the usual one."""

    def to_bytes(self) -> bytes: ...


@runtime_checkable
class Bagged(Protocol):
    """Trained parameters in which each bag can also predict alone."""

    @property
    def n_bags(self) -> int: ...

    def predict_bags(self, fields: FieldMeta, columns: Sequence[Column]) -> NDArray[np.float64]:
        """What `predict` would give for each bag, along axis 1."""


@dataclass(frozen=True)
class Fit:
    learned: Learned
    facts: dict[str, Any]  # about the run, as JSON: `parallel`, and perhaps `loss` and `oob`
    history: list[dict[str, float]] = field(default_factory=list)  # each round's metrics
    stored: bytes | None = None  # `learned.to_bytes()`, if that is at hand


@dataclass(frozen=True)
class Algorithm:
    params: type  # a dataclass of `parameter` fields: the keys of `model:`
    file_name: str  # of the learned parameters, in a model folder
    check: Callable[[Any, Inputs | None, Target | None], None]  # the params, by what is known
    fit: Callable[[Any, Any, Compute, Report | None], Fit]  # the problem, then the params
    load: Callable[[bytes], Learned]
    exporters: Mapping[str, str]  # for each format, a module with export(learned, fields) -> bytes
    is_streamed: bool = False  # whether it takes a StreamedProblem, and counts epochs


def algorithm(name: str) -> Algorithm:
    if name not in MODULES:
        raise InputError(f"This shardfit has no algorithm {name!r}. Is it from a newer one?")
    return import_module(MODULES[name]).ALGORITHMS[name]


def usual_shares(importances: dict[str, NDArray[np.float64]]) -> NDArray[np.float64]:
    """Each feature's share of the first measure."""
    usual = next(iter(importances.values()))
    return usual / (usual.sum() or 1.0)
