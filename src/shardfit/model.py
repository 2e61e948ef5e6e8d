"""A trained model: field meta and learned parameters, which together score raw rows."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.algorithms import Fit, Learned, Scoring, algorithm, without_target
from shardfit.data.conventions import Conventions
from shardfit.data.dialect import Dialect, Expected
from shardfit.data.files import find_files
from shardfit.data.frames import frame_batch, matrix_batch
from shardfit.data.notation import settle_notation, with_notation
from shardfit.data.reader import TableFile, describe_files, read_batches
from shardfit.data.rejects import Rejects
from shardfit.data.values import Column
from shardfit.errors import InputError
from shardfit.fields import meta
from shardfit.fields.meta import FieldMeta
from shardfit.fields.transforms import transformed, transformed_names
from shardfit.fields.unseen import count_unseen, warn_of_unseen
from shardfit.pointer import model_folder
from shardfit.store import Draft, Folder, absolute, check_format, to_json

log = logging.getLogger(__name__)

FORMAT = 1


@dataclass(frozen=True, repr=False)
class Model:
    """Open one with `shardfit.load`. Its public parts are `score`, `transform` and `digest`."""

    _algorithm: str
    _fields: Any  # FieldMeta, or None where there is no target
    _learned: Any

    def __repr__(self) -> str:
        subject = f" of {self._fields.target.name!r}" if self._fields else ""
        return f"<shardfit {self._algorithm} model{subject}>"

    @property
    def digest(self) -> str:
        """A hash of the learned parameters alone."""
        return self._learned.digest

    def score(self, rows: Any, **dialect: Any) -> Any:
        """Scores a data frame, an Arrow table or a path, matching columns by name.

        A model of libsvm data scores a path, or a SciPy matrix whose column i is index i.
        Keywords such as `decimal=","` say how the rows are written, as those keys of `data:` do.

        Returns a pandas frame with one row each: `score`, or for multiclass `label` and one
        `score_<class>` each. An algorithm with no target has columns of its own.
        """
        return self._apply(scorer_of(self, _dialect(dialect)), rows)

    def transform(self, rows: Any, **dialect: Any) -> Any:
        """Takes what `score` takes, and returns the features as their transforms give them."""
        if self._fields is None:
            raise InputError(f"A {self._algorithm} model has no field transforms. Use `score`.")
        return self._apply(_Transformer(self._fields, self._learned, _dialect(dialect)), rows)

    @staticmethod
    def _apply(scorer: Scoring, rows: Any) -> Any:
        if isinstance(rows, str | os.PathLike):
            files = scorer.open_files(find_files(absolute(rows), "rows"))
            batches = list(scorer.score_files(files, Rejects(allowed_share=0)))
            log.info("%s was read as %s.", rows, scorer.describe(files))
        else:
            batches = [scorer.score_frame(rows)]
        scorer.warn("the rows")
        scores = pa.Table.from_batches(batches, scorer.schema).to_pandas()
        return scores.set_axis(rows.index) if hasattr(rows, "iloc") else scores


def scorer_of(model: Model, dialect: Dialect) -> Scoring:
    if chosen := without_target(model._algorithm):
        return chosen.scoring(model._learned, dialect)
    return Scorer(model._fields, model._learned, dialect)


class Scorer:
    """Scores batches into the columns that users get."""

    def __init__(self, fields: FieldMeta, learned: Learned, dialect: Dialect) -> None:
        self._fields, self._learned, self._dialect = fields, learned, dialect
        self._types = {field.name: field.type or "number" for field in self._fields.features}
        self._conventions = self._fields.conventions or Conventions()
        self.unseen: Counter[str] = Counter()  # categories and indices that the model lacks
        self.schema = self._columns(np.empty((0, len(self._fields.target.classes) or 1))).schema

    def score_frame(self, rows: Any) -> pa.RecordBatch:
        if self._fields.vector:
            batch = matrix_batch(rows, *self._types)
        else:
            batch = frame_batch(rows, list(self._types))
            batch = with_notation(batch, self._types, self._dialect, self._conventions)
        return self._score(self._fields.columns_of(batch))

    def open_files(self, urls: Sequence[str]) -> list[TableFile]:
        expected = Expected(list(self._types), self._conventions, bool(self._fields.vector))
        files = [TableFile(x, self._dialect, expected) for x in urls if x != self._dialect.header]
        if not any(file.names for file in files):
            raise InputError(f"{urls[0]} is empty.")
        settle_notation(files, self._types, self._fields.missing, self._dialect, self._conventions)
        return files

    def score_files(self, files: Sequence[TableFile], rejects: Rejects) -> Iterator[pa.RecordBatch]:
        for batch in read_batches(files, list(self._types)):
            yield self._score(*rejects.screen(batch, self._fields.columns_of))
        rejects.check_share()

    def describe(self, files: Sequence[TableFile]) -> str:
        return describe_files(files)

    def warn(self, source: str) -> None:
        warn_of_unseen(self.unseen, source)

    def _score(self, columns: list[Column], malformed: Sequence[int] = ()) -> pa.RecordBatch:
        """A malformed row keeps its place, with NaN for a score and no label."""
        self.unseen += count_unseen(self._fields.features, columns)
        predicted = self._learned.predict(self._fields, columns)
        if malformed:
            predicted = predicted.copy()
            predicted[list(malformed)] = np.nan
        return self._columns(predicted)

    def _columns(self, predicted: NDArray[np.float64]) -> pa.RecordBatch:
        target = self._fields.target
        if target.task != "multiclass":
            return pa.record_batch({"score": predicted[:, -1]})
        scores = {f"score_{name}": predicted[:, at] for at, name in enumerate(target.classes)}
        labels = pa.array(target.classes).take(
            pa.array(predicted.argmax(axis=1), mask=np.isnan(predicted[:, 0]))
        )
        return pa.record_batch({"label": labels, **scores})


class _Transformer(Scorer):
    def __init__(self, fields: FieldMeta, learned: Learned, dialect: Dialect) -> None:
        super().__init__(fields, learned, dialect)
        names = transformed_names(self._fields.features)
        self.schema = pa.schema([(name, pa.float32()) for name in names])

    def _score(self, columns: list[Column], malformed: Sequence[int] = ()) -> pa.RecordBatch:
        self.unseen += count_unseen(self._fields.features, columns)
        return pa.record_batch(list(transformed(self._fields.features, columns).T), self.schema)


def _dialect(keys: dict[str, Any]) -> Dialect:
    if isinstance(header := keys.get("header"), str | os.PathLike):
        keys["header"] = absolute(header)
    return Dialect(**keys)


def load(folder: str | os.PathLike[str]) -> Model:
    """Opens a model folder, or the published model of a job's folder, `<output>/<name>`."""
    found = model_folder(absolute(folder))
    name = _algorithm_of(found)
    if chosen := without_target(name):
        return Model(name, None, chosen.load(found.read(chosen.file_name)))
    return Model(*read_parts(found))


def read_parts(folder: Folder) -> tuple[str, FieldMeta, Learned]:
    chosen = algorithm(name := _algorithm_of(folder))
    fields = FieldMeta.from_json(folder.read(meta.FILE_NAME))
    return name, fields, chosen.load(folder.read(chosen.file_name))


def write_parts(draft: Draft, name: str, fields: FieldMeta, fit: Fit, **facts: Any) -> None:
    draft.write(meta.FILE_NAME, fields.to_json())
    draft.write(algorithm(name).file_name, fit.stored or fit.learned.to_bytes())
    write_header(draft, name, fit.learned.digest, **facts)


def write_header(draft: Draft, name: str, digest: str, **facts: Any) -> None:
    header = {"format": FORMAT, "algorithm": name, "digest": digest, **facts}
    draft.write("model.json", to_json(header))


def _algorithm_of(folder: Folder) -> str:
    header = folder.read_json("model.json")
    check_format(header, FORMAT, folder.path("model.json"))
    return header["algorithm"]
