"""docs/walkthrough.md, block by block."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
from helpers import shardfit, thorough
from sklearn.metrics import roc_auc_score

PAGE = Path(__file__).parents[2] / "docs" / "walkthrough.md"


@thorough
def test_the_walkthrough_runs_and_ends_as_it_says(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def results():
        return [
            json.loads(x.read_text()) for x in sorted(Path().glob("runs/credit/runs/*/result.json"))
        ]

    for language, text in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if language == "python":
            exec(text, {})
        elif language == "yaml":
            Path("credit.yaml").write_text(text)
        for line in text.splitlines() if language == "sh" else ():
            line = line.replace("VERSION", results()[-1]["version"]) if "VERSION" in line else line
            done = shardfit(*(arguments := shlex.split(line)[1:]))
            assert done.returncode == 0, done.stderr

    card, trees = results()
    assert (card["outcome"], trees["outcome"]) == ("held", "held")
    assert trees["gate"]["comparison"]["difference"] < 0.005
    assert card["version"] in Path("runs/credit/published.json").read_text()
    scores = pd.read_csv("scores.csv")
    assert scores.filter(like="points_").sum(axis=1).add(scores.base_points).equals(scores.points)

    found = json.loads(shardfit(*arguments, "--json").stdout)
    joined = scores.merge(pd.read_csv("outcomes.csv"))
    assert (found["rows"], found["unlabelled"]) == (3000, len(scores) - 3000)
    assert (
        abs(found["metrics"]["auc"] - roc_auc_score(joined.outcome == "bad", joined.score)) < 1e-9
    )
    assert "2026-08" in Path("late.html").read_text()
