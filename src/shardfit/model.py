"""A trained model: field meta and learned parameters, which together score raw rows."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit import pointer
from shardfit.algorithms import Bagged, Fit, Learned, algorithm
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
from shardfit.store import Draft, Folder, absolute, check_format, to_json

log = logging.getLogger(__name__)

FORMAT = 1


@dataclass(frozen=True, repr=False)
class Model:
    """Open one with `shardfit.load`. Its public parts are `score`, `transform` and `digest`."""

    _algorithm: str
    _fields: FieldMeta
    _learned: Learned

    def __repr__(self) -> str:
        return f"<shardfit {self._algorithm} model of {self._fields.target.name!r}>"

    @property
    def digest(self) -> str:
        """A hash of the learned parameters alone."""
        return self._learned.digest

    def score(self, rows: Any, *, bags: bool = False, **dialect: Any) -> Any:
        """Scores a data frame, an Arrow table or a path, matching columns by name.

        A model of libsvm data scores a path, or a SciPy matrix whose column i is index i.
        Keywords such as `decimal=","` say how the rows are written, as those keys of `data:` do.

        Returns a pandas frame with one row each: `score`, or for multiclass `label` and one
        `score_<class>` each, or one `score_<target>` for each of several targets. With `bags`,
        nets also give each bag's own scores, as `bag_1_score` and so on.
        """
        return self._apply((BagScorer if bags else Scorer)(self, _dialect(dialect)), rows)

    def transform(self, rows: Any, **dialect: Any) -> Any:
        """Takes what `score` takes, and returns the features as their transforms give them."""
        return self._apply(_Transformer(self, _dialect(dialect)), rows)

    def _dialect_for(self, urls: Sequence[str], given: Dialect) -> Dialect:
        """Another tool's model may know more of how its files are written."""
        return given

    @staticmethod
    def _apply(scorer: "Scorer", rows: Any) -> Any:
        if isinstance(rows, str | os.PathLike):
            files = scorer.open_files(find_files(absolute(rows), "rows"))
            batches = list(scorer.score_files(files, Rejects(allowed_share=0)))
            log.info("%s was read as %s.", rows, describe_files(files))
        else:
            batches = [scorer.score_frame(rows)]
        warn_of_unseen(scorer.unseen, "the rows")
        scores = pa.Table.from_batches(batches, scorer.schema).to_pandas()
        return scores.set_axis(rows.index) if hasattr(rows, "iloc") else scores


class Scorer:
    """Scores batches into the columns that users get."""

    def __init__(self, model: Model, dialect: Dialect) -> None:
        self._fields, self._learned, self._dialect = model._fields, model._learned, dialect
        self._dialect_for = model._dialect_for
        self._types = {field.name: field.type or "number" for field in self._fields.features}
        self._conventions = self._fields.conventions or Conventions()
        self.unseen: Counter[str] = Counter()  # categories and indices that the model lacks
        self.schema = self._columns(np.empty((0, self._fields.target.n_scores))).schema

    def score_frame(self, rows: Any) -> pa.RecordBatch:
        if self._fields.vector:
            batch = matrix_batch(rows, *self._types)
        else:
            batch = frame_batch(rows, list(self._types))
            batch = with_notation(batch, self._types, self._dialect, self._conventions)
        return self._score(self._fields.columns_of(batch))

    def open_files(self, urls: Sequence[str]) -> list[TableFile]:
        expected = Expected(list(self._types), self._conventions, bool(self._fields.vector))
        dialect = self._dialect_for(urls, self._dialect)
        files = [TableFile(x, dialect, expected) for x in urls if x != dialect.header]
        if not any(file.names for file in files):
            raise InputError(f"{urls[0]} is empty.")
        settle_notation(files, self._types, self._fields.missing, self._dialect, self._conventions)
        return files

    def score_files(self, files: Sequence[TableFile], rejects: Rejects) -> Iterator[pa.RecordBatch]:
        for batch in read_batches(files, list(self._types)):
            yield self._score(*rejects.screen(batch, self._fields.columns_of))
        rejects.check_share()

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
        if target.others:
            named = zip(target.each, predicted.T, strict=True)
            return pa.record_batch({f"score_{own.name}": scores for own, scores in named})
        if target.task != "multiclass":
            return pa.record_batch({"score": predicted[:, -1]})
        scores = {f"score_{name}": predicted[:, at] for at, name in enumerate(target.classes)}
        labels = pa.array(target.classes).take(
            pa.array(predicted.argmax(axis=1), mask=np.isnan(predicted[:, 0]))
        )
        return pa.record_batch({"label": labels, **scores})


class BagScorer(Scorer):
    """Adds the scores that each bag would give alone."""

    def __init__(self, model: Model, dialect: Dialect) -> None:
        if not isinstance(model._learned, Bagged):
            raise InputError(f"Only nets keep their bags apart, and this is {model._algorithm}.")
        super().__init__(model, dialect)
        self._bags = model._learned
        self._names = [name for name in self.schema.names if name != "label"]
        for bag, name in product(range(self._bags.n_bags), self._names):
            self.schema = self.schema.append(pa.field(f"bag_{bag + 1}_{name}", pa.float64()))

    def _score(self, columns: list[Column], malformed: Sequence[int] = ()) -> pa.RecordBatch:
        by_bag = self._bags.predict_bags(self._fields, columns)
        by_bag[list(malformed)] = np.nan
        arrays = super()._score(columns, malformed).columns
        for predicted in by_bag.swapaxes(0, 1):
            arrays += self._columns(predicted).select(self._names).columns
        return pa.record_batch(arrays, self.schema)


class _Transformer(Scorer):
    def __init__(self, model: Model, dialect: Dialect) -> None:
        super().__init__(model, dialect)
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
    """Opens a model folder, or the published model of a job's folder, `<output>/<name>`.

    It also opens Shifu's `.nn` files: one, a folder of them, or their model set or request.
    """
    url = absolute(folder)
    if not any(map(Folder(url).has, ("model.json", pointer.FILE_NAME))):
        # By name, so that it stays out of the cache keys of the steps that import this module.
        return import_module("shardfit.foreign.net_files").load_foreign(url)
    return Model(*read_parts(pointer.model_folder(url)))


def read_parts(folder: Folder) -> tuple[str, FieldMeta, Learned]:
    header = folder.read_json("model.json")
    check_format(header, FORMAT, folder.path("model.json"))
    chosen = algorithm(header["algorithm"])
    fields = FieldMeta.from_json(folder.read(meta.FILE_NAME))
    return header["algorithm"], fields, chosen.load(folder.read(chosen.file_name))


def write_parts(draft: Draft, name: str, fields: FieldMeta, fit: Fit, **facts: Any) -> None:
    draft.write(meta.FILE_NAME, fields.to_json())
    draft.write(algorithm(name).file_name, fit.stored or fit.learned.to_bytes())
    header = {"format": FORMAT, "algorithm": name, "digest": fit.learned.digest, **facts}
    draft.write("model.json", to_json(header))
