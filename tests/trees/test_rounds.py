"""What happens between rounds: metrics, the schedule, continuing, and bags."""

import numpy as np
import pytest
from helpers import features_and_target
from scipy.sparse import csr_array
from scipy.special import huber
from scipy.stats import poisson
from sklearn import metrics

from shardfit import GBTClassifier, GBTRegressor, InputError, RandomForestClassifier
from shardfit.algorithms.bagging import BaggingParams, bags_of
from shardfit.algorithms.problem import Problem
from shardfit.evaluation.metrics import Scorecard
from shardfit.fields.binned import BinnedRows
from shardfit.parallel.compute import Compute
from shardfit.trees.params import BoostingParams
from shardfit.trees.training import trainer
from shardfit.trees.training.schedule import Schedule

WEIGHT = np.random.default_rng(0).uniform(1, 3, 1001)
METRICS = {
    "auc": lambda y, p, w: metrics.roc_auc_score(y, p[:, 1], sample_weight=w),
    "accuracy": lambda y, p, w: metrics.accuracy_score(y, p.argmax(axis=1), sample_weight=w),
    "logloss": lambda y, p, w: metrics.log_loss(y, p, sample_weight=w),
    "rmse": lambda y, p, w: metrics.root_mean_squared_error(y, p, sample_weight=w),
    "mae": lambda y, p, w: metrics.mean_absolute_error(y, p, sample_weight=w),
    "poisson": lambda y, p, w: metrics.mean_poisson_deviance(y, p[:, 0], sample_weight=w),
    "quantile": lambda y, p, w: metrics.mean_pinball_loss(y, p[:, 0], sample_weight=w, alpha=0.2),
    "huber": lambda y, p, w: np.average(huber(0.7, y - p[:, 0]), weights=w),
}


@pytest.mark.parametrize(
    ("task", "options", "own"),
    [
        ("binary", {"metrics": ["auc", "accuracy"], "workers": 3, "parallel": "data"}, {}),
        ("multiclass", {"metrics": ["accuracy"], "workers": 2, "parallel": "feature"}, {}),
        ("regression", {"metrics": ["rmse", "mae"], "loss": "poisson"}, {}),
        ("regression", {"metrics": [], "loss": "quantile", "quantile": 0.2}, {"quantile": 0.2}),
        ("regression", {"metrics": [], "loss": "huber", "huber_delta": 0.7}, {"delta": 0.7}),
    ],
)
def test_metrics_of_both_sets_match_scikit_learn(task, options, own):
    sets = {}
    for seed, name in enumerate(["train", "valid"]):
        X, y = features_and_target(task, seed=seed)
        sets[name] = X, y.clip(0) if task == "regression" else y.factorize(sort=True)[0], WEIGHT
    model = (GBTRegressor if task == "regression" else GBTClassifier)(rounds=5, keep_best=False)
    model.set_params(**options).fit(*sets["train"], eval_set=sets["valid"])

    loss, expected = options.get("loss", "logloss"), {"round": 5}
    for name, (X, y, weight) in sets.items():
        predicted = model._predict(X)
        scorecard = Scorecard(task, {"metric": loss} | own)
        scorecard.add(predicted, np.asarray(y), weight)
        for metric in [*options["metrics"], loss]:
            value = expected[f"{name} {metric}"] = METRICS[metric](y, predicted, weight)
            assert scorecard.result()[metric] == pytest.approx(value, rel=1e-9)
    assert model.history_[-1] == pytest.approx(expected, rel=1e-5)


def run_schedule(values, higher_is_better=False, **options):
    """Each round's rate, and the rounds kept. Rounds run in batches, as they do in training."""
    params = BoostingParams(rounds=len(values), learning_rate=1, **options)
    schedule, rates = Schedule(params, True, higher_is_better), []
    while batch := values[len(rates) :][: schedule.sure_rounds]:
        rates += [schedule.learning_rate] * len(batch)
        for value in batch:
            schedule.observe(value)
    return rates, schedule.rounds_to_keep()


def test_the_schedule_by_hand():
    values = [9, 8, 8, 8, 7.99, 8, 8, 8, 8, 8, 1]
    decays = {"decay_after": 2, "decay_factor": 0.5}
    assert run_schedule(values, early_stopping=5, **decays) == (
        [1, 1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.125],
        5,
    )
    assert run_schedule(values, early_stopping=3, min_improvement=0.01) == ([1] * 5, 2)
    assert run_schedule(values, early_stopping=3, keep_best=False) == ([1] * 8, 8)
    assert run_schedule(values[:10], early_stopping=0, keep_best=True) == ([1] * 10, 5)
    assert run_schedule(values, higher_is_better=True, early_stopping=4) == ([1] * 5, 1)
    assert len(run_schedule([1] * 50, early_stopping=0, decay_after=1, decay_factor=1e-5)[0]) == 3


