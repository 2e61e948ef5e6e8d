"""The net engine: its gradients, its bags, its epochs, and what must not change the model."""

import tracemalloc
from functools import cache
from typing import get_args

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from shardfit import InputError, NetClassifier, NetRegressor
from shardfit.algorithms.bagging import bag_seed
from shardfit.algorithms.problem import StreamedProblem
from shardfit.algorithms.streams import Stream, ValueRows, read_streams, write_streams
from shardfit.fields.transforms import transformed
from shardfit.nets import blocks, programs
from shardfit.nets.design import Design
from shardfit.nets.net import Layer, Net
from shardfit.nets.params import Activation, NetParams
from shardfit.nets.sampling import Sample, route_through
from shardfit.nets.trainer import train_nets
from shardfit.parallel.compute import Compute
from shardfit.parallel.workers import Workers
from shardfit.storage.store import Draft, Folder

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1001, 4)).astype(np.float32)
SIGNAL = X[:, 0] * X[:, 1] + X[:, 2] + RANDOM.normal(scale=0.5, size=len(X))
X, SIGNAL = X[np.argsort(SIGNAL)], np.sort(SIGNAL)  # so that the rows come sorted by label
Y, WEIGHT = SIGNAL > 0, RANDOM.uniform(0.2, 5, len(X))

# Most tests use these, and so share one compiled program.
USUAL = {"hidden": (8, 4), "epochs": 6, "batch_size": 50, "dropout": 0.1, "bags": 2}
WAYS = {"batches": {}, "all rows": {"optimizer": "backprop", "batch_size": None}}


@pytest.fixture(autouse=True)
def _several_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 4800)


@cache
def fit(**changes):
    return NetClassifier(**USUAL | changes).fit(X, Y, WEIGHT)


def flat(net):
    return np.concatenate([p.ravel() for x in net.layers for p in (x.weights, x.biases)])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("change", [{"bags_together": False}, {"on_disk": True}, {"threads": 1}])
def test_the_way_of_training_leaves_every_bit_as_it_is(way, change):
    usual, changed = fit(**WAYS[way]), fit(**WAYS[way], **change)
    assert (changed.digest_, changed.history_) == (usual.digest_, usual.history_)


@pytest.mark.parametrize("way", WAYS)
def test_the_worker_count_changes_only_the_rounding(way):
    usual, shared = fit(**WAYS[way]), fit(**WAYS[way], workers=3)
    assert shared.parallel_["workers"] == 3
    np.testing.assert_allclose(shared.predict_bags(X), usual.predict_bags(X), atol=1e-5)


def test_the_seed_changes_the_model_and_the_scale_of_the_weights_does_not():
    assert fit(random_state=1).digest_ != fit().digest_
    assert NetClassifier(**USUAL).fit(X, Y, WEIGHT * 2.0**60).digest_ == fit().digest_


def test_other_rates_and_more_bags_compile_nothing():
    fit()
    before = programs.compiled.cache_info().misses
    fit(bags=3, learning_rate=0.02, l1=0.001, dropout=0.3)
    assert programs.compiled.cache_info().misses == before


def one_step(estimator, y, weight, **arguments):
    """A net's first weights and inputs, and the mean gradient that a plain step from them took."""
    options = {"optimizer": "backprop", "learning_rate": 1 / len(y), "epochs": 1, "bag_valid": 0}
    model = estimator(**options, **arguments).fit(X, y, weight)
    (net,) = model._learned.nets
    design = Design(tuple(net.sizes), (), "log", 0)
    shares = np.average(y if y.ndim > 1 else np.eye(3)[y], axis=0, weights=weight)
    is_softmax = net.layers[-1].activation == "softmax"
    biases = np.log(shares if is_softmax else shares / (1 - shares))
    start = design.first_weights(bag_seed(0, 0), biases).astype(np.float64)
    return design, start, transformed(model._fields.features, list(X.T)), start - flat(net)


@pytest.mark.parametrize(
    ("output", "loss"), [("softmax", "log"), ("sigmoid", "log"), ("sigmoid", "squared")]
)
def test_the_gradient_is_the_slope_of_the_documented_loss(output, loss):
    activations = get_args(Activation) if output == "softmax" else ["tanh"]
    y, l1, l2 = np.digitize(SIGNAL, [-1, 1]), 0.01, 0.02
    arguments = {"hidden": [3] * len(activations), "activation": activations, "l1": l1, "l2": l2}
    design, start, inputs, gradient = one_step(
        NetClassifier, y, WEIGHT, output_activation=output, loss=loss, **arguments
    )

    def objective(weights):
        named = zip(design.layers(weights), [*activations, output], strict=True)
        net = Net(tuple(Layer(*layer, name) for layer, name in named))
        p, t = net.outputs(inputs), np.eye(3)[y]
        against = (1 - t) * np.log(1 - p) * (output == "sigmoid")
        losses = (p - t) ** 2 / 2 if loss == "squared" else -t * np.log(p) - against
        penalty = sum(np.sum(l1 * abs(x.weights) + l2 / 2 * x.weights**2) for x in net.layers)
        return np.average(losses.sum(axis=1), weights=WEIGHT) + penalty

    slopes = (
        np.array(
            [
                objective(start + nudge) - objective(start - nudge)
                for nudge in 1e-7 * np.eye(len(start))
            ]
        )
        / 2e-7
    )
    is_smooth = np.ones(len(start), bool)
    if output == "softmax":  # where relu gives a whole layer 0, the next bias sits on a kink
        is_smooth = start != 0
    np.testing.assert_allclose(gradient[is_smooth], slopes[is_smooth], atol=2e-6)


