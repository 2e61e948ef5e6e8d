"""`shardfit evaluate`, and the flow that does the same on a schedule."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from business_cases import assert_segments, expected_metrics, loans, loans_job
from helpers import make_table, thorough, write_job
from lifecycle_cases import events
from sklearn import metrics

import shardfit
from shardfit.batch_scoring.late_labels.evaluating import evaluate_files
from shardfit.batch_scoring.late_labels.limits import checks_of, outcome_of
from shardfit.cli import main
from shardfit.data.dialect import Dialect
from shardfit.evaluation.breakdown import Questions
from shardfit.job.evaluate_section import Monitoring
from shardfit.job.loading import load_job
from shardfit.report.sections.cutoffs import cutoff_sections
from shardfit.report.sections.segments import segment_sections
from shardfit.steps.pipeline import Pipeline

STORED = Path(__file__).parents[1] / "stored"
MODEL = STORED / "gbt-breakdown-format-1"  # of `loans_job`


@pytest.fixture
def evaluate(capsys, tmp_path, monkeypatch):
    """Gives the JSON or, if the command refuses, its message."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, model=MODEL):
        status = main(["evaluate", str(model), *map(str, arguments), "--json"])
        printed = capsys.readouterr()
        assert status in (0, 2)
        return printed.err if status else json.loads(printed.out)

    return run


@pytest.fixture
def rows():
    """March has few labels yet."""
    table = loans(seed=2)
    table.loc[(table.day > "2026-03-10") | (table.index % 11 == 0), "y"] = None
    return table.assign(score=shardfit.load(MODEL).score(table).score)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_labelled_rows_are_judged_as_scikit_learn_does(evaluate, rows, suffix):
    getattr(rows.drop(columns="score"), f"to_{suffix}")(f"late.{suffix}", index=False)
    result = evaluate(f"late.{suffix}", "--by", "region", "--by", "active", "--out", "late.html")
    assert (result["rows"], result["unlabelled"]) == (rows.y.count(), rows.y.isna().sum())
    assert result["metrics"] == pytest.approx(expected_metrics(rows.dropna(subset="y")))
    assert_segments(result["by"]["region"], rows, rows.region)
    assert_segments(result["by"]["active"], rows, rows.active.astype(str).str.lower())
    assert_segments(result["periods"], rows, rows.day.str[:7])
    page = Path("late.html").read_text()
    assert f">{rows.y[rows.day > '2026-03'].isna().mean():.1%}<" in page
    assert ("Quality in 2026-02" in page, "<b>" in page) == (True, False)


def test_scores_are_joined_to_labels_by_value(evaluate, rows):
    scores = rows[["id", "day", "w", "score"]].astype({"id": str})
    scores.loc[1, "id"] = "'=x"  # as `score` guards it
    Path("scores").mkdir()
    scores[:700].to_csv("scores/b.csv", index=False)
    scores[700:].astype({"id": float}).to_parquet("scores/c.parquet")
    again = scores[2:9].assign(day="2026-04-01", score=0.5)
    faulty = scores[:2].assign(id=[None, "8"], score=[0.5, np.nan])
    pd.concat([again, faulty]).to_csv("scores/a.csv", index=False)

    labels = rows[["id", "y", "loss"]].dropna().assign(id=lambda x: "00" + x.id.astype(str))
    labels.loc[1, "id"] = "=x"
    disputed = labels.loc[[2]].replace({"y": {"yes": "no", "no": "yes"}})
    extras = [labels.loc[3:5], labels.loc[6:7].assign(y=None), labels[:2].assign(id=["9", None])]
    pd.concat([labels, disputed, *extras])[::-1].to_csv("labels.csv", index=False)

    join = "labels.csv", "--scores", "scores", "--id", "id"
    result, kept = evaluate(*join, "--budget", 1, "--amount", "loss"), rows.drop(2)
    assert result["metrics"] == pytest.approx(expected_metrics(kept.dropna(subset="y")))
    assert_segments(result["periods"], kept, kept.day.str[:7])
    assert result["budgets"][0]["amount_caught"] == 1
    assert result["left_out"] == {
        "no score": 1,
        "a score with no id": 1,
        "an id that was scored before": 7,
        "a label with no id": 1,
        "a repeated label": 3,
        "labels that disagree": 1,
        "a label with no score": 1,
    }


