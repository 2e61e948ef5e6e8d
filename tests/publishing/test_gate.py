"""The gate's rules, and the rows and the interval of its comparison."""

from pathlib import Path

import numpy as np
import pytest
from helpers import make_table, write_job
from lifecycle_cases import customers
from sklearn import metrics

import shardfit
from shardfit.cli import main
from shardfit.data.shards import PreparedTable
from shardfit.evaluation.difference import difference
from shardfit.storage.store import Folder

pytestmark = pytest.mark.usefixtures("quick_fits")


def prepared_rows(result, set_name):
    """The row numbers of a set, of the table that the result's run prepared last."""
    shelf = Path(result["run"]).parents[2] / "cache/prepare"
    newest = max(shelf.glob("*/table.json"), key=lambda path: path.stat().st_mtime_ns)
    parts = PreparedTable.open(Folder(str(newest.parent))).read(set_name)
    return set(np.concatenate([rows.numbers for rows in parts]))


def test_the_interval_of_auc_is_delongs():
    random = np.random.default_rng(0)
    y = random.random(300) < 0.4
    new, old = ((y * gap + random.normal(size=300)).round(1) for gap in (1.5, 1))
    wins = [np.sign(x[y][:, None] - x[~y]) / 2 + 0.5 for x in (new, old)]
    gap = wins[0] - wins[1]
    error = (gap.mean(1).var(ddof=1) / y.sum() + gap.mean(0).var(ddof=1) / (~y).sum()) ** 0.5
    found = difference("auc", new, old, y * 1.0, np.ones(300), np.arange(300))
    assert found.difference == pytest.approx(gap.mean())
    assert found.high - found.difference == pytest.approx(1.968 * error, rel=0.005)


@pytest.mark.parametrize("metric", ["auc", "rmse", "mae"])
def test_the_interval_covers_the_truth_with_weights_and_rows_that_belong_together(metric):
    random = np.random.default_rng(1)

    def trial(n_groups):
        groups = np.arange(n_groups).repeat(3)
        y = (random.random(n_groups) < 0.5)[groups] * 1.0
        noise = random.normal(size=(2, n_groups))[:, groups] + random.normal(0, 0.3, (2, len(y)))
        values = y + noise * [[1], [1.3]] if metric == "auc" else np.abs(noise * [[1], [1.3]])
        return difference(metric, *values, y, random.uniform(0.2, 2, len(y)), groups)

    truth = trial(100_000).difference
    trials = [trial(200) for _ in range(400)]
    assert 0.92 < np.mean([x.low < truth < x.high for x in trials]) < 0.98


@pytest.mark.parametrize(
    ("split", "changes"),
    [
        ({"group": "id"}, []),
        ({"group": "id"}, ["seed=1"]),  # most rows that now validate did train the published model
        ({"time": "day", "split": "time", "ignore": "id"}, []),
        ({"time": "day", "split": "time", "ignore": "id"}, ["data.valid=0.6"]),
    ],
)
def test_models_are_compared_on_just_the_rows_that_neither_trained_on(
    run_job, tmp_path, split, changes
):
    table = customers(1300).assign(w=np.arange(1300) % 3 + 1.0)
    job = write_job(tmp_path, data=split | {"weight": "w"}, gate={"max_loss": 1}, export=[])
    old = run_job(job, train=table[:1000])
    seen = prepared_rows(old, "train")
    new = run_job(job, *changes, train=table)
    unseen = table.loc[sorted(prepared_rows(new, "valid") - seen)]
    found = new["gate"]["comparison"]
    if changes == ["seed=1"]:  # a new group that the old hash would have trained on is not proven
        assert 0 < found["rows"] <= len(unseen) < new["rows"]["valid"]
        return
    assert found["rows"] == len(unseen)
    for name, result in (("new", new), ("published", old)):
        scores = shardfit.load(result["model"]).score(unseen).score
        expected = metrics.roc_auc_score(unseen.y == "yes", scores, sample_weight=unseen.w)
        assert found[name] == pytest.approx(expected)


@pytest.mark.parametrize(("task", "metric"), [("regression", "rmse"), ("multiclass", "logloss")])
def test_a_larger_error_is_a_loss(run_job, tmp_path, task, metric):
    job = write_job(tmp_path, make_table(task), gate={"max_loss": 0.01}, export=[])
    test = make_table(task, seed=1)
    old, new = run_job(job, test=test), run_job(job, "model.learning_rate=0.01", test=test)
    found = new["gate"]["comparison"]
    assert (new["outcome"], found["metric"]) == ("refused", metric)
    assert found["new"] == pytest.approx(new["metrics"]["test"][metric])
    assert found["published"] == pytest.approx(old["metrics"]["test"][metric])
    assert run_job(job, "model.learning_rate=0.2", test=test)["outcome"] == "published"


