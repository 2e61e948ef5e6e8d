"""What makes an estimator a classifier or a regressor: how it reads y, and what it predicts."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from shardfit.arrays import roomy_zeros
from shardfit.data.target import Target
from shardfit.errors import InputError, listing

_FEW_LABELS = 20


class TableClassifier(ClassifierMixin):
    # Each class's place in the model, if `start_from` gave it another order. scikit-learn's
    # metrics need `classes_` sorted.
    _places: NDArray[Any] | None = None

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        return self._predict(X) if self._places is None else self._predict(X)[:, self._places]

    def predict(self, X: Any) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _fit_target(self, y: Any) -> Target:
        y = column_or_1d(y)
        assert_all_finite(y, input_name="y")
        labels, _ = _distinct(y)
        # Among many labels, scikit-learn also looks at how often they repeat.
        check_classification_targets(labels if len(labels) <= _FEW_LABELS else y)
        self.classes_, self._places = np.unique(labels), None
        names = [str(label) for label in self.classes_]
        return Target("y", "category", "multiclass" if len(names) > 2 else "binary", names)

    def _follow_target(self, target: Target, earlier: Target) -> Target:
        if (ordered := target.ordered_like(earlier)) != target:
            self._places = np.array([ordered.class_of(label) for label in target.classes])
        return ordered

    def _encode_target(self, y: Any) -> NDArray[np.float64]:
        labels, codes = _distinct(column_or_1d(y, warn=True))
        numbers = np.searchsorted(self.classes_, labels).clip(max=len(self.classes_) - 1)
        if len(unknown := np.unique(labels[self.classes_[numbers] != labels])):
            raise InputError(f"eval_set has labels that y lacks: {listing(unknown.tolist())}.")
        numbers = numbers if self._places is None else self._places[numbers]
        encoded = roomy_zeros(codes.shape, np.float64)
        return numbers.astype(np.float64).take(codes, out=encoded, mode="clip")


class TableRegressor(RegressorMixin):
    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._predict(X)[:, 0]

    def _fit_target(self, y: Any) -> Target:
        return Target("y", "number", "regression")

    def _encode_target(self, y: Any) -> NDArray[np.float64]:
        y = column_or_1d(y, dtype=np.float64, warn=True)
        assert_all_finite(y, input_name="y")
        return y


def _distinct(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Some labels, and each row's place among them. Hashing finds them far sooner than sorting."""
    if y.dtype.kind in "biufO":
        with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
            column = pa.array(y.view(np.uint8) if y.dtype == bool else y)
            if not column.null_count and (y.dtype != object or column.type == pa.string()):
                encoded = column.dictionary_encode()
                if y.dtype != object:
                    return encoded.dictionary.to_numpy().view(y.dtype), encoded.indices.to_numpy()
                codes, some_row = encoded.indices.to_numpy(), np.empty(len(encoded.dictionary), int)
                some_row[codes] = np.arange(len(y))
                return y[some_row], codes  # from y itself, so that a label keeps its type
    return y, np.arange(len(y))