def test_with_no_time_in_the_scores_each_file_is_a_period(evaluate, rows):
    Path("scores").mkdir()
    for month, own in rows.groupby(files := rows.day.str[:7] + ".csv"):
        own[["id", "score"]].to_csv(f"scores/{month}", index=False)
    rows[["id", "day", "y", "w"]].dropna().to_csv("labels.csv", index=False)
    assert_segments(
        evaluate("labels.csv", "--scores", "scores", "--id", "id")["periods"], rows, files
    )


@pytest.mark.usefixtures("quick_fits")
def test_a_pending_label_that_counts_as_negative_is_told(evaluate, tmp_path):
    table = make_table()
    job = write_job(tmp_path, table, {"positive": "yes"}, export=[])
    model = Pipeline().run(load_job(job))["model"]
    table[1:].to_csv("known.csv", index=False)
    table.assign(y=table.y.where(table.index % 2 > 0, "pending")).to_csv("late.csv", index=False)
    assert "Several labels" not in str(evaluate("known.csv", model=model)["warnings"])
    assert "'not yes': 'no', 'pending'" in " ".join(evaluate("late.csv", model=model)["warnings"])


def test_what_cannot_be_judged_is_refused_or_told(evaluate, rows):
    def told(table, *arguments, **options):
        table.to_csv("late.csv", index=False)
        found = evaluate("late.csv", *arguments, **options)
        return found if isinstance(found, str) else " ".join(found["warnings"])

    assert "has no column 'y'" in told(rows.drop(columns="y"))
    assert "has no column 'regoin'" in told(rows, "--by", "regoin")
    assert "has no column 'when'" in told(rows, "--time", "when")
    assert "No row has a usable label" in told(rows.assign(y=None))
    assert "in no class of the model's: 'Y'" in told(rows.replace({"y": {"yes": "Y"}}))
    assert "no row is weighted" in told(rows.drop(columns="w"))
    assert "line 2, column 'w': a weight cannot be negative" in told(rows.assign(w=-1))
    assert "has no target" in told(rows, model=STORED / "pca-format-1")
    assert "read this file in training" in told(loans())
    join = "--scores", "scores.csv", "--id", "id"
    rows.assign(id=rows.id + 5000).to_csv("scores.csv", index=False)
    assert "such as '20000', is among the scores', such as '25000'" in told(rows, *join)
    rows.assign(score=600).to_csv("scores.csv", index=False)
    assert "a score must lie from 0 to 1" in told(rows, *join)
    rows.assign(id="1.23457E+15").to_csv("scores.csv", index=False)
    assert "lost its last digits" in told(rows, *join)


def test_stored_models_of_each_task_are_judged(evaluate):
    def of(name, suffix="csv"):
        found = evaluate(STORED / f"{name}.{suffix}", model=STORED / name)
        return found["metrics"], pd.read_csv(STORED / f"{name}-scores.csv")

    found, scores = of("gbt-format-3")
    y = pd.read_csv(STORED / "gbt-format-3.csv", sep=";").y
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(y == "yes", scores.score))
    found, scores = of("rf-format-2")
    y = pd.read_csv(STORED / "rf-format-2.csv").y
    assert found["logloss"] == pytest.approx(metrics.log_loss(y, scores.iloc[:, 1:]))
    found, scores = of("bags-format-2", "svm")
    y = [float(x.split()[0]) for x in (STORED / "bags-format-2.svm").read_text().splitlines()]
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(y, scores.score))

    first = pd.read_csv(STORED / "gbt-format-1.csv", keep_default_na=False)
    first.assign(y=np.where(y := first.index % 2, "yes", "no")).to_csv("first.csv", index=False)
    found = evaluate("first.csv", model=STORED / "gbt-format-1")["metrics"]
    assert found["brier"] == pytest.approx(metrics.brier_score_loss(y, first.score))


def test_each_of_several_targets_is_judged(evaluate):
    scores = pd.read_csv(STORED / "nn-targets-format-1-scores.csv").rename_axis("id")
    scores.to_csv("scores.csv")
    labels = {"spend": scores.score_spend + 3, "decades": scores.score_decades - 2, "a": "b"}
    pd.DataFrame(labels).to_csv("labels.csv")
    join = "labels.csv", "--scores", "scores.csv", "--id", "id", "--by", "a", "--out", "late.html"
    found = evaluate(*join, model=STORED / "nn-targets-format-1")["by"]["a"]["b"]["metrics"]
    assert [found["rmse_spend"], found["mae_decades"]] == pytest.approx([3, 2])


