"""The fixed recipes: accurate, and the same bits at any array length."""

import math
from functools import partial

import jax
import numpy as np
import pytest
from helpers import OPTIMISED
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, log_softmax, softmax

from shardfit.trees.growing.quantise import quantise
from shardfit.trees.kernels import numerics
from shardfit.trees.kernels.criteria import Criterion
from shardfit.trees.training.objectives import Logistic, Softmax
from shardfit.trees.training.totals import exact_sum, weighted_quantile

jit = partial(jax.jit, compiler_options=OPTIMISED)


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64(True):
        yield


def test_exp_and_log_are_accurate():
    x = np.linspace(-60, 60, 100_001)
    np.testing.assert_allclose(jit(numerics.exp)(x), np.exp(x), rtol=1e-11)
    x = np.geomspace(1e-30, 1e19, 100_001)
    np.testing.assert_allclose(jit(numerics.log)(x), np.log(x), atol=1e-12, rtol=0)


@pytest.mark.parametrize(("task", "n_outputs"), [("binary", 1), ("multiclass", 7)])
def test_objectives_match_scipy_with_the_same_bits_at_any_length(task, n_outputs):
    random = np.random.default_rng(0)
    margins = random.normal(scale=5, size=(n_outputs, 4099))
    target = random.integers(max(n_outputs, 2), size=4099).astype(float)
    objective = Logistic() if task == "binary" else Softmax()

    def everything(margins, target):
        return *objective.derivatives(margins, target), objective.losses(margins, target)

    whole = jit(everything)(margins, target)
    if task == "binary":
        p, is_class, factor = expit(margins), target, 1
        losses = np.logaddexp(0, margins[0]) - target * margins[0]
    else:
        p, is_class, factor = softmax(margins, axis=0), np.arange(7)[:, None] == target, 7 / 6
        losses = -(log_softmax(margins, axis=0) * is_class).sum(axis=0)
    for found, expected in zip(whole, (p - is_class, factor * p * (1 - p), losses), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10, rtol=0)

    # Without jit each operation runs alone, so nothing can have been fused.
    for length, run in [(n, jit(everything)) for n in (1, 7, 333)] + [(4099, everything)]:
        part = run(jax.numpy.asarray(margins[:, -length:]), jax.numpy.asarray(target[-length:]))
        for found, expected in zip(part, whole, strict=True):
            np.testing.assert_array_equal(found, np.asarray(expected)[..., -length:])


def test_gradients_far_below_one_step_still_count_on_average():
    gradient = np.full(200_000, 1e-10)
    gradient[0] = 1.0
    keys = np.random.default_rng(0).integers(2**32, size=len(gradient), dtype=np.uint32)
    run = jax.pmap(quantise, "workers", static_broadcasted_argnums=3)
    integers, units = run(gradient[None, None], gradient[None, None], keys[None], Criterion())
    step = float(units.gradient[0])
    assert step > 10 * gradient[1]
    assert np.asarray(integers)[0, 1:, 0].mean() * step == pytest.approx(1e-10, rel=0.03, abs=0)


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=50), st.randoms(use_true_random=False))
def test_exact_sum_is_accurate_in_any_order(terms, random):
    total = exact_sum(np.array(terms))
    assert abs(total - math.fsum(terms)) <= 1e-14 * max(map(abs, terms))
    random.shuffle(terms)
    assert exact_sum(np.array(terms)) == total


@given(
    st.lists(st.tuples(st.floats(-1e30, 1e30), st.integers(1, 9)), min_size=1, max_size=30),
    st.sampled_from([0.1, 0.25, 0.5, 0.9]),
)
def test_a_weighted_quantile_is_that_of_the_repeated_values(rows, share):
    values, weights = np.array(rows, float).T
    repeated = np.repeat(values, weights.astype(int))
    expected = np.quantile(repeated, share, method="inverted_cdf")
    assert weighted_quantile(values, weights, share) == expected
    assert weighted_quantile(repeated, None, share) == expected
