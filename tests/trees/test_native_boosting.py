"""Rounds that are replayed natively, against those that XLA runs."""

import subprocess
import sys
import threading
from unittest.mock import patch

import jax
import numpy as np
import psutil
import pytest
from helpers import features_and_target, thorough
from scipy.sparse import csr_array

from shardfit import GBTClassifier, GBTRegressor
from shardfit.estimators import base
from shardfit.trees.kernels.replay import Recorder, replay
from shardfit.trees.training import session, trainer

pytestmark = pytest.mark.usefixtures("native")

TEAMS = {}, {"threads": 3}, *({"workers": 3, "parallel": mode} for mode in ("data", "feature"))


def fit(task, is_weighted=False, is_sparse=False, **options):
    X, y = features_and_target(task, n_rows=21_001)
    X = csr_array(X.drop(columns="city").fillna(0).to_numpy(float)) if is_sparse else X
    weight = np.random.default_rng(0).lognormal(size=len(y)) if is_weighted else None
    train, valid = (
        [part[rows] for part in (X, y, weight) if part is not None]
        for rows in (slice(20_000), slice(20_000, None))
    )
    kind, metric = (GBTRegressor, "rmse") if task == "regression" else (GBTClassifier, "logloss")
    model = kind(**{"rounds": 6, "metrics": [metric]} | options)
    return model.fit(*train, eval_set=tuple(valid))


def in_xla(*arguments, **options):
    with patch.object(trainer, "boosts_natively", return_value=False):
        return fit(*arguments, **options)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_trees_and_metrics_have_the_same_bits(task, is_weighted, monkeypatch):
    expected = in_xla(task, is_weighted, row_sample=0.8)
    assert len(expected.history_[-1]) == 3  # the round, and a metric of each set
    monkeypatch.setattr(session, "_compiled", None)
    for team in TEAMS:
        found = fit(task, is_weighted, row_sample=0.8, **team)
        assert (found.digest_, found.history_) == (expected.digest_, expected.history_)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_rate_decays_and_the_fit_stops_at_the_same_rounds(is_sparse):
    keys = {"rounds": 99, "learning_rate": 1, "decay_after": 2, "early_stopping": 7, "bags": 2}
    expected = in_xla("binary", False, is_sparse, **keys)
    found = fit("binary", False, is_sparse, **keys)
    assert (found.digest_, found.history_) == (expected.digest_, expected.history_)
    assert len(found.history_) < 99


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    ("n_classes", "threads", "at_once"), [(3, 2, 1), (5, 2, 2), (7, 4, 4), (4, 8, 4), (6, 4, 2)]
)
def test_classes_that_grow_side_by_side_get_the_same_trees(n_classes, threads, at_once, is_sparse):
    random = np.random.default_rng(0)
    X = random.poisson(0.5, (9000, 30)).astype(float)
    y = (X[:, :n_classes] + random.random((len(X), n_classes))).argmax(axis=1)
    X = csr_array(X) if is_sparse else X

    def fitted(threads):
        keys = {"rounds": 25, "row_sample": 0.8, "feature_sample": 0.6, "decay_after": 10}
        model = GBTClassifier(threads=threads, **keys)
        model.fit(X[:8000], y[:8000], eval_set=(X[8000:], y[8000:]))
        return model.digest_, model.history_

    with patch.object(Recorder, "branches", autospec=True, side_effect=Recorder.branches) as spy:
        found = fitted(threads)
    assert spy.call_args.args[1] == at_once
    assert found == fitted(1)


def test_a_class_leaves_the_margins_of_those_beside_it_alone():
    """A race shows only now and then, so there are many classes and fits, and odd rows."""
    X, y = np.random.default_rng(0).normal(size=(3001, 5)), np.arange(3001) % 100
    fits = (GBTClassifier(rounds=3, threads=threads).fit(X, y) for threads in [1] + [2, 4] * 6)
    assert len({model.digest_ for model in fits}) == 1


def test_measuring_is_no_part_of_a_trees_traffic():
    team = {"workers": 3, "parallel": "data"}
    assert fit("binary", **team).parallel_ == in_xla("binary", **team).parallel_


def test_workers_need_a_child_process_only_where_xla_runs_them(monkeypatch):
    monkeypatch.setattr(base, "fit_on_workers", lambda *_, **__: 1 / 0)
    n_workers = jax.local_device_count() + 1
    found = fit("regression", workers=n_workers, parallel="data")
    assert (found.digest_, found.parallel_["workers"]) == (fit("regression").digest_, n_workers)
    with pytest.raises(ZeroDivisionError):
        fit("regression", workers=n_workers, loss="huber")


def test_a_fit_leaves_no_thread_behind():
    fit("binary", threads=8)
    before = psutil.Process().num_threads() - threading.active_count()
    for _ in range(3):
        fit("binary", threads=8)
    assert psutil.Process().num_threads() - threading.active_count() < before + 7


@pytest.mark.parametrize("n_branches", [1, 2])
def test_a_kernels_error_is_raised(n_branches):
    recorder, count, lines = Recorder(2), np.zeros(1, np.int32), np.zeros((2, 3))
    recorder.branches(n_branches)[-1].append(np.arange(3.0), count, lines)
    with pytest.raises(RuntimeError, match="A list is full"):
        replay([recorder], 3)
    assert lines.tolist() == [[0, 1, 2]] * 2


INTERRUPTED = """
import signal, numpy as np, shardfit
random = np.random.default_rng(0)
X = random.poisson(1, (500, 20))
team = {"workers": 3, "threads": 1}  # Python's own thread pool can hang if it is interrupted
models = shardfit.GBTRegressor(rounds=9, **team), shardfit.LDA(topics=3, sweeps=9, **team)
signal.signal(signal.SIGALRM, signal.default_int_handler)
for model in models:
    digest = model.fit(X, X[:, 0]).digest_
    for _ in range(60):
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(0.03, 0.1))
            long = {"sweeps" if hasattr(model, "sweeps") else "rounds": 5000}
            type(model)(**model.get_params() | long).fit(X, X[:, 0])
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            pass
    assert model.fit(X, X[:, 0]).digest_ == digest
"""


@thorough
def test_workers_that_are_threads_can_be_interrupted_at_any_moment():
    subprocess.run([sys.executable, "-c", INTERRUPTED], check=True, timeout=300)