def test_the_flat_spot_is_added_to_the_slope_of_each_sigmoid():
    y = expit(SIGNAL)[:, None]
    arguments = {"activation": "sigmoid", "output_activation": "sigmoid", "flat_spot": 0.1, "l2": 0}
    design, start, inputs, gradient = one_step(NetRegressor, y, None, hidden=[3], **arguments)
    (w1, b1), (w2, b2) = design.layers(start)
    hidden = expit(inputs @ w1.T + b1)
    out = expit(hidden @ w2.T + b2)
    last = (out - y) * (out * (1 - out) + 0.1)
    first = last @ w2 * (hidden * (1 - hidden) + 0.1)
    sums = first.T @ inputs, first.sum(axis=0), last.T @ hidden, last.sum(axis=0)
    np.testing.assert_allclose(gradient, np.concatenate(sums, axis=None) / len(y), atol=1e-7)


def test_dropout_leaves_out_its_share_of_each_row_and_unit():
    keys = np.random.default_rng(0).integers(2**32, size=2300, dtype=np.uint32)
    recipe = programs.Recipe(0, 0, 0, 0, np.float32(0.25), keys[:300] | 1, 0)
    design = Design((1, 200, 100, 1), (), "log", 0)
    factors = np.concatenate(programs._dropout_factors(design, keys[300:], recipe))
    np.testing.assert_allclose(np.unique(factors), [0, 4 / 3], rtol=1e-6)
    assert abs(factors.mean(axis=1) - 1).max() < 0.06
    assert abs(factors.mean(axis=0) - 1).max() < 0.16
    assert fit(dropout=0.5).history_[-1]["train logloss"] > fit().history_[-1]["train logloss"]


def test_no_hidden_layer_on_woe_is_a_logistic_scorecard():
    model = NetClassifier(
        hidden=[], fields={"transform": "woe"}, optimizer="scg", epochs=25, early_stopping=0
    )
    (layer,) = model.fit(X, Y, WEIGHT)._learned.nets[0].layers
    woe = transformed(model._fields.features, list(X.T)).astype(np.float64)
    exact = LogisticRegression(C=np.inf, tol=1e-9).fit(woe, Y, WEIGHT)
    np.testing.assert_allclose(model.predict_proba(X), exact.predict_proba(woe), atol=2e-3)
    np.testing.assert_allclose(layer.weights, exact.coef_, atol=0.02)


def test_a_bag_draws_and_holds_out_its_shares():
    numbers = np.arange(100_000)

    def sample(seed=0, bag=0, **keys):
        return Sample.of(NetParams(**keys), seed, bag)

    assert (sample().draws(numbers) == 1).all()
    assert np.bincount(sample(bag_sample=0.3).draws(numbers)) == pytest.approx([7e4, 3e4], rel=0.02)
    for resampled in sample(bags=2), sample(bag_replacement=True):
        draws = resampled.draws(numbers)
        assert (draws.mean(), draws.var()) == pytest.approx((1, 1), rel=0.02)
    held = sample(bag_valid=0.2).held_out(numbers)
    assert held.mean() == pytest.approx(0.2, rel=0.02)
    assert (sample(bag_valid=0.2).draws(numbers) == ~held).all()
    assert (sample(bag=1, bag_valid=0.2).held_out(numbers) & held).mean() < 0.05
    assert sample(seed=1).seed != sample().seed == sample(seed=1, bag_fixed=True).seed


def test_a_route_visits_each_row_of_any_weight_once():
    weight = np.float32(RANDOM.integers(3, size=(30, 5)))
    route = route_through(weight, RANDOM.integers(2**64, size=weight.shape, dtype=np.uint64))
    assert (np.arange(30) == np.sort(route.levels, axis=0).T).all()
    assert (route.weight == np.take_along_axis(weight, route.levels, axis=0)).all()
    assert route.weight[route.n_batches - 1].any()
    assert not route.weight[route.n_batches :].any()
    assert (np.diff(route.levels[:8], axis=0) < 0).any()


