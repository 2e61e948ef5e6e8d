"""Whole fits on a GPU, or on its stand-in: the CPU's trees, with no waiting for the host."""

import logging
import re
from contextlib import suppress
from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from some_gpu import IS_REAL, open_ended_loops, some_gpu, thorough

from shardfit import GBTClassifier, GBTRegressor, InputError, RandomForestRegressor
from shardfit.parallel.workers import Workers, engine_settings
from shardfit.trees import kernels
from shardfit.trees.kernels import cuda_check, numerics
from shardfit.trees.kernels.cuda import CudaKernels
from shardfit.trees.training import objectives, planning, session

DENSE_CALLS = "add_trees histogram partition search subtract"
SPARSE_CALLS = "add_trees partition sides_of_splits"

# The estimator, the kind of table, and the arguments.
FITS = {
    "usual": (GBTClassifier, "binary", {"max_depth": 8}),
    "leaf-wise": (GBTRegressor, "number", {"max_leaves": 24, "row_sample": 0.8, "increasing": [0]}),
    "categories": (GBTClassifier, "categories", {}),
    "sparse": (GBTClassifier, "sparse", {}),
    "leaves": (GBTClassifier, "categories", {"max_depth": None, "max_leaves": 100}),
    "stumps": (GBTClassifier, "binary", {"max_depth": 1, "l1": 0.5}),
    "any depth": (GBTRegressor, "number", {"max_depth": None, "max_bins": 1000}),
    "quantile": (GBTRegressor, "number", {"loss": "quantile", "feature_sample": 0.5}),
    "poisson": (GBTRegressor, "number", {"loss": "poisson"}),
    "classes": (GBTClassifier, "classes", {}),
    "full Hessian": (GBTClassifier, "classes", {"multiclass": "full_hessian"}),
    "sparse leaves": (GBTRegressor, "sparse", {"max_leaves": 20, "max_depth": None}),
    "sparse, few bins": (GBTClassifier, "sparse", {"max_bins": 4, "max_depth": 3}),
    "sparse forest": (RandomForestRegressor, "sparse", {"feature_subset": "sqrt"}),
    "forest": (RandomForestRegressor, "number", {"feature_subset": "half", "max_depth": 12}),
}


def table(kind):
    random = np.random.default_rng(0)
    X = random.normal(size=(6000, 6)).astype(np.float32)
    signal = X[:, 0] + X[:, 1] * X[:, 2] + random.normal(size=len(X))
    X[random.random(X.shape) < [0, 0.1, 0, 0, 0.3, 0]] = np.nan
    if kind == "categories":
        X = pd.DataFrame(X).add_prefix("x").assign(x0=(X[:, 0] * 4).astype(int).astype(str))
    if kind == "sparse":
        X = csr_array(np.where(np.abs(X) > 1, X, 0))
    others = {"number": np.exp(signal / 2), "classes": np.digitize(signal, [-1, 1])}
    return X, others.get(kind, signal > 0)


def fit(name, **compute):
    estimator, kind, arguments = FITS[name]
    X, y = table(kind)
    compute = {"device": "gpu"} | compute
    if estimator is RandomForestRegressor:
        model = estimator(trees=3, **arguments, **compute).fit(X, y)
        return model.digest_, model.oob_metrics_
    model = estimator(rounds=4, **arguments, **compute).fit(X, y, eval_set=(X[:999], y[:999]))
    return model.digest_, model.history_


@cache
def on_cpu(name):
    return fit(name, device="cpu")


@pytest.fixture(autouse=True)
def _hears_the_log(caplog):
    caplog.set_level(logging.INFO, "shardfit")


@pytest.fixture
def unchecked():
    """For a test that tampers with the kernels."""
    cuda_check.fault_of.cache_clear()
    yield
    cuda_check.fault_of.cache_clear()


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[thorough] * (at > 4)) for at, name in enumerate(FITS)]
)
def test_cuda_kernels_grow_the_cpus_trees(name, caplog):
    expected = on_cpu(name)
    with some_gpu() as gpus:
        assert fit(name) == expected
    assert f"({gpus[0].device_kind}), with CUDA kernels" in caplog.text


@pytest.mark.parametrize("mode", [pytest.param("data", marks=thorough), "feature"])
def test_more_workers_than_gpus_share_those_that_there_are(mode, caplog):
    expected = on_cpu("usual")
    with some_gpu(stand_ins=2) as gpus:
        assert fit("usual", workers=200, parallel=mode) == expected
        with pytest.raises(InputError, match=f"GPUs for only {len(gpus)}. Lower workers"):
            fit("usual", workers=200, parallel="voting")
    assert f"workers is 200, but there are GPUs for only {len(gpus)}" in caplog.text


@pytest.mark.parametrize("mode", ["data", "feature"])
@pytest.mark.parametrize("name", ["leaves", pytest.param("sparse", marks=thorough)])
def test_several_gpus_grow_the_cpus_trees(name, mode):
    expected = on_cpu(name)
    with some_gpu(stand_ins=3):
        assert fit(name, parallel=mode) == expected


@thorough
def test_gpus_vote_as_cpu_workers_do():
    voting = {"parallel": "voting", "top_k": 2}
    with some_gpu(stand_ins=2) as gpus:
        assert fit("leaves", **voting) == fit("leaves", device="cpu", workers=len(gpus), **voting)