def test_a_limit_is_held_against_the_latest_period_and_never_passes_unchecked(rows, tmp_path):
    def checked(table, **keys):
        table.to_csv(path := str(tmp_path / "late.csv"), index=False)
        found = evaluate_files(str(MODEL), path, Questions(), dialect=Dialect())
        checks = checks_of(Monitoring(labels=path, **keys), found)
        return outcome_of(checks), [(x["period"], x["passed"]) for x in checks]

    limit, is_february = {"at_least": {"auc": 0.6}}, rows.day.str.startswith("2026-02")
    assert checked(rows, **limit) == ("within", [(None, True), ("2026-02", True)])
    shuffled = rows.assign(y=rows.y.mask(is_february, np.where(rows.index % 2, "yes", "no")))
    assert checked(shuffled, **limit) == ("breached", [(None, True), ("2026-02", False)])
    assert checked(rows.assign(y=rows.y.mask(is_february, "no")), **limit)[0] == "unchecked"
    assert checked(rows, **limit, min_labelled=0.99)[0] == "unchecked"
    assert checked(rows, at_most={"rmse": 9})[0] == "unchecked"
    assert checked(loans(), **limit)[0] == "unchecked"
    assert checked(rows, at_most={"unlabelled_share": 0.1})[0] == "breached"
    assert checked(rows, at_most={"calibration_error": 0.5})[0] == "within"
    assert checked(shuffled, at_most={"calibration_error": 0.5})[0] == "breached"


def test_the_stored_breakdown_and_result_still_open(evaluate, rows):
    targets = json.loads((MODEL / "evaluation.json").read_text())["targets"]
    sections = *cutoff_sections(targets), *segment_sections(targets)
    assert {"Review budgets (test)", "By region (test)"} < {
        x.title for own in sections for x in own.blocks
    }
    stored = json.loads((STORED / "late-labels-format-1.json").read_text())
    rows.to_csv("late.csv", index=False)
    result = evaluate("late.csv", "--budget", 0.05, "--amount", "loss")
    assert stored.keys() - result.keys() == {"format", "version", "checks", "outcome", "report"}
    assert stored["metrics"] == pytest.approx(result["metrics"])


@thorough
@pytest.mark.usefixtures("quick_fits")
def test_the_flow_tells_of_a_limit_that_is_passed_or_unchecked(server, run_job, rows, tmp_path):
    from shardfit.flows import monitor, score
    from shardfit.flows.deploying import deployments_of

    scoring = {"data": "new.csv", "out": "scores/{date}.csv", "keep": ["id", "day", "w"]}
    monitoring = {"labels": "{date}.csv", "scores": "scores", "id": "id", "cron": "0 7 * * 1"}
    monitoring["at_least"] = {"auc": 0.999, "ks": 0.1}
    job = loans_job(tmp_path, name="watched", scoring=scoring, monitoring=monitoring)
    version = run_job(job, "output=runs")["version"]
    rows.drop(columns=["y", "score"]).to_csv(tmp_path / "new.csv", index=False)
    rows[["id", "y"]].dropna().to_csv(tmp_path / "2026-04-06.csv", index=False)
    score(job, "2026-03-31")

    result = monitor(job, "2026-04-06")
    assert result["metrics"] == pytest.approx(expected_metrics(rows.dropna(subset="y")))
    assert "Past a limit" in Path(result["report"]).read_text()
    with pytest.raises(shardfit.InputError, match="does not exist"):
        monitor(job, "2026-04-13")
    breached, unchecked = events(server, "watched", 2)
    assert (breached["event"], breached["payload"]["version"]) == (
        "shardfit.metrics.breached",
        version,
    )
    assert [x["metric"] for x in breached["payload"]["checks"]] == ["auc", "auc"]
    assert unchecked["event"] == "shardfit.metrics.unchecked"
    deployment = deployments_of(load_job(job))[-1]
    assert deployment.flow_name == "shardfit-monitor"
    assert deployment.schedules[0].schedule.cron == "0 7 * * 1"
