"""Each update rule against a plain NumPy version, step by step, and learning a real table."""

import numpy as np
import pytest
from helpers import thorough
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score

from shardfit import NetClassifier
from shardfit.nets.rules import make_rule
from shardfit.parallel.workers import engine_settings

N_ROWS, RATE, MOMENTUM, STEPS = 40, 0.01, 0.5, 40
START = np.array([0.7, -1.0, 0.8, -1.5, 2.0, 0.0])


def loss_and_gradient(w):
    """A curved valley that is not convex. The last weight has no slope."""
    bend, w = w[1:-1] - np.sin(2 * w[:-2]), np.asarray(w)
    gradient = np.zeros(len(w))
    gradient[1:-1] += 2 * bend
    gradient[:-2] += -4 * bend * np.cos(2 * w[:-2]) + 0.2 * (w[:-2] - 1)
    return bend @ bend + 0.1 * np.sum((w[:-2] - 1) ** 2), gradient


def by_weight(step_of):
    """Runs a rule of Shifu's as it is written there: weight by weight, on the downhill sum."""

    def path(rate):
        w, memories = START.copy(), [{"g": 0.0, "d": 0.0, "size": 0.1} for _ in START]
        while True:
            for at, g in enumerate(-N_ROWS * loss_and_gradient(w.copy())[1]):
                memory, last_g = memories[at], memories[at]["g"]
                memory["g"] = g
                memory["d"] = step_of(g, last_g, memory["d"], w[at], rate, memory)
                w[at] += memory["d"]
            yield w

    return path


def sign(value, tolerance):
    return 0 if abs(value) < tolerance else np.sign(value)


@by_weight
def backprop(g, last_g, d, w, rate, memory):
    return rate * g + MOMENTUM * d


@by_weight
def manhattan(g, last_g, d, w, rate, memory):
    return rate * sign(g, 1e-17)


@by_weight
def rprop(g, last_g, d, w, rate, memory):
    if sign(g * last_g, 1e-13) > 0:
        memory["size"] = min(1.2 * memory["size"], 50)
    elif sign(g * last_g, 1e-13) < 0:
        memory["size"], memory["g"] = max(0.5 * memory["size"], 1e-6), 0.0
        return -d
    return sign(g, 1e-13) * memory["size"]


@by_weight
def quickprop(g, last_g, d, w, rate, memory):
    s, p, epsilon, k = -g + 1e-4 * w, -last_g, 0.35 / N_ROWS, rate / (1 + rate)
    if d == 0:
        return -epsilon * s
    is_far = (d < 0 and s >= k * p) or (d > 0 and s <= k * p)
    return (-epsilon * s if s * d < 0 else 0) + (rate * d if is_far else d * s / (p - s))


def scg(_rate):
    """Steps 2 to 9 of Møller's paper, with his names."""
    w, lam, lam_bar, success, k = START.copy(), 1e-6, 0.0, True, 1
    p = -loss_and_gradient(w)[1]
    while True:
        r = -loss_and_gradient(w)[1]
        if success:
            sigma = 1e-4 / np.linalg.norm(p)
            delta = p @ (loss_and_gradient(w + sigma * p)[1] + r) / sigma
        delta += (lam - lam_bar) * (p @ p)
        if delta <= 0:
            lam_bar = 2 * (lam - delta / (p @ p))
            delta, lam = -delta + lam * (p @ p), lam_bar
        mu, length = p @ r, p @ p
        alpha = mu / delta
        comparison = 2 * delta * (loss_and_gradient(w)[0] - loss_and_gradient(w + alpha * p)[0])
        comparison /= mu**2
        if success := comparison >= 0:
            w, last_r, lam_bar = w + alpha * p, r, 0.0
            r = -loss_and_gradient(w)[1]
            p = r if k % len(w) == 0 else r + (r @ r - r @ last_r) / mu * p
            lam = lam / 4 if comparison >= 0.75 else lam
        else:
            lam_bar = lam
        if comparison < 0.25:
            lam += delta * (1 - comparison) / length
        k += 1
        yield w


def adam(rate):
    w, m, v = START.copy(), 0, 0
    for t in range(1, STEPS + 1):
        g = loss_and_gradient(w)[1]
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        w = w - rate * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        yield w


def with_memory(start, remember, step_of):
    def path(rate):
        w, memory = START.copy(), start
        while True:
            g = loss_and_gradient(w)[1]
            memory = remember(memory, g)
            yield (w := w - rate * step_of(memory, g))

    return path


PLAIN = {
    "backprop": (backprop, RATE / 4),
    "manhattan": (manhattan, 10 * RATE),
    "rprop": (rprop, RATE),
    "quickprop": (quickprop, 1.75),
    "scg": (scg, RATE),
    "adam": (adam, RATE),
    "adagrad": (with_memory(0.1, lambda s, g: s + g**2, lambda s, g: g / np.sqrt(s + 1e-7)), RATE),
    "rmsprop": (
        with_memory(0, lambda s, g: 0.9 * s + 0.1 * g**2, lambda s, g: g / np.sqrt(s + 1e-8)),
        RATE,
    ),
    "momentum": (with_memory(0, lambda s, g: MOMENTUM * s + g, lambda s, g: s), RATE),
    "nesterov": (
        with_memory(0, lambda s, g: MOMENTUM * s + g, lambda s, g: g + MOMENTUM * s),
        RATE,
    ),
}


@pytest.mark.parametrize("name", PLAIN)
def test_a_rule_takes_the_steps_of_its_plain_version(name):
    plain, rate = PLAIN[name]
    with engine_settings():
        rule, weights, path = make_rule(name, rate, MOMENTUM, N_ROWS), START, []
        state = rule.init(weights)
        for _, expected in zip(range(STEPS), plain(rate), strict=False):
            value, gradient = loss_and_gradient(weights)
            step, state = rule.update(
                gradient, state, weights, value=value, value_and_grad_fn=loss_and_gradient
            )
            path.append(weights := weights + np.asarray(step))
            np.testing.assert_allclose(weights, expected, rtol=1e-6, atol=1e-9)
            expected[:] = weights  # both go on from one place, as these paths amplify rounding
    assert loss_and_gradient(weights)[0] < loss_and_gradient(START)[0]
    if name == "scg":
        assert (np.diff(path[:15], axis=0) == 0).all(axis=1).any(), "no step was refused"


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[thorough] * (at > 5)) for at, name in enumerate(PLAIN)]
)
def test_a_rule_learns_breast_cancer_at_its_defaults(name):
    X, y = load_breast_cancer(return_X_y=True)
    model = NetClassifier(optimizer=name, hidden=[10], activation="tanh", early_stopping=0)
    model.set_params(epochs=60 if name == "manhattan" else 25).fit(X[::2, :10], y[::2])
    assert min(entry["train logloss"] for entry in model.history_) < 0.25  # a constant has 0.66
    assert roc_auc_score(y[1::2], model.predict_proba(X[1::2, :10])[:, 1]) > 0.95