def stream(cuts):
    rows = np.arange(len(X)), X, Y[:, None].astype(float)
    return Stream(len(X), lambda: map(ValueRows, *(np.split(part, cuts) for part in rows)))


def test_blocks_are_fair_samples_however_the_stream_is_cut():
    def dealt(cuts):
        return [own for (own,) in blocks.Blocks(stream(cuts), 4, 50, Workers.first(1), None)]

    whole, cut = dealt([]), dealt([1, 2, 500])
    np.testing.assert_equal(whole, cut)
    numbers = [block.numbers[block.weight > 0] for block in whole]
    assert sorted(np.concatenate(numbers)) == list(range(len(X)))
    assert [Y[own].mean() for own in numbers] == pytest.approx([Y.mean()] * 3, abs=0.01)
    np.testing.assert_array_equal(whole[1].inputs[whole[1].weight > 0], X[numbers[1]])


def test_on_disk_holds_only_a_few_blocks_at_a_time():
    def peak(copies, on_disk):
        def read():
            for start in range(0, copies * 1000, 1000):
                yield ValueRows(start + np.arange(1000), X[:1000], Y[:1000, None].astype(float))

        problem = StreamedProblem(fit()._fields, {"train": Stream(copies * 1000, read)}, 0, print)
        params = NetParams(hidden=[], epochs=1, batch_size="all", on_disk=on_disk)
        tracemalloc.start()
        train_nets(problem, params, Compute())
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(2, True)  # compiles
    assert peak(60, True) < peak(60, False) / 5  # of 150 blocks


def test_streams_reach_a_child_process_whole(tmp_path):
    write_streams(draft := Draft(Folder(str(tmp_path)), "rows"), {"train": stream([400])})
    (carried,) = read_streams(draft.folder).values()
    assert carried.n_rows == len(X)
    for rows, sent in zip(carried.read(), stream([400]).read(), strict=True):
        np.testing.assert_equal(vars(rows), vars(sent) | {"weight": sent.weights})


@pytest.mark.parametrize("combine", ["mean", "median", "min", "max"])
def test_the_bags_scores_combine(combine):
    model = fit(bags=3, epochs=1, combine=combine)
    by_bag = model.predict_bags(X)[:, :, 1]
    assert np.ptp(by_bag, axis=1).min() > 0
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], getattr(np, combine)(by_bag, axis=1))


def test_early_stopping_keeps_the_epoch_with_the_least_validation_error():
    def judged(**changes):
        keys = {"bags": 1, "epochs": 30, "early_stopping": 3, "interim_every": 1}
        model = NetClassifier(**USUAL | keys | changes).fit(X, Y, eval_set=(X, ~Y, WEIGHT))
        return model, [entry["valid logloss"] for entry in model.history_]

    model, errors = judged()  # the labels are reversed, so the error soon rises
    (best,) = model.kept_epochs_
    assert best == np.argmin(errors) + 1 == model.n_iter_ - 3
    assert model.digest_ == model.interim_[f"bag-1-epoch-{best}"].digest_
    for epoch in (best, model.n_iter_):
        scores = model.interim_[f"bag-1-epoch-{epoch}"].predict_proba(X)
        assert log_loss(~Y, scores, sample_weight=WEIGHT) == pytest.approx(errors[epoch - 1], 1e-5)
    assert judged(keep_best=False)[0].kept_epochs_ == [best + 3]
    late, errors = judged(min_epochs=12)
    assert late.kept_epochs_ == [12 + np.argmin(errors[11:])] == [late.n_iter_ - 3]
    assert judged(early_stopping=0)[0].n_iter_ == 30


def test_a_bag_is_judged_on_the_rows_that_it_holds_out():
    model = fit(bag_valid=0.3, keep_best=False)
    for bag, scores in enumerate(model.predict_bags(X).transpose(1, 0, 2)):
        held = Sample.of(NetParams(bag_valid=0.3), 0, bag).held_out(np.arange(len(X)))
        last = [entry for entry in model.history_ if entry["bag"] == bag + 1][-1]
        expected = log_loss(Y[held], scores[held], sample_weight=WEIGHT[held])
        assert last["valid logloss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("rate", [1e3, 1e30])
def test_divergence_is_an_error(way, rate):
    with pytest.raises(InputError, match=r"Training diverged.* Lower learning_rate"):
        fit(**WAYS[way], learning_rate=rate)


def test_several_targets_of_any_scale_are_learned_together():
    y = np.column_stack([1e9 + SIGNAL * 1e3, X[:, 3] * 1e-6, np.full(len(X), 7.0)])
    model = NetRegressor(hidden=[16], epochs=25, early_stopping=0, learning_rate=0.02).fit(X, y)
    errors = model.predict(X) - y
    assert (errors.std(axis=0)[:2] < [0.5, 0.1] * y.std(axis=0)[:2]).all()
    assert not errors[:, 2].any()
    assert model.history_[-1]["train rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.1)
