"""Boosted trees and random forests as scikit-learn estimators."""

from dataclasses import dataclass
from typing import Any, ClassVar

from sklearn.utils.validation import check_is_fitted

from shardfit.estimators.base import TableEstimator
from shardfit.estimators.kinds import TableClassifier, TableRegressor
from shardfit.fields.sparse import n_bytes
from shardfit.parallel.compute import Forecast
from shardfit.trees.forecast import TableSize, forecast
from shardfit.trees.params import BoostingParams, ForestParams
from shardfit.trees.training import (
    random_forest,  # noqa: F401  # JAX loads now, not in `fit`
    trainer,  # noqa: F401  # JAX loads now, not in `fit`
)


class _TreeEstimator(TableEstimator):
    def _forecast(self, problem: Any, params: Any) -> Forecast | None:
        rows = problem.sets["train"]
        return forecast(params, TableSize(problem.fields, len(rows), n_bytes(rows.bins)))


@dataclass(kw_only=True, eq=False, repr=False)
class _Boosted(_TreeEstimator, BoostingParams):
    _algorithm: ClassVar[str] = "gbt"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        eval_set: Any = None,
        start_from: Any = None,
    ) -> Any:
        """`eval_set` is (X, y) or (X, y, sample_weight): the rows that judge each round.

        `start_from` is a fitted estimator, a model or a model's folder, to add rounds to.
        """
        self.history_ = self._fit(X, y, sample_weight, eval_set, start_from).history
        return self

    @property
    def n_iter_(self) -> int:
        """The number of rounds that were kept."""
        forest: Any = self._learned
        return forest.n_rounds


@dataclass(kw_only=True, eq=False, repr=False)
class _Forest(_TreeEstimator, ForestParams):
    _algorithm: ClassVar[str] = "rf"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        self.oob_metrics_ = self._fit(X, y, sample_weight).facts.get("oob", {})
        return self

    @property
    def oob_score_(self) -> float:
        """What `score` gives, but with each row scored by the trees that did not draw it."""
        check_is_fitted(self)
        for name in ("accuracy", "r2"):
            if name in self.oob_metrics_:
                return self.oob_metrics_[name]
        raise AttributeError("There is no oob_score_: no row was left out, or y is constant.")


class GBTClassifier(TableClassifier, _Boosted):
    """Gradient-boosted trees for two or more classes.

    The arguments are the keys of a job's `model:` and `compute:`, `categorical` and
    `random_state`. X is an array, a SciPy sparse matrix, or a data frame, whose text and category
    columns are categorical.
    """


class GBTRegressor(TableRegressor, _Boosted):
    """Gradient-boosted trees for a number. It takes what `GBTClassifier` takes."""


class RandomForestClassifier(TableClassifier, _Forest):
    """A random forest for two or more classes. It reads X as `GBTClassifier` does."""


class RandomForestRegressor(TableRegressor, _Forest):
    """A random forest for a number. It takes what `RandomForestClassifier` takes."""
