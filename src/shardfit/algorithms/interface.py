"""All that the pipeline knows of an algorithm. A new one is a folder, and a line in MODULES."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from shardfit.data.target import Target
from shardfit.data.values import Column
from shardfit.errors import InputError
from shardfit.fields.binned import BinnedRows
from shardfit.fields.meta import FieldMeta, Inputs
from shardfit.parallel.checkpoints import NO_CHECKPOINTS, Checkpoints
from shardfit.parallel.compute import Compute, Forecast

if TYPE_CHECKING:
    import pyarrow as pa

    from shardfit.algorithms.streams import Stream
    from shardfit.data.dialect import Dialect
    from shardfit.data.rejects import Rejects
    from shardfit.data.settings import TableSettings
    from shardfit.storage.store import Draft, Folder

# Each module has ALGORITHMS. They go by name, so that one's code is not in another's cache keys.
MODULES = {
    "gbt": "shardfit.trees.algorithm",
    "rf": "shardfit.trees.algorithm",
    "nn": "shardfit.nets.algorithm",
    "lda": "shardfit.topics.algorithm",
    "pca": "shardfit.pca.algorithm",
}

# Called after each round or epoch with its number, the most there can be, and its metrics.
Report = Callable[[int, int, dict[str, float]], None]
# Called with a name and a model, for each that is to be saved while training goes on.
KeepInterim = Callable[[str, "Learned"], None]


@dataclass(frozen=True)
class Problem:
    """On a cluster, the sets hold this process's run of the rows, which may be empty."""

    fields: FieldMeta
    sets: dict[str, BinnedRows]  # "train", and perhaps "valid"
    seed: int
    start_from: "Learned | None" = None  # a model of the same algorithm and fields, to add to
    checkpoints: Checkpoints = NO_CHECKPOINTS


@dataclass(frozen=True)
class StreamedProblem:
    fields: FieldMeta
    sets: "dict[str, Stream]"  # "train", and perhaps "valid"
    seed: int
    keep_interim: KeepInterim
    checkpoints: Checkpoints = NO_CHECKPOINTS


class TableSize(NamedTuple):
    """Of the binned training rows."""

    n_rows: int
    bin_bytes: int


class Storable(Protocol):
    """An algorithm's trained parameters."""

    @property
    def digest(self) -> str: ...

    def to_bytes(self) -> bytes: ...


class Learned(Storable, Protocol):
    """Trained parameters that predict a target."""

    def predict(self, fields: FieldMeta, columns: Sequence[Column]) -> NDArray[np.float64]:
        """(rows, classes) probabilities, or (rows, targets) values."""

    def importances(self, n_features: int) -> dict[str, NDArray[np.float64]]:
        """A value for each feature, by each measure. The first measure is the usual one."""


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
    forecast: Callable[[Any, FieldMeta, TableSize], Forecast | None] | None = None  # of the params


class Scoring(Protocol):
    """Turns raw rows into the columns that `score` gives: a row for each, in order."""

    schema: "pa.Schema"
    unseen: Counter[str]  # what `warn` tells; those of several scorers add up

    def score_frame(self, rows: Any) -> "pa.RecordBatch": ...

    def open_files(self, urls: Sequence[str]) -> Any:
        """Whatever `score_files` and `describe` need."""

    def score_files(self, files: Any, rejects: "Rejects") -> "Iterator[pa.RecordBatch]": ...

    def describe(self, files: Any) -> str:
        """Ends the sentence "The data was read as"."""

    def warn(self, source: str) -> None:
        """Logs what was amiss in all the rows that it has scored."""


class Source(NamedTuple):
    """What `data:` says."""

    urls: dict[str, list[str]]  # for "train", and perhaps "valid" and "test"
    settings: "TableSettings"


