"""PCA on a GPU, or on its stand-in, where matrix products are set to be as coarse as can be."""

import jax
import numpy as np
import pytest
from pca_cases import assert_matches, make_rows
from some_gpu import some_gpu

from shardfit import PCA


@pytest.mark.parametrize("solver", ["covariance", "randomised"])
def test_reduced_precision_does_not_reach_the_sums(solver):
    rows = (make_rows(20_000, 40) + 1e6).astype(np.float32)
    with some_gpu(stand_ins=2) as gpus, jax.default_matmul_precision("bfloat16"):
        model = PCA(components=4, solver=solver).fit(rows)
    assert model.parallel_["workers"] == len(gpus)
    assert_matches(model, rows, 1e-5)
