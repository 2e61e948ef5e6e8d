"""Boosted trees, their automatic blend and random forests as scikit-learn estimators."""

import logging
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from shardfit.algorithms.interface import Fit
from shardfit.algorithms.registry import algorithm
from shardfit.data.folds import N_FINE_FOLDS, stratified
from shardfit.estimators.base import TableEstimator
from shardfit.estimators.kinds import TableClassifier, TableRegressor
from shardfit.parallel.compute import Compute, Forecast
from shardfit.trees.forecast import TableSize, forecast
from shardfit.trees.params import AutoParams, BoostingParams, ForestParams
from shardfit.trees.training import (
    random_forest,  # noqa: F401  # JAX loads now, not in `fit`
    trainer,  # noqa: F401  # JAX loads now, not in `fit`
)

log = logging.getLogger(__name__)


class _TreeEstimator(TableEstimator):
    def _forecast(self, problem: Any, params: Any) -> Forecast | None:
        return forecast(params, TableSize.of_problem(problem))

    def _train(self, problem: Any, params: Any, compute: Compute) -> Fit:
        if algorithm(self._algorithm).needs_folds(params):
            rows, has_classes = problem.sets["train"], bool(problem.fields.target.classes)
            classes = (rows.target * has_classes).astype(np.int64)
            folds = stratified(rows.numbers, classes, N_FINE_FOLDS, problem.seed).astype(np.int8)
            problem = replace(problem, sets=problem.sets | {"train": replace(rows, fold=folds)})
        return super()._train(problem, params, compute)


@dataclass(kw_only=True, eq=False, repr=False)
class _Auto(_TreeEstimator, AutoParams):
    _algorithm: ClassVar[str] = "auto"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        facts = self._fit(X, y, sample_weight).facts
        self.leaderboard_ = facts["leaderboard"]
        for warning in facts.get("warnings", ()):
            log.warning("%s", warning)
        return self

    def _forecast(self, problem: Any, params: Any) -> Forecast | None:
        return None  # its fit chooses the device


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


class AutoClassifier(TableClassifier, _Auto):
    """Boosted trees with nothing to tune: several settings, fitted on folds and blended.

    `effort` trades time for accuracy. It reads X as `GBTClassifier` does. After a fit,
    `leaderboard_` has the loss of the blend and of each setting, on rows that they did not see.
    """


class AutoRegressor(TableRegressor, _Auto):
    """The same for a number. It takes what `AutoClassifier` takes."""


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