class Stored(NamedTuple):
    """What a job's earlier steps wrote."""

    prepared: "Folder"
    binned: "Folder"
    seed: int
    checkpoints: Checkpoints = NO_CHECKPOINTS


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What a step has to tell, as JSON. It is told again when the step comes from the cache."""

    notes: list[str] = field(default_factory=list)  # whole sentences
    warnings: list[str] = field(default_factory=list)
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # for Prefect, by title
    # These go into `--json`: the first two from `prepare`, and the last from `evaluate`.
    rows: dict[str, int] = field(default_factory=dict)  # by set
    left_out: dict[str, dict[str, int]] = field(default_factory=dict)  # by input, then reason
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)  # by set


@dataclass(frozen=True)
class Outcome:
    """A `Fit` with no target."""

    learned: Any  # a Storable
    facts: dict[str, Any]  # about the run, as JSON: `parallel`, and perhaps `notes` and `warnings`
    history: list[dict[str, float]] = field(default_factory=list)
    files: Mapping[str, bytes] = field(default_factory=dict)  # more for the model's folder


@dataclass
class NoParams:
    """For a step that depends on no key of `model:`."""


class NoTarget(ABC):
    """An algorithm with no target. It does each step's work, and `steps/no_target.py` the rest."""

    params: type  # a dataclass of `parameter` fields: the keys of `model:`
    prepare_params: type = NoParams  # a base of `params`: the keys that `prepare` is given
    bin_params: type = NoParams  # likewise
    data_keys: tuple[str, ...] = ()  # those of `data:` that it takes, besides paths and dialect
    valid_share = 0.0  # the default of `data.valid`
    formats: tuple[str, ...] = ()  # all that it can export, and the default of `export`
    file_name: str  # of the learned parameters, in a model folder
    unit: str  # what its progress counts, such as "sweep"

    @abstractmethod
    def check(self, source: Source, params: Any) -> Findings:
        """Reads the head of the data, and raises InputError if the job cannot suit it."""

    def fingerprints(self, source: Source) -> dict[str, Any]:
        """What else `prepare` depends on, besides the data's content and the keys of `data:`."""
        return {}

    @abstractmethod
    def prepare(self, source: Source, params: Any, draft: "Draft") -> Findings:
        """Writes the raw files in a form of its own, and any malformed rows as `rejects.csv`."""

    def bin(self, prepared: "Folder", params: Any, draft: "Draft") -> Findings:
        """Writes what it must learn of the training rows before it fits, such as a vocabulary."""
        return Findings()

    def cpu_workers(self, binned: "Folder") -> int:
        """The default of `compute.workers`, where there is no GPU."""
        return 1

    @abstractmethod
    def fit(self, stored: Stored, params: Any, compute: Compute, report: Report) -> Outcome:
        """Runs in a child process, or in each of a cluster's. Scoring has only what it learns."""

    @abstractmethod
    def load(self, content: bytes) -> Storable: ...

    @abstractmethod
    def evaluate(self, learned: Any, stored: Stored, draft: "Draft") -> Findings:
        """Finds the metrics. What it writes goes into the model's folder."""

    def export(self, learned: Any, name: str, prepared: "Folder") -> tuple[bytes, dict[str, Any]]:
        """One of `formats`, and its parity check's `rows_checked` and `largest_difference`."""
        raise NotImplementedError

    @abstractmethod
    def scoring(self, learned: Any, dialect: "Dialect") -> Scoring: ...


def algorithm(name: str) -> Algorithm:
    """One that has a target."""
    chosen = any_algorithm(name)
    if isinstance(chosen, NoTarget):
        raise InputError(f"This needs a model with a target, but the algorithm {name} has none.")
    return chosen


def without_target(name: str) -> NoTarget | None:
    chosen = any_algorithm(name)
    return chosen if isinstance(chosen, NoTarget) else None


def any_algorithm(name: str) -> Algorithm | NoTarget:
    if name not in MODULES:
        raise InputError(f"This shardfit has no algorithm {name!r}. Is it from a newer one?")
    return import_module(MODULES[name]).ALGORITHMS[name]


def usual_shares(importances: dict[str, NDArray[np.float64]]) -> NDArray[np.float64]:
    """Each feature's share of the first measure."""
    usual = next(iter(importances.values()))
    return usual / (usual.sum() or 1.0)
