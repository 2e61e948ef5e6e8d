"""The plain sampler on a GPU, or on its stand-in."""

import numpy as np
from some_gpu import some_gpu
from topic_cases import matched, planted

from shardfit import LDA


def test_a_gpu_conserves_counts_and_finds_planted_topics():
    counts, chances, _ = planted()
    with some_gpu(stand_ins=2) as gpus:
        model, again = (LDA(topics=4, alpha=0.2, beta=0.1, sweeps=80).fit(counts) for _ in "12")
    assert model.parallel_ == {"mode": "model", "workers": len(gpus), "sampler": "plain"}
    np.testing.assert_array_equal(model.components_.sum(axis=0), counts.sum(axis=0))
    assert matched(model.components_, chances)[1].max() < 0.08
    assert again.digest_ == model.digest_
