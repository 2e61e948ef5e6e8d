"""The keys of `evaluate:`, and the gate's on KS, precision and calibration, in whole runs."""

import json
from pathlib import Path

import numpy as np
import pytest
from business_cases import assert_segments, expected_metrics, loans, loans_job
from helpers import recomputed, thorough, write_job

import shardfit
from shardfit.errors import InputError

pytestmark = pytest.mark.usefixtures("quick_fits")


def found_in(result, set_name="test"):
    stored = json.loads(Path(result["model"], "evaluation.json").read_text())
    return stored["targets"][0]["sets"][set_name]


def scored(result):
    rows = loans(seed=1)
    return rows.assign(score=shardfit.load(result["model"]).score(rows).score)


def test_segments_and_budgets_rerun_only_evaluate_and_match_pandas(run_job, tmp_path):
    job = loans_job(tmp_path)
    first = run_job(job)
    assert {step["name"]: step["seconds"] for step in first["steps"]}["train"] > 0
    keys = "evaluate={by: [region, active], amount: loss, budgets: [0.3]}"
    result = run_job(job, keys)
    assert (recomputed(result), result["digest"]) == (["evaluate"], first["digest"])
    assert result["metrics"] == {x: pytest.approx(own) for x, own in first["metrics"].items()}
    assert recomputed(run_job(job, keys)) == []

    found, rows = found_in(result), scored(result)
    assert rows.score.nunique() < len(rows) / 5
    assert_segments(found["by"]["region"], rows, rows.region)
    assert_segments(found["by"]["active"], rows, rows.active.astype(str).str.lower())
    assert_segments(found["periods"], rows, rows.day.str[:7])
    shares = rows.w.groupby(rows.score).sum()[::-1].cumsum() / rows.w.sum()
    cutoff, bad = shares[shares <= 0.3].index.min(), rows[rows.y == "yes"]
    caught = np.average(bad.score >= cutoff, weights=bad.w * bad.loss)
    (budget,) = found["budgets"]
    assert [budget["cutoff"], budget["amount_caught"]] == pytest.approx([cutoff, caught])


def test_the_new_metrics_gate_and_the_crossings_are_of_both_models(run_job, tmp_path):
    job = loans_job(tmp_path, evaluate={"budgets": 0.3})
    published = run_job(job)
    before = scored(published)
    for metric, rule in (
        ("ks", "at_least"),
        ("average_precision", "at_least"),
        ("brier", "at_most"),
    ):
        old = expected_metrics(before)[metric]
        gate = f"gate={{metric: {metric}, {rule}: {old}, max_loss: 0.001}}"
        result = run_job(job, "model.rounds=2", gate)
        assert [x["passed"] for x in result["gate"]["checks"]] == [False, False]
        found, after = result["gate"]["comparison"], scored(result)
        assert found["difference"] == pytest.approx(expected_metrics(after)[metric] - old)
        assert found["low"] < found["difference"] < found["high"]

    ungated = run_job(job, "model.rounds=2")
    assert ungated["gate"]["comparison"]["crossings"] == found["crossings"]
    now, then = (
        rows.score >= found_in(own)["budgets"][0]["cutoff"]
        for rows, own in ((after, ungated), (before, published))
    )
    for key, rows in (
        ("newly_flagged", after[now & ~then]),
        ("no_longer_flagged", after[then & ~now]),
    ):
        assert found["crossings"][0][key]["rows"] == len(rows)
        if len(rows):
            rate = np.average(rows.y == "yes", weights=rows.w)
            assert found["crossings"][0][key]["rate"] == pytest.approx(rate)
    assert (now != then).any()
    assert "Who crosses the cut-off" in Path(ungated["report"]).read_text()


