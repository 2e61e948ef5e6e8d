"""A net's permutation importance, against scikit-learn's and against what the data was made of."""

import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from helpers import TASKS, make_table, write_job
from hypothesis import given
from hypothesis import strategies as st
from report_cases import run_to_evaluate
from sklearn import metrics
from sklearn.base import BaseEstimator
from sklearn.inspection import permutation_importance

import shardfit
from shardfit import native
from shardfit.data import shards
from shardfit.data.shards import PreparedTable
from shardfit.data.values import as_column
from shardfit.hashing import row_hashes
from shardfit.model import read_parts
from shardfit.nets import importance
from shardfit.nets.algorithm import NeuralNets
from shardfit.nets.ensemble import Ensemble
from shardfit.nets.net import Layer, Net
from shardfit.parallel import launching
from shardfit.report.sections.overview import warnings
from shardfit.report.sections.training import importance_bars

NET = {"algorithm": "nn", "hidden": [16], "epochs": 12, "learning_rate": 0.03}


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(native.log, "disabled", native.log.disabled)
    monkeypatch.setattr(launching, "run_in_child", lambda fit, keys, emit, *_: fit(emit, **keys))


def noisy(task, n_rows=2000, seed=0):
    """With two columns of pure noise, and weights under which `active` tells more."""
    table, random = make_table(task, n_rows, seed), np.random.default_rng(seed + 9)
    return table.assign(
        noise=random.normal(size=n_rows).round(3),
        plan=random.choice([*"uvwxyz"], n_rows),
        w=np.where(table.active, 9.0, 1.0),
    )


def run(folder, table, data=None, model=None, **keys):
    job_file = write_job(folder, table, {"weight": "w", **(data or {})}, export=[], **keys)
    job_file.write_text(
        json.dumps(json.loads(job_file.read_text()) | {"model": NET | (model or {})})
    )
    _, steps = run_to_evaluate(job_file)
    return steps, steps[2].folder.read_json("training.json")


class Fitted(BaseEstimator):
    def fit(self, X, y):
        raise NotImplementedError


@pytest.mark.parametrize("task", TASKS)
def test_it_agrees_with_scikit_learn_on_weighted_held_out_rows(tmp_path, task):
    held_out = noisy(task, 3000, seed=1)
    held_out.to_csv(tmp_path / "valid.csv", index=False)
    steps, training = run(tmp_path, noisy(task), {"valid": "valid.csv"})
    model = shardfit.load(steps[2].folder.url)
    classes = read_parts(steps[2].folder)[1].target.classes

    def score(_, X, y, sample_weight):
        found, weighted = model.score(X), {"sample_weight": sample_weight}
        if task == "regression":
            return -metrics.mean_squared_error(y, found.score, **weighted)
        chances = found.score if task == "binary" else found[[f"score_{x}" for x in classes]]
        return -metrics.log_loss(y.map(classes.index), chances, **weighted)

    X, y, weight = held_out.drop(columns=["y", "w"]), held_out.y, held_out.w
    theirs = permutation_importance(
        Fitted(), X, y, scoring=score, sample_weight=weight, n_repeats=5, random_state=0
    ).importances_mean
    ours = training["importance_by"]["permutation loss"]
    assert [ours[name] for name in X] == pytest.approx(theirs, rel=0.08, abs=0.003 * theirs.sum())
    how = training["permutation"]
    assert how["unshuffled"] == pytest.approx(-score(None, X, y, weight))
    assert (how["set"], how["rows"], how["repeats"]) == ("valid", 3000, 5)

    ranked = dict(steps[2].summary["importances"])
    assert {*list(ranked)[-2:]} == {"noise", "plan"}
    assert ranked["noise"] + ranked["plan"] < 0.01
    assert sum(ranked.values()) == pytest.approx(1)
    assert min(ranked.values()) >= 0
    assert ranked == training["importances"]
    assert "reach" in training["importance_by"]


def test_it_is_exactly_that_of_shuffling_raw_columns_for_bags_and_several_targets(tmp_path):
    table = noisy("regression").assign(spend=lambda x: 1e6 * x.age)
    table.loc[::7, "amount"] = -999
    model, fields = {"bags": 3, "combine": "median", "epochs": 3}, {"special": [-999]}
    steps, training = run(tmp_path, table, {"target": ["y", "spend"]}, model, fields=fields, seed=4)
    _, fields, learned = read_parts(steps[2].folder)
    (rows,) = PreparedTable.open(steps[0].folder).read("valid")
    drawn = np.argsort(row_hashes(4, "importance", rows.numbers))
    rows = replace(rows, numbers=rows.numbers[drawn], table=rows.table.take(drawn))
    truths = np.column_stack([rows.column("y"), rows.column("spend")])

    def r2(shuffled=None, order=None):
        columns = [
            as_column(rows.column(name).take(order) if name == shuffled else rows.column(name))
            for name in fields.feature_names
        ]
        predicted = learned.predict(fields, columns)
        return metrics.r2_score(truths, predicted, sample_weight=rows.column("w"))

    orders = [np.argsort(row_hashes(4, f"shuffle {n}", rows.numbers)) for n in range(5)]
    expected = {x: r2() - np.mean([r2(x, order) for order in orders]) for x in fields.feature_names}
    assert max(learned.widths) > 1
    assert training["importance_by"]["permutation loss"] == pytest.approx(expected, abs=1e-9)


