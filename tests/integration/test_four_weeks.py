"""A month in the life of a weekly job, through the flow and the commands."""

import json

import pytest
from helpers import STEPS, last_flow_run, make_table, recomputed, task_runs, thorough, write_job
from lifecycle_cases import events, models
from sklearn.metrics import roc_auc_score

import shardfit
from shardfit.cli import main
from shardfit.flows import train


@thorough
@pytest.mark.usefixtures("quick_fits")
def test_four_weeks_publish_skip_publish_and_refuse_and_then_roll_back(server, tmp_path, capsys):
    held_out, good = make_table(seed=9), make_table(seed=1)
    noisy = good.assign(y=good.y.where(good.index % 3 > 0, good.y[::-1].to_numpy()))
    broken = good.assign(amount=good.amount * 100, city="none", gappy=0.0)  # cents, and lost joins
    feeds = {"01-05": noisy, "01-12": noisy, "01-19": good, "01-26": broken}
    for day, table in feeds.items():
        table.to_csv(tmp_path / f"2026-{day}.csv", index=False)
    held_out.to_csv(tmp_path / "test.csv", index=False)
    data = {"train": "{date}.csv", "test": "test.csv"}
    gate = {"at_least": 0.7, "max_loss": 0.01, "max_psi": 0.25}
    job = write_job(tmp_path, data=data, gate=gate, name="weekly", export=[])

    def live():
        return shardfit.load(tmp_path / "runs/weekly").digest

    def auc(result):
        scores = shardfit.load(result["model"]).score(held_out).score
        return roc_auc_score(held_out.y == "yes", scores)

    first = train(job, "2026-01-05")
    assert (first["outcome"], live()) == ("published", first["digest"])

    second = train(job, "2026-01-12")
    assert (second["outcome"], second["version"]) == ("unchanged", first["version"])
    assert recomputed(second) == []

    third = train(job, "2026-01-19")
    assert (third["outcome"], live()) == ("published", third["digest"])
    compared = third["gate"]["comparison"]
    assert (compared["new"], compared["published"]) == pytest.approx((auc(third), auc(first)))
    assert 0 < compared["low"] < compared["difference"] < compared["high"]

    fourth = train(job, "2026-01-26")
    assert (fourth["outcome"], live()) == ("refused", third["digest"])
    assert "beyond the allowed loss of 0.01" in fourth["gate"]["reason"]
    assert [check["passed"] for check in fourth["gate"]["checks"]][1:] == [False, False]
    assert shardfit.load(fourth["model"]).digest == fourth["digest"]
    states = task_runs(server, last_flow_run(server), len(STEPS))
    assert states["publish"]["state_name"] == "Refused"

    told = events(server, "weekly", 3)
    assert [x["event"].removeprefix("shardfit.model.") for x in told] == [
        "published",
        "published",
        "refused",
    ]
    assert told[2]["payload"]["reason"] == fourth["gate"]["reason"]

    listed = models(capsys, job)
    assert [(x["version"], x["status"], x["date"]) for x in listed.values()] == [
        (fourth["version"], "refused", "2026-01-26"),
        (third["version"], "published", "2026-01-19"),
        (first["version"], "superseded", "2026-01-05"),
    ]
    assert listed[third["version"]]["metrics"] == third["metrics"]
    assert list(listed[third["version"]]["inputs"]["train"]) == [str(tmp_path / "2026-01-19.csv")]

    assert main(["models", str(job), "--rollback", "--reason", "complaints"]) == 0
    assert f"{third['version']}: complaints" in capsys.readouterr().out
    assert live() == first["digest"]
    again = train(job, "2026-01-19")
    assert (again["outcome"], live()) == ("refused", first["digest"])
    assert "was rolled back" in again["gate"]["reason"]
    stored = json.loads((tmp_path / again["run"] / "result.json").read_text())
    assert stored["gate"] == again["gate"]
