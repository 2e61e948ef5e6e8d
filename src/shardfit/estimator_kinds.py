"""What makes an estimator a classifier or a regressor: how it reads y, and what it predicts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from shardfit.data.target import Target
from shardfit.errors import InputError, listing


class TableClassifier(ClassifierMixin):
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        return self._predict(X)

    def predict(self, X: Any) -> NDArray[Any]:
        likeliest = self._predict(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _fit_target(self, y: Any) -> Target:
        y = column_or_1d(y)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        names = [str(label) for label in self.classes_]
        return Target("y", "category", "multiclass" if len(names) > 2 else "binary", names)

    def _encode_target(self, y: Any) -> NDArray[np.float64]:
        y = column_or_1d(y, warn=True)
        numbers = np.searchsorted(self.classes_, y).clip(max=len(self.classes_) - 1)
        if len(unknown := np.unique(y[self.classes_[numbers] != y])):
            raise InputError(f"eval_set has labels that y lacks: {listing(unknown.tolist())}.")
        return numbers.astype(np.float64)


class TableRegressor(RegressorMixin):
    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._predict(X)[:, 0]

    def _fit_target(self, y: Any) -> Target:
        return Target("y", "number", "regression")

    def _encode_target(self, y: Any) -> NDArray[np.float64]:
        y = column_or_1d(y, dtype=np.float64, warn=True)
        assert_all_finite(y, input_name="y")
        return y
