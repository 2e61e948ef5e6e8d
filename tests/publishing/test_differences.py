"""`shardfit models --diff`."""

import json
import os
import shutil
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
from helpers import make_table, write_job

from shardfit.cli import main
from shardfit.cli.models_diff import describe
from shardfit.publishing.differences import differences
from shardfit.storage.store import Folder

pytestmark = pytest.mark.usefixtures("quick_fits")

STORED = Path(__file__).parents[1] / "stored"
PARTS = "keys", "features", "bins", "metrics"


@pytest.fixture
def job(tmp_path):
    edges = {"age": {"edges": [30, 60]}}
    return write_job(
        tmp_path, make_table(), {"ignore": ["gappy"]}, fields={"columns": edges}, export=[]
    )


@pytest.fixture
def fit(run_job, job):
    return lambda *changes, **options: run_job(job, "output=runs", *changes, **options)


@pytest.fixture
def shown(job, capsys):
    def shown(*arguments, status=0):
        capsys.readouterr()
        assert main(["models", str(job), *arguments]) == status
        return capsys.readouterr()[bool(status)]

    return shown


def test_it_shows_the_keys_features_bins_and_metrics_that_differ(fit, shown):
    live = fit()
    new = fit("data.ignore=[city]", "fields.columns.age.edges=[30, 50]", no_publish=True)
    found = json.loads(shown("--diff", new["version"], "--json"))
    assert (found["from"], found["to"]) == (live["version"], new["version"])
    assert (found["same_digest"], found["same_data"], found["notes"]) == (False, True, [])
    assert found["keys"] == {
        "data.ignore": {"from": ["gappy"], "to": ["city"]},
        "fields.columns.age.edges": {"from": [30, 60], "to": [30, 50]},
    }
    assert (found["features"]["added"], found["features"]["removed"]) == (["gappy"], ["city"])
    labels = [["< 30", f"[30, {edge})", f">= {edge}", "(missing)"] for edge in (60, 50)]
    assert [*found["bins"]] == ["age"]
    assert [*found["bins"]["age"]["coarse"].values()] == labels
    aucs = [x["metrics"]["valid"]["auc"] for x in (live, new)]
    assert [*found["metrics"]["valid"]["auc"].values()] == aucs

    text = shown("--diff", new["version"][:6], live["version"])
    assert 'data.ignore: ["city"] -> ["gappy"]' in text
    assert "added 'city'" in text
    assert "+ '[30, 60)', '>= 60'" in text
    assert f"valid auc: {aucs[1]:.6g} -> {aucs[0]:.6g} ({aucs[0] - aucs[1]:+.3g})" in text
    assert shown("--diff", live["version"]).count("no difference") == len(PARTS)


def test_another_algorithm_and_new_rows(fit, shown):
    fit()
    new = fit("model={algorithm: rf, trees: 2, max_depth: 3}", train=make_table(seed=1))
    assert [line.split()[2] for line in shown().splitlines()] == ["algorithm", "rf", "gbt"]
    old = shown().splitlines()[2].split()[0]
    found = json.loads(shown("--diff", old, new["version"], "--json"))
    assert found["keys"]["model.algorithm"] == {"from": "gbt", "to": "rf"}
    assert found["keys"]["model.trees"] == {"from": None, "to": 2}
    assert "model.learning_rate" not in found["keys"]
    assert found["same_data"] is False
    assert "woe" in found["bins"]["age"]
    assert "fine" in found["bins"]["amount"]


def test_what_is_damaged_is_never_called_the_same(fit, shown):
    held = fit(no_publish=True)["version"]
    assert "No version is published" in shown("--diff", held, status=2)
    assert "one version or two" in shown("--diff", held, held, held, status=2)
    assert "No version starts with 'zz'" in shown("--diff", held, "zz", status=2)
    other = fit("model.learning_rate=0.2")
    os.truncate(Path(other["model"], "fields.json"), 10)
    os.remove(Path(other["model"], "job.json"))
    found = json.loads(shown("--diff", held, "--json"))
    assert [name for name in PARTS if found[name] is None] == ["keys", "features", "bins"]
    assert "is not whole" in found["notes"][0]
    assert shown("--diff", held).count("cannot be compared") == 3


def test_every_stored_model_can_be_compared(tmp_path):
    folders = [Folder(str(path.parent)) for path in sorted(STORED.glob("*/model.json"))]
    assert len(folders) > 10
    for old, new in pairwise(folders):
        found = differences(old, new)
        assert found["keys"] is not None
        assert found["same_digest"] is False
        assert all(name in describe(json.loads(json.dumps(found))) for name in PARTS)
    for folder in folders:
        copy = Folder(str(shutil.copytree(folder.url, tmp_path / folder.name)))
        found = differences(folder, copy)
        assert not any([found["keys"], found["bins"], found["metrics"]])


def test_a_key_that_an_earlier_release_lacked_is_no_difference(fit):
    old = next((STORED / "history-format-1/models").iterdir())
    found = differences(Folder(str(old)), Folder(fit()["model"]))
    assert "data.train" in found["keys"]
    assert not {"gate.approval", "data.separate_groups", "checks.unique"} & found["keys"].keys()


def test_two_scorecards_differ_as_their_printed_cards_do(fit, shown):
    pair = [fit("model={algorithm: scorecard}", train=make_table(seed=x)) for x in (0, 1)]
    cards = [pd.read_csv(Path(x["model"], "scorecard.csv"), keep_default_na=False) for x in pair]
    old, new = (
        {x.bin: x.points for x in card[card.feature == "amount"].itertuples()} for card in cards
    )
    found = json.loads(shown("--diff", *(x["version"] for x in pair), "--json"))
    expected = {
        x: {"from": old.get(x), "to": new.get(x)} for x in old | new if old.get(x) != new.get(x)
    }
    assert found["bins"]["amount"]["points"] == expected != {}
    assert {*found["features"]["added"]} == {*cards[1].feature} - {*cards[0].feature}
    assert {*found["features"]["removed"]} == {*cards[0].feature} - {*cards[1].feature}
    assert " points\n" in shown("--diff", pair[0]["version"])