def test_auto_leaves_a_small_fit_on_the_cpu_and_takes_the_gpu_for_a_long_one(caplog):
    X, y = table("binary")
    with some_gpu(stand_ins=2):
        assert fit("usual", device="auto", workers=2) == on_cpu("usual")
        assert re.search(r"Staying on the CPU: this fit should take [\d.]+ s", caplog.text)
        assert "with CUDA kernels" not in caplog.text
        caplog.clear()
        GBTClassifier(rounds=1_000_000, early_stopping=1).fit(X, y, eval_set=(X, ~y))
    assert "with CUDA kernels" in caplog.text
    assert "Staying" not in caplog.text


@thorough
def test_a_tree_that_runs_out_of_room_is_grown_again(monkeypatch, caplog):
    expected = on_cpu("usual")
    monkeypatch.setattr(planning, "_FIRST_ROOM_BYTES", 0)
    with some_gpu():
        assert fit("usual") == expected
    assert "making more room" in caplog.text


@thorough
def test_a_wrong_kernel_is_caught_and_the_plain_ones_grow_the_trees(unchecked, monkeypatch, caplog):
    expected, right = on_cpu("usual"), CudaKernels.histogram
    monkeypatch.setattr(CudaKernels, "histogram", lambda *given: right(*given).at[0, 4, 0].add(1))
    with some_gpu():
        with pytest.raises(InputError, match=r"'native', but .* self-check \(histogram"):
            fit("usual", kernels="native")
        assert fit("usual") == expected
    records = set(caplog.records)  # once the tasks are imported, each is captured twice
    (warning,) = (record.message for record in records if record.levelname == "WARNING")
    assert "failed their self-check (histogram" in warning
    assert "with plain JAX kernels" in caplog.text


def test_kernels_that_cannot_run_or_are_missing_give_way(unchecked, monkeypatch, caplog):
    with some_gpu() as gpus, monkeypatch.context() as patch:
        patch.setattr(CudaKernels, "library", "native")  # which lacks their symbols
        assert str(kernels.choose_gpu_kernels("auto", gpus)) == "plain JAX kernels"
        assert "failed to run" in caplog.text
        with pytest.raises(InputError, match="'native', but the CUDA kernels failed to run"):
            kernels.choose_gpu_kernels("native", gpus)

        patch.setattr(CudaKernels, "library", "absent")
        assert str(kernels.choose_gpu_kernels("auto", gpus)) == "plain JAX kernels"
        assert "Put nvcc on the PATH" in caplog.text
        with pytest.raises(InputError, match="without its CUDA kernels"):
            kernels.choose_gpu_kernels("native", gpus)


def lowered_for_cuda(name, monkeypatch, **compute):
    """The text of the program that the fit would compile."""
    texts = []

    def lower_instead(workers, per_worker):
        def lower(*arguments):
            traced = Workers.program(workers, per_worker).trace(*arguments)
            texts.append(traced.lower(lowering_platforms=("cuda",)).as_text())
            raise StopIteration

        return lower

    monkeypatch.setattr(session, "_compiled", lower_instead)
    with some_gpu(stand_ins=2), suppress(StopIteration):
        fit(name, **compute)
    return texts[0]


@pytest.mark.parametrize(
    ("name", "compute", "n_open_ended", "calls"),
    [
        ("usual", {"workers": 1}, 1, DENSE_CALLS),  # the loop over rounds
        ("leaf-wise", {"kernels": "plain", "parallel": "feature"}, 1, ""),
        ("leaf-wise", {"workers": 1}, 1, DENSE_CALLS),
        ("classes", {"workers": 1}, 1, DENSE_CALLS),
        ("categories", {"workers": 1}, 1, DENSE_CALLS),
        ("sparse", {"workers": 1}, 1, f"{SPARSE_CALLS} search_rows"),
        ("sparse, few bins", {"workers": 1}, 1, f"{SPARSE_CALLS} sparse_histogram subtract search"),
        ("any depth", {"workers": 1}, 2, DENSE_CALLS),
        ("leaves", {"workers": 1}, 2, DENSE_CALLS),
    ],
)
def test_a_tree_of_bounded_depth_never_waits_for_the_host(
    name, compute, n_open_ended, calls, monkeypatch
):
    text = lowered_for_cuda(name, monkeypatch, **compute)
    assert open_ended_loops(text) == n_open_ended
    assert not re.search(r"callback|stablehlo\.(case|if|send|recv|infeed|outfeed)\b", text)
    assert set(re.findall(r"custom_call @shardfit_(?:cuda_)?(\w+)", text)) == set(calls.split())


@pytest.mark.skipif(not IS_REAL, reason="it compares a GPU's arithmetic with the CPU's")
@pytest.mark.parametrize(
    "recipe",
    [
        numerics.exp,
        lambda x: numerics.log(x * x),
        lambda x: numerics.divided(x, x[0]),
        lambda x: objectives.Logistic().derivatives(x, x[0] > 0),
        lambda x: objectives.Softmax(is_full=True).derivatives(x, x[0] > 0),
        lambda x: objectives.Poisson().derivatives(x, x[1]),
    ],
    ids=["exp", "log", "divided", "logistic", "softmax", "poisson"],
)
def test_a_gpus_floats_are_the_cpus(recipe):
    x = np.random.default_rng(0).normal(scale=8, size=(3, 100_000))
    with engine_settings():
        on_each = (jax.device_put(x, jax.devices(kind)[0]) for kind in ("gpu", "cpu"))
        jax.tree.map(np.testing.assert_array_equal, *map(jax.jit(recipe), on_each))