def test_a_decay_is_continuing_at_the_lower_rate():
    train, held = (features_and_target("binary", seed=seed) for seed in (0, 1))
    model = GBTClassifier(learning_rate=1, decay_after=2, decay_factor=0.25, early_stopping=0)
    losses = [row["valid logloss"] for row in model.fit(*train, eval_set=held).history_]
    decayed = next(n for n in range(1, 200) if n - (np.argmin(losses[:n]) + 1) == 2)
    model.set_params(rounds=decayed + 2).fit(*train, eval_set=held)

    first = GBTClassifier(rounds=decayed, learning_rate=1).fit(*train)
    second = GBTClassifier(rounds=2, learning_rate=0.25).fit(*train, start_from=first)
    assert second.digest_ == model.digest_


def test_the_first_metric_judges_the_rounds():
    train, held = (features_and_target("binary", seed=seed) for seed in (0, 1))
    model = GBTClassifier(learning_rate=0.02, metrics=["accuracy"], early_stopping=10)
    history = model.fit(*train, eval_set=held).history_
    assert model.n_iter_ == np.argmax([row["valid accuracy"] for row in history]) + 1
    assert model.n_iter_ + 10 == np.argmin([row["valid logloss"] for row in history]) + 1


def test_continuing_gives_the_trees_of_one_run():
    X, y = features_and_target("multiclass")
    options = {"row_sample": 0.7, "feature_sample": 0.8}
    model = GBTClassifier(rounds=4, **options).fit(X, y)
    model.set_params(rounds=6).fit(X, y, start_from=model)
    assert model.digest_ == GBTClassifier(rounds=10, **options).fit(X, y).digest_
    assert [row["round"] for row in model.history_] == [5, 6, 7, 8, 9, 10]


def test_continuing_on_other_rows_keeps_the_earlier_trees_and_bins():
    X, y = features_and_target("binary")
    first = GBTClassifier(rounds=5).fit(X, y)
    other = X.assign(amount=X.amount * 7, city=X.city.replace("a", "new"))
    second = GBTClassifier(rounds=3, learning_rate=1e-12).fit(other, y, start_from=first)
    np.testing.assert_allclose(second.predict_proba(X), first.predict_proba(X), atol=1e-9)
    assert second.n_iter_ == 8


def test_a_model_that_cannot_be_continued_is_refused():
    X, y = features_and_target("binary")
    first = GBTClassifier(rounds=1).fit(X, y)
    forest = RandomForestClassifier()
    vars(forest).update(_learned=first._learned, _fields=first._fields)
    cases = [
        (X.drop(columns="age"), y, first, "has the feature 'age', which this table lacks"),
        (X.assign(more=1), y, first, "lacks the feature 'more'"),
        (X.assign(age="old"), y, first, "column 'age': 'old' is not a number"),
        (X[X.columns[::-1]], y, first, "in the order 'amount'"),
        (X, y == "yes", first, "predicts the classes 'no', 'yes', but"),
        (X, y, forest, "of the algorithm rf"),
        (csr_array(np.ones((len(y), 5))), y, first, "on dense rows, but these are sparse"),
        (X, y, 7, "must be a fitted estimator"),
    ]
    for rows, target, earlier, message in cases:
        with pytest.raises(InputError, match=message):
            GBTClassifier().fit(rows, target, start_from=earlier)
    with pytest.raises(InputError, match="read 'age' as a number, but here it is a category"):
        GBTClassifier(categorical=["age"]).fit(X, y, start_from=first)
    with pytest.raises(InputError, match="bags"):
        GBTClassifier(bags=2).fit(X, y, start_from=first)


@pytest.mark.parametrize(("rate", "replacement"), [(1.0, True), (0.4, True), (0.4, False)])
def test_bags_draw_poisson_or_bernoulli_counts_independently(rate, replacement):
    numbers = np.arange(100_000)
    rows = BinnedRows(numbers, numbers[:, None], numbers, np.full(len(numbers), 2.0))
    params = BaggingParams(bags=2, bag_sample=rate, bag_replacement=replacement)
    counts = np.zeros((2, len(numbers)), int)
    for own, bag in zip(counts, bags_of(Problem(None, {"train": rows}, 0), params), strict=True):
        own[bag.sets["train"].bins[:, 0]] = bag.sets["train"].weight / 2
    expected = poisson.pmf(range(4), rate) if replacement else [1 - rate, rate, 0, 0]
    np.testing.assert_allclose(np.bincount(counts[0], minlength=4)[:4] / 1e5, expected, atol=0.005)
    assert abs(np.corrcoef(counts)[0, 1]) < 0.01


def test_a_bagged_model_is_the_mean_of_its_bags(monkeypatch):
    X, y = features_and_target("multiclass")
    bags = []
    monkeypatch.setattr(trainer, "bags_of", lambda *all: bags.extend(bags_of(*all)) or bags)
    model = GBTClassifier(rounds=4, bags=3).fit(X, y)
    monkeypatch.undo()

    forests = [trainer.boost(bag, BoostingParams(rounds=4), Compute()).learned for bag in bags]
    assert len({forest.digest for forest in forests}) == 3
    assert [(row["bag"], row["round"]) for row in model.history_][3:5] == [(1, 4), (2, 1)]
    bagged, each = model.predict_proba(X), []
    for model._learned in forests:
        each.append(model.predict_proba(X))
    np.testing.assert_allclose(bagged, np.mean(each, axis=0), atol=1e-12)