def test_it_follows_the_seed_and_leaves_the_model_alone(tmp_path, monkeypatch):
    steps, training = run(tmp_path / "first", noisy("binary"))
    assert run(tmp_path / "again", noisy("binary"))[1] == training
    _, fields, learned = read_parts(steps[2].folder)
    table = PreparedTable.open(steps[0].folder)
    one, other = (importance.permutation_importance(learned, fields, table, x) for x in (0, 1))
    assert (one.rises != other.rises).all()
    monkeypatch.setattr(NeuralNets, "permuted", lambda *_: None)
    without, _ = run(tmp_path / "without", noisy("binary"))
    assert without[2].summary["measure"] == "reach"
    assert without[2].summary["digest"] == steps[2].summary["digest"]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ({"valid": 0, "test": "test.csv"}, "Each column was shuffled among 300 test rows."),
        ({"valid": "few.csv", "test": "test.csv"}, "Each column was shuffled among 300 test rows."),
        (
            {"valid": 0},
            "With no or too few held-out rows, each column was shuffled among 2,000 train rows,",
        ),
    ],
)
def test_the_report_says_which_rows_were_shuffled(tmp_path, data, said):
    for name, n_rows in (("test", 300), ("few", 5)):
        noisy("binary", n_rows, seed=1).to_csv(tmp_path / f"{name}.csv", index=False)
    _, training = run(tmp_path, noisy("binary"), data)
    (bars,) = importance_bars(training)
    assert bars.title == "Importance: share of permutation loss"
    assert bars.note.startswith(said)
    rise = max(training["importance_by"]["permutation loss"].values())
    assert f"raises the log loss by {rise / training['permutation']['unshuffled']:.1%}" in bars.note


def test_a_net_whose_features_only_mislead_is_not_called_a_constant(tmp_path):
    table = pd.DataFrame({"x": np.linspace(-1, 1, 500), "w": 1}).assign(y=lambda x: x.x)
    table.assign(y=-table.y).to_csv(tmp_path / "test.csv", index=False)
    steps, training = run(tmp_path, table, {"valid": 0, "test": "test.csv"})
    assert training["importance_by"]["permutation loss"]["x"] < 0
    assert training["importances"] == {"x": 0}
    assert warnings({x.name: x for x in steps}, None, [])[0].startswith(
        "No feature helps the model"
    )


def test_a_large_set_is_sampled_from_end_to_end_of_a_few_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_SHARD_CELLS", 1)
    monkeypatch.setattr(importance, "_MOST_ROWS", 500)
    steps, training = run(tmp_path, noisy("binary", 15_000), {"valid": 0.8})
    assert training["permutation"]["rows"] == 500
    assert {*list(training["importances"])[:3]} < {"amount", "age", "gappy", "city", "active"}
    table = PreparedTable.open(steps[0].folder)
    sampled = importance._sample(table, "valid", 500, seed=0).numbers
    drawn_from = [np.isin(rows.numbers, sampled).any() for rows in table.read("valid", [])]
    assert (len(drawn_from), sum(drawn_from)) == (12, 8)
    assert drawn_from[0]
    assert drawn_from[-1]


@given(st.integers(1, 50_000), st.lists(st.integers(1, 2000), max_size=3), st.integers(1, 20))
def test_the_work_and_the_memory_are_bounded_for_any_net(n_features, hidden, n_bags):
    sizes = [n_features, *hidden, 1]
    layers = [
        Layer(np.broadcast_to(0.0, (units, inputs)), np.zeros(units), "relu")
        for inputs, units in pairwise(sizes)
    ]
    ensemble = Ensemble((Net(tuple(layers)),) * n_bags, "mean", (1,) * n_features)
    n_rows, n_passes = importance.affordable(ensemble)
    assert 256 <= n_rows <= 100_000
    assert n_passes * n_features * n_bags * sum(sizes[1:]) <= 4e8
    if n_rows > 256:
        assert n_rows <= n_passes
        assert n_rows * max(n_features, n_bags * max(sizes[1:])) <= 2**23
