"""Tables and look-ups for the tests of the gate, versions and schedules."""

import json
import runpy
import shutil
from pathlib import Path

from helpers import api, make_table, wait_for

from shardfit.cli import main


def customers(n_rows=1001, task="binary", seed=0):
    """The first rows are the same however many there are. `day` counts up, 20 rows at a time."""
    table = make_table(task, 4000, seed)[:n_rows]
    return table.assign(id=[f"c{n}" for n in range(n_rows)], day=table.index // 20)


def copy_of_examples(folder):
    """deployments/, with its data made."""
    source, made = Path(__file__).parents[2] / "deployments", ["data", "runs", "scores"]
    copy = shutil.copytree(source, folder / "deployments", ignore=shutil.ignore_patterns(*made))
    runpy.run_path(str(copy / "make_data.py"), run_name="__main__")
    return copy


def models(capsys, *arguments):
    """Runs `shardfit models`, and returns the versions by name."""
    capsys.readouterr()
    assert main(["models", *map(str, arguments), "--json"]) == 0
    return {x["version"]: x for x in json.loads(capsys.readouterr().out)["versions"]}


def events(server, job_name, count):
    """A job's events, the oldest first, once so many have reached the server."""
    query = {"resource": {"id": [f"shardfit.job.{job_name}"]}, "order": "ASC"}

    def arrived():
        found = api(server, "events/filter", filter=query)["events"]
        return len(found) >= count and found

    return wait_for(arrived, 60)
