"""Batch scoring as a flow."""

import json
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from helpers import write_job
from lifecycle_cases import customers, events, models

import shardfit
from shardfit.flows import score


@pytest.mark.usefixtures("quick_fits")
def test_scoring_follows_the_pointer_and_tells_of_drift(server, run_job, tmp_path, capsys):
    table = customers()
    rows = table.drop(columns="y")
    rows.to_csv(tmp_path / "2026-02-01.csv", index=False)
    rows.assign(age=rows.age + 40).to_csv(tmp_path / "2026-02-02.csv", index=False)
    scoring = {"data": "{date-1d}.csv", "out": "scores/{date}.csv", "keep": "id", "max_psi": 0.25}
    job = write_job(tmp_path, table, {"ignore": "id"}, scoring=scoring, name="daily", export=[])
    with pytest.raises(shardfit.InputError, match="no published model yet"):
        score(job, "2026-02-02")

    def scores_as(trained):
        result = score(json.loads(job.read_text()), "2026-02-02")
        written = pd.read_csv(tmp_path / "scores/2026-02-02.csv")
        assert (result["version"], list(written.id)) == (trained["version"], list(table.id))
        np.testing.assert_allclose(written.score, shardfit.load(trained["model"]).score(rows).score)

    first, second = (run_job(job, "output=runs", f"model.learning_rate={x}") for x in (0.1, 0.2))
    with chdir(tmp_path):
        scores_as(second)
        models(capsys, job, "--rollback")
        scores_as(first)

    drifted = score(job, "2026-02-03")
    (event,) = events(server, "daily", 1)
    assert (event["event"], event["payload"]["out"]) == ("shardfit.scores.drifted", drifted["out"])
    assert event["payload"]["largest"]["name"] == "age"
