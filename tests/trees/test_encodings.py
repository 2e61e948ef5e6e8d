"""Target statistics and crosses: their values, that no label leaks, and what they gain."""

import numpy as np
import pandas as pd
import pytest
from helpers import features_and_target, thorough
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.metrics import roc_auc_score

from shardfit import GBTClassifier, GBTRegressor, InputError
from shardfit.algorithms.problem import Problem
from shardfit.data.target import Target
from shardfit.fields.binned import BinnedRows
from shardfit.fields.meta import Field, FieldMeta
from shardfit.trees.encodings import places_of
from shardfit.trees.forest import Forest
from shardfit.trees.training import target_statistics
from shardfit.trees.training.target_statistics import N_FOLDS, TargetStatistics

ENCODED = {"target_statistics": True, "crosses": 3}


def statistics_of(codes, y, weight=None, folds=None):
    folds = np.arange(len(y)) % 40 if folds is None else folds
    field = Field("c", "feature", "category", categories=list(map(str, range(codes.max()))))
    rows = BinnedRows(np.arange(len(y)), codes[:, None], y, weight, folds)
    fields = FieldMeta([field], Target("y", "number", "regression"), [])
    return TargetStatistics(Problem(fields, {"train": rows}, 0), rows)


def test_a_mean_is_the_weighted_one_and_a_training_row_gets_that_of_the_other_folds():
    random = np.random.default_rng(0)
    codes, weight = random.integers(1, 30, 3000), random.uniform(0.1, 5, 3000)
    y = 100 + 7 * random.normal(size=30)[codes] + random.normal(size=3000)
    encoding, own = statistics_of(codes, y, weight).encode([0])

    centred = y - np.average(y, weights=weight)
    weight /= weight.mean()
    weighed = weight * centred / np.sqrt(np.average(centred**2, weights=weight))
    table = pd.DataFrame({"sum": weighed, "weight": weight})
    whole = table.groupby(codes).transform("sum")
    rest = whole - table.groupby([codes, np.arange(3000) % 40 % N_FOLDS]).transform("sum")
    for found, sums in ((encoding.look_up(codes[:, None]), whole), (own, rest)):
        means = sums["sum"] / (sums.weight + 1)  # the least pull, as categories differ so much
        expected = 1 + np.searchsorted(target_statistics._MEAN_EDGES, means)
        np.testing.assert_array_equal(found[:, 0], expected)


def test_a_rows_own_label_does_not_move_its_statistic():
    random = np.random.default_rng(0)
    codes, y = random.integers(1, 500, 2000), random.integers(2, size=2000) * 1.0
    swapped = y.copy()
    own_fold = np.flatnonzero(np.arange(2000) % 40 % N_FOLDS == 0)
    swapped[own_fold] = random.permutation(y[own_fold])
    before, after = (statistics_of(codes, x).encode([0])[1] for x in (y, swapped))
    np.testing.assert_array_equal(before[own_fold], after[own_fold])
    assert (before != after).any()


@pytest.mark.parametrize("folds", [[0], [0, 13], [0, 13, 26]], ids=len)
def test_a_few_periods_still_give_each_row_a_mean_of_others(folds):
    codes = np.random.default_rng(0).integers(1, 10, 900)
    own = statistics_of(codes, 1.0 * codes, folds=np.resize(folds, 900)).encode([0])[1]
    assert np.corrcoef(own[:, 0], codes)[0, 1] > 0.95


def test_categories_far_out_in_a_skewed_target_stay_apart():
    X = pd.DataFrame({"item": np.resize(np.arange(100), 5000).astype(str)})
    y = np.resize([2000.0, 3000, 4000, 5000, *[100] * 96], 5000)
    found = GBTRegressor(target_statistics=True, rounds=80).fit(X, y).predict(X[:5])
    np.testing.assert_allclose(found, y[:5], rtol=0.02)


def test_a_table_keeps_only_its_commonest_keys(monkeypatch):
    monkeypatch.setattr(target_statistics, "_MOST_KEYS", 2)
    codes = np.repeat([1, 2, 3, 4], [50, 300, 20, 200])
    encoding, own = statistics_of(codes, 1.0 * codes).encode([0])
    assert encoding.keys.tolist() == [2, 4]
    assert (own[np.isin(codes, [1, 3])] == encoding.look_up(np.array([[0]]))).all()