def test_limits_and_a_strict_loss(run_job, tmp_path):
    make_table(seed=1).to_csv(tmp_path / "test.csv", index=False)
    job = write_job(tmp_path, make_table(), data={"test": "test.csv"}, export=[])
    refused = run_job(job, "gate.at_least=0.999")
    auc = refused["metrics"]["test"]["auc"]
    assert refused["gate"]["reason"] == f"The test auc is {auc:.6g}, which is below 0.999."
    assert not (Path(refused["model"]).parents[1] / "published.json").exists()
    assert run_job(job, "gate={metric: logloss, at_most: 0.01}")["outcome"] == "refused"
    assert run_job(job, f"gate.at_least={auc}")["outcome"] == "published"

    slower = "model.learning_rate=0.05"
    found = run_job(job, slower, "gate={max_loss: 0, strict: true}")["gate"]["comparison"]
    between = f"gate.max_loss={max(-found['difference'], 0) - found['low'] / 100}"
    assert run_job(job, slower, between, "gate.strict=true")["outcome"] == "refused"
    assert run_job(job, slower, between)["outcome"] == "published"


def test_a_comparison_that_cannot_be_made_refuses_and_says_why(run_job, tmp_path):
    table, test = make_table(), make_table(seed=1)
    job = write_job(tmp_path, gate={"max_loss": 1}, export=[])
    first = run_job(job, train=table, test=test)
    lost = run_job(job, train=table.drop(columns="age"), test=test.drop(columns="age"))
    assert lost["gate"]["reason"].endswith("as the data has lost the column 'age'.")
    swapped = run_job(job, train=test, test=table)  # the published model trained on these
    assert "known to be new to both" in swapped["gate"]["reason"]
    assert {lost["outcome"], swapped["outcome"]} == {"refused"}

    ignoring = run_job(job, "data.ignore=age", train=table, test=test)["gate"]["comparison"]
    assert ignoring["published"] == pytest.approx(first["metrics"]["test"]["auc"])


def test_a_column_that_has_drifted_is_named(run_job, tmp_path):
    job = write_job(tmp_path, gate={"max_psi": 0.2}, export=[])
    run_job(job, train=make_table())
    assert run_job(job, train=make_table(seed=1))["outcome"] == "published"

    flags = make_table(seed=1).active, np.arange(1001) % 10 > 0
    changed = make_table(seed=2).assign(active=flags[1])
    verdict = run_job(job, "data.valid=0", train=changed)["gate"]
    old, new = (np.array([x.mean(), 1 - x.mean()]) for x in flags)
    expected = pytest.approx(((new - old) * np.log(new / old)).sum(), rel=0.1)
    assert verdict["drift"]["largest"] == {"name": "active", "psi": expected}
    assert verdict["reason"].endswith("for 'active', which is above 0.2.")
    assert run_job(job, "gate.psi_ignore=active", train=changed)["outcome"] == "published"
    assert run_job(job, "data.ignore=age", train=changed)["outcome"] == "published"


def test_a_model_with_no_target_has_limits_too(run_job, tmp_path):
    job = tmp_path / "job.yaml"
    job.write_text("{data: {train: x}, model: {algorithm: pca, components: 1}, export: []}")
    table = make_table()[["amount", "age"]]
    assert run_job(job, "gate.at_least=1", train=table)["outcome"] == "refused"
    assert run_job(job, "gate.at_least=0.4", train=table)["outcome"] == "published"


@pytest.mark.parametrize(
    ("gate", "data", "message"),
    [
        ({"max_loss": 0}, {}, "Set data.test, or split by time"),
        ({"max_loss": 0}, {"split": "stratified", "group": "id"}, "Set data.test, or split"),
        ({"max_loss": 0}, {"valid": "train.csv"}, "Set data.test, or split by time"),
        ({"max_loss": 0}, {"test": "*.csv"}, "train.csv is in data.train and data.test"),
        ({"at_least": 0.5}, {"valid": 0}, "needs held-out rows"),
        ({"at_least": 0.5, "metric": "logloss"}, {}, "a lower logloss is better"),
        ({"at_most": 1, "metric": "rmse"}, {}, "but binary has 'auc'"),
        ({"max_psi": 1, "psi_ignore": "citty"}, {}, "Did you mean 'city'"),
        ({"max_los": 0}, {}, "Did you mean 'max_loss'"),
        ({"strict": True}, {}, "needs gate.max_loss"),
    ],
)
def test_check_refuses_a_gate_that_cannot_work(tmp_path, capsys, gate, data, message):
    assert main(["check", str(write_job(tmp_path, customers(), data, gate=gate))]) == 2
    assert message in capsys.readouterr().err
