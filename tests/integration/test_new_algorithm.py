"""An algorithm is one file and one line of the registry, as docs/architecture.md says."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import toy_algorithm
from helpers import STEPS, copy_of_package, recomputed, thorough


@thorough
def test_a_toy_algorithm_runs_through_the_flow(server, tmp_path):
    python, package = copy_of_package(tmp_path / "package"), tmp_path / "package/shardfit"
    shutil.copy(toy_algorithm.__file__, package / "means.py")
    registry = package / "algorithms/registry.py"
    entry = 'ALGORITHMS = {\n    "means": "shardfit.means:BinMeans",'
    registry.write_text(registry.read_text().replace("ALGORITHMS = {", entry))

    def shardfit(*arguments):
        command = python("from shardfit.cli import main; sys.exit(main())", *arguments)
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    random = np.random.default_rng(0)
    rows = pd.DataFrame({"noise": random.random(600), "town": random.choice([*"abc"], 600)})
    rows["y"] = rows.town.map({"a": 1.5, "b": 4.0, "c": 9.0}) + random.normal(0, 0.1, 600)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    job = {
        "data": {"train": "rows.csv", "target": "y", "valid": 0, "test": "new.csv"},
        "model": {"algorithm": "means", "feature": 1},
        "gate": {"at_most": 0.2},
    }
    rows[:90].assign(noise=0.5).to_csv(tmp_path / "new.csv", index=False)
    (tmp_path / "job.json").write_text(json.dumps(job))

    assert "the task is regression" in shardfit("check", "job.json")
    result = json.loads(shardfit("run", "job.json", "--json"))
    assert (recomputed(result), result["outcome"]) == (STEPS[:5], "published")
    assert "A table of means for" in Path(result["report"]).read_text()
    shardfit("score", "runs/job", "rows.csv", "--out", "scores.csv")
    expected = rows.groupby("town").y.transform("mean")
    assert list(pd.read_csv(tmp_path / "scores.csv").score) == pytest.approx(list(expected))

    (package / "means.py").write_text((package / "means.py").read_text() + "# edited\n")
    again = json.loads(shardfit("run", "job.json", "--json", "--set", "model.feature=1"))
    assert recomputed(again) == ["train", "evaluate", "export"]