@given(st.sets(st.integers(0, 50)), st.lists(st.integers(0, 60) | st.just(2**40), max_size=40))
def test_a_key_is_found_or_takes_the_last_place(known, keys):
    known = sorted(known)
    found = places_of(np.array(keys, np.int64), np.array(known, np.int64))
    assert found.tolist() == [known.index(x) if x in known else len(known) for x in keys]


def test_identifiers_with_no_signal_teach_nothing():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {x: random.integers(n, size=9000).astype(str) for x, n in (("a", 2000), ("b", 30))}
    )
    y = random.integers(2, size=len(X))
    model = GBTClassifier(rounds=30, max_depth=2, **ENCODED).fit(X[:6000], y[:6000])
    assert model.predict_proba(X[6000:])[:, 1].std() < 0.05  # a leak would make it sure
    assert [x.sources.tolist() for x in model._learned.encodings] == [[0], [1]]


def test_a_cross_is_found_where_neither_column_tells_anything_alone():
    random = np.random.default_rng(0)
    shop, month = random.integers(40, size=9000), random.integers(12, size=9000)
    effects = random.choice([-1.5, 1.5], (40, 12))
    y = effects[shop, month] + random.logistic(size=9000) > 0
    X = pd.DataFrame(
        {"noise": random.integers(20, size=9000), "shop": shop.astype(str), "month": month}
    )
    plain, crossed = (
        GBTClassifier(rounds=30, max_depth=2, crosses=n).fit(X[:6000], y[:6000]) for n in (0, 1)
    )
    assert [x.sources.tolist() for x in crossed._learned.encodings] == [[1, 2]]
    aucs = [roc_auc_score(y[6000:], x.predict_proba(X[6000:])[:, 1]) for x in (plain, crossed)]
    assert aucs[0] < 0.72 < 0.78 < aucs[1]
    assert crossed.feature_importances_[1:] == pytest.approx([0.5, 0.5], abs=0.05)

    monotone = GBTClassifier(rounds=30, increasing=["month"], **ENCODED).fit(X, y)
    by_month = [monotone.predict_proba(X[:200].assign(month=x))[:, 1] for x in range(12)]
    assert np.diff(by_month, axis=0).min() >= 0


def test_the_tables_are_stored_and_are_in_the_digest():
    X, y = features_and_target("multiclass")
    model = GBTClassifier(rounds=3, target_statistics=True).fit(X, y)
    forest, (encoding,) = Forest.from_bytes(model._learned.to_bytes()), model._learned.encodings
    assert encoding.width == 3 + 1
    assert forest.digest == model.digest_
    forest = Forest.from_bytes(model._learned.to_bytes())
    forest.encodings[0].table[0, 0] += 1
    assert forest.digest != model.digest_


@thorough
def test_workers_kernels_and_storage_give_the_same_trees():
    X, y = features_and_target("binary", n_rows=3000)
    keys = {"rounds": 5, "random_thresholds": 2, "learning_rate": None, **ENCODED}
    ways = [{}, {"workers": 3}, {"workers": 2, "parallel": "feature"}, {"kernels": "plain"}]
    assert len({GBTClassifier(**keys, **way).fit(X, y, X.age).digest_ for way in ways}) == 1
    numbers = X[["amount", "gappy"]].clip(1).to_numpy() - 1
    keys = {"rounds": 5, "random_thresholds": 2}
    dense, sparse = (GBTClassifier(**keys).fit(x, y) for x in (numbers, csr_array(numbers)))
    assert dense.digest_ == sparse.digest_ != GBTClassifier(rounds=5).fit(numbers, y).digest_


def test_the_automatic_rate_follows_the_rows():
    X = np.random.default_rng(0).normal(size=(160_000, 1))
    for n_rows, rate in ((100, 0.04), (160_000, 0.1)):
        found, expected = (
            GBTRegressor(rounds=1, learning_rate=x).fit(X[:n_rows], X[:n_rows, 0])
            for x in (None, rate)
        )
        assert found.digest_ == expected.digest_


def test_a_model_with_tables_cannot_be_continued():
    X, y = features_and_target("regression")
    plain, encoded = GBTRegressor(rounds=2), GBTRegressor(rounds=2, target_statistics=True)
    for first, second in ((plain, encoded), (encoded, plain)):
        with pytest.raises(InputError, match="start_from cannot be used with target_statistics"):
            second.fit(X, y, start_from=first.fit(X, y))