def test_a_miscalibrated_model_is_flagged_and_refused(run_job, tmp_path):
    job = loans_job(tmp_path, gate={"max_calibration_error": 0.3})
    sound = run_job(job)
    assert sound["outcome"] == "published"
    assert "are miscalibrated" not in Path(sound["report"]).read_text()
    assert "fails the job's" in run_job(job, "gate.max_calibration_error=0.001")["gate"]["reason"]

    rows = scored(sound)
    rows.loc[::2, "y"] = "no"
    result = run_job(job, test=rows.drop(columns="score"))
    means = [np.average(x, weights=rows.w) for x in (rows.score, rows.y == "yes")]
    text = "{:.1%} is predicted where {:.1%} was seen".format(*means)
    assert (result["outcome"], text in result["gate"]["reason"]) == ("refused", True)
    assert text in Path(result["report"]).read_text().partition('id="warnings"')[2]
    one_class = run_job(job, test=rows.drop(columns="score").assign(y="no"))
    assert "there is no calibration error" in one_class["gate"]["reason"]


def test_the_rows_that_calibrated_a_model_judge_only_its_ranking(run_job, tmp_path):
    job = loans_job(tmp_path, {"test": None, "split": "time"}, calibrate="sigmoid")
    assert run_job(job, "gate={metric: ks, at_least: 0.1}")["outcome"] == "published"
    gate = "gate={metric: brier, at_most: 1, max_loss: 1, max_calibration_error: 0.9}"
    checks = run_job(job, "model.rounds=2", gate)["gate"]["checks"]
    assert [(x["passed"], "Set data.test" in x["text"]) for x in checks] == [(False, True)] * 3
    assert run_job(job, "model.rounds=2", gate, "data.test=test.csv")["outcome"] == "published"


def test_an_ignored_column_that_would_shift_the_split_is_refused(run_job, tmp_path):
    job, table = loans_job(tmp_path, {"max_malformed": 0.1}), loans().astype({"loss": object})
    table.loc[5, "loss"] = "unknown"
    table.to_csv(tmp_path / "train.csv", index=False)
    with pytest.raises(InputError, match="with 'loss', other rows are left out"):
        run_job(job, "evaluate={amount: loss, budgets: 0.1}")
    for keys, message in {
        "evaluate.by=regoin": "evaluate.by: there is no column 'regoin'. Did you mean 'region'",
        "evaluate={amount: region, budgets: 0.1}": "'region' is read as a category",
        "evaluate.budgets=5": "evaluate.budgets.0 must be less than or equal to 1",
        "evaluate.amount=loss": "amount needs budgets",
        "gate={metric: ks, at_least: 40}": "ks from 0 to 1",
        "gate={metric: brier, at_least: 0.1}": "a lower brier is better",
        "monitoring={labels: a, at_most: {auc: 0.5}}": "a limit for auc belongs in at_least",
        "monitoring={labels: a, scores: b}": "scores and id go together",
    }.items():
        with pytest.raises(InputError, match=message):
            run_job(job, keys)


@thorough
def test_with_no_other_rows_the_folds_give_segments_and_budgets(run_job, tmp_path):
    rows, evaluate = loans(400), {"by": "region", "amount": "loss", "budgets": 0.1}
    rows = rows.assign(loss=7.0, y=rows.y.mask(rows.index % 9 == 0))
    data = {"ignore": ["id", "day", "region"], "weight": "w"}
    job = write_job(tmp_path, rows, data, evaluate=evaluate, export=[])
    result = run_job(job, "model={algorithm: auto, effort: quick}")
    found, south = found_in(result, "folds"), rows[(rows.region == "south") & rows.y.notna()]
    (budget,), segment = found["budgets"], found["by"]["region"]["south"]
    assert 0.09 < budget["share"] <= 0.1
    assert budget["amount_caught"] == pytest.approx(budget["recall"])
    assert segment["rows"] == len(south)
    assert segment["observed"] == pytest.approx(np.average(south.y == "yes", weights=south.w))
    assert "By region (folds)" in Path(result["report"]).read_text()
