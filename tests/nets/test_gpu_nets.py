"""Nets on a GPU, or on its stand-in: the CPU's scores, with no waiting for the host."""

from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from some_gpu import open_ended_loops, some_gpu, thorough

from shardfit import NetClassifier
from shardfit.nets import session

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1001, 4)).astype(np.float32)
Y = X[:, 0] * X[:, 1] + X[:, 2] > 0

# Bags that draw with replacement have fewer batches than a GPU's fixed number of turns.
USUAL = {"hidden": [8], "activation": "tanh", "epochs": 3, "bags": 2, "early_stopping": 0}
WAYS = {"batches": {}, "all rows": {"optimizer": "backprop"}}


def fit(way, **changes):
    return NetClassifier(**USUAL | WAYS[way] | changes).fit(X, Y)


@pytest.mark.parametrize("way", ["batches", pytest.param("all rows", marks=thorough)])
def test_a_gpu_changes_only_the_rounding(way):
    expected = fit(way, device="cpu").predict_bags(X)
    with some_gpu(stand_ins=2) as gpus:
        model = fit(way)
    assert model.parallel_["workers"] == len(gpus)
    np.testing.assert_allclose(model.predict_bags(X), expected, atol=1e-4)


@thorough
@pytest.mark.parametrize("change", [{"bags_together": False}, {"on_disk": True}])
def test_the_way_of_training_leaves_a_gpus_model_as_it_is(change):
    with some_gpu():
        assert fit("batches", workers=1, **change).digest_ == fit("batches", workers=1).digest_


@pytest.mark.parametrize("way", WAYS)
def test_a_block_of_rows_never_waits_for_the_host(way, monkeypatch):
    texts = []

    def lower_instead(per_worker, plan, workers):
        def lower(*arguments):
            traced = workers.program(partial(per_worker, plan)).trace(*arguments)
            texts.append(traced.lower(lowering_platforms=("cuda",)).as_text())
            raise InterruptedError

        return lower

    monkeypatch.setattr(session, "compiled", lower_instead)
    with some_gpu(), suppress(InterruptedError):
        fit(way, bags=1)
    assert "stablehlo.while" in texts[0]
    assert open_ended_loops(texts[0]) == 0
