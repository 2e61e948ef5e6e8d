"""What scikit-learn estimators share: reading X, binning it, and choosing where to train."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import jax
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from shardfit.algorithms import Learned, Problem, algorithm
from shardfit.data.columns import ColumnType, stored_type
from shardfit.data.frames import frame_batch
from shardfit.data.labelled import LARGEST
from shardfit.data.target import Target
from shardfit.errors import InputError
from shardfit.fields.binned import BinnedRows, BinnedWriter
from shardfit.fields.binning import assign_bins
from shardfit.fields.fitting import Sampler, fit_feature
from shardfit.fields.meta import Column, Field, FieldMeta, as_column
from shardfit.parallel.compute import Compute, usable_cores
from shardfit.parameters import checked
from shardfit.store import Draft, Folder
from shardfit.training import fit_in_child


@dataclass(kw_only=True, eq=False, repr=False)
class TableEstimator(Compute, BaseEstimator):
    """A subclass also inherits its algorithm's parameters, which makes them its arguments."""

    _algorithm: ClassVar[str]
    random_state: Any = 0

    def fit(self, X: Any, y: Any, sample_weight: Any = None, eval_set: Any = None) -> Any:
        """`eval_set` is (X, y) or (X, y, sample_weight): the rows that early stopping watches."""
        self.__dict__.pop("_learned", None)  # or a failed fit leaves old trees with new labels
        params: Any = checked(algorithm(self._algorithm).params, self)
        compute, seed = checked(Compute, self), self._seed()
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        types, columns = self._read(X, features=None)
        target = self._fit_target(y)
        numbers, encoded, weight = self._labelled(X, y, sample_weight)
        if target.classes and len(np.unique(encoded)) < 2:
            raise InputError("y has only one class with any weight, and a model needs two.")

        sample = numbers[Sampler(seed, len(columns), [numbers]).picks(numbers)]

        def fit_one(name: str, column: Column) -> Field:
            picked = column.take(sample) if isinstance(column, pa.Array) else column[sample]
            return fit_feature(name, types[name], picked, params)

        with ThreadPoolExecutor(compute.threads or usable_cores()) as pool:
            fields = FieldMeta(list(pool.map(fit_one, types, columns)), target, missing=[])

        def binned(columns: list[Column], numbers: Any, *labels: Any) -> BinnedRows:
            bins = assign_bins(fields.features, columns, compute.kernels)
            return BinnedRows(
                numbers, bins if len(numbers) == len(bins) else bins[numbers], *labels
            )

        sets = {"train": binned(columns, numbers, encoded, weight)}
        if eval_set is not None:
            held_X, *held = _one_set(eval_set)
            held_columns = self._read(held_X, fields.features)[1]
            sets["valid"] = binned(held_columns, *self._labelled(held_X, *held))

        self._learned = _fit_anywhere(self._algorithm, Problem(fields, sets, seed), params, compute)
        self._fields = fields
        self.digest_ = self._learned.digest
        self.feature_importances_ = self._learned.importances(len(columns))
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_learned")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _fit_target(self, y: Any) -> Target:
        raise NotImplementedError

    def _encode_target(self, y: Any) -> NDArray[np.float64]:
        raise NotImplementedError

    def _predict(self, X: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        return self._learned.predict(self._fields, self._read(X, self._fields.features)[1])

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _read(
        self, X: Any, features: list[Field] | None
    ) -> tuple[dict[str, ColumnType], list[Column]]:
        """X's columns, with the types of `features` or, while fitting, their own."""
        is_fitting = features is None
        if features and any(field.is_categorical for field in features) and not _is_frame(X):
            raise InputError("This model has categorical columns, so X must be a data frame.")
        if not _is_frame(X):
            options = {"dtype": [np.float64, np.float32], "ensure_all_finite": False}
            X = validate_data(self, X, reset=is_fitting, accept_sparse=True, **options)
            matrix = X.toarray() if hasattr(X, "toarray") else X
            return {f"x{index}": "number" for index in range(X.shape[1])}, list(matrix.T)

        if 0 in X.shape:
            raise InputError(f"X is empty: its shape is {X.shape}.")
        validate_data(self, X, reset=is_fitting, skip_check_array=True)
        names = [str(name) for name in getattr(X, "column_names", None) or X.columns]
        batch = frame_batch(X, names)
        types = {
            name: (features[at].type if features else stored_type(batch.cells[at].type)) or "number"
            for at, name in enumerate(names)
        }
        return types, [as_column(batch.typed(name, types[name])) for name in names]

    def _labelled(
        self, X: Any, y: Any, weight: Any = None
    ) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.float64] | None]:
        """The numbers, targets and weights of the rows whose weight is not zero."""
        target = self._encode_target(y)
        check_consistent_length(X, target)
        if np.abs(target).max() > LARGEST:
            raise InputError("y has values beyond float32's range.")
        if weight is None:
            return np.arange(len(target)), target, None
        weight = check_array(weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
        if weight.shape != target.shape:
            raise InputError(f"sample_weight has the shape {weight.shape}, not {target.shape}.")
        if (weight < 0).any() or not weight.any():
            raise InputError("sample_weight cannot be negative, nor can every weight be zero.")
        if weight.max() > LARGEST:
            raise InputError("sample_weight has values beyond float32's range.")
        numbers = np.flatnonzero(weight)
        return numbers, target[numbers], weight[numbers]


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns")


def _one_set(eval_set: Any) -> Any:
    """Also takes [(X, y)], as LightGBM does."""
    if not isinstance(eval_set[0], tuple):
        return eval_set
    if len(eval_set) > 1:
        raise InputError("eval_set takes one set of rows: (X, y) or (X, y, sample_weight).")
    return eval_set[0]


def _fit_anywhere(name: str, problem: Problem, params: Any, compute: Compute) -> Learned:
    """Trains here, unless that takes more devices than JAX started this process with."""
    chosen = algorithm(name)
    if (compute.workers or 1) <= jax.local_device_count():
        return chosen.fit(problem, params, compute, None)
    with tempfile.TemporaryDirectory(prefix="shardfit-") as scratch:
        draft = Draft(Folder(scratch), "binned")
        writer = BinnedWriter(draft)
        for set_name, rows in problem.sets.items():
            writer.add(set_name, rows)
        writer.close(problem.fields)
        return chosen.load(fit_in_child(name, draft.folder, params, compute, problem.seed, None))
