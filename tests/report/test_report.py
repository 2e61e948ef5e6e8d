"""The report of each kind of model, read as a reviewer and a browser would read it."""

import json
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from helpers import make_table, write_job
from report_cases import run_to_evaluate
from sklearn import metrics
from spreading import pretend_to_be_on_a_cluster
from topic_cases import themed_texts

import shardfit
from shardfit.report.page import pictures, write_report
from shardfit.steps import evaluate
from shardfit.storage.cache import StepResult, write_folder
from shardfit.storage.store import Draft, Folder

MARKUP = """"'><script>alert(1)</script>&amp;"""
FORMULA = "=1+1\x07{{ 7 * 7 }}"
SHOWN_FORMULA = FORMULA.replace("\x07", "\ufffd")
OUR_TAGS = (
    " html head meta title style body h1 h2 h3 small p div span code ul li dl dt dd nav a section"
    " figure figcaption table thead tbody tr th td svg g rect text path polyline circle wbr "
)


class Page(HTMLParser):
    def __init__(self, job, steps):
        super().__init__()
        self.texts, self.tables, self._tag = [], {}, None
        self.feed(Path(write_report(Draft(job.folder, "run"), job, steps)).read_text())

    def handle_starttag(self, tag, attributes):
        assert f" {tag} " in OUR_TAGS
        assert all(value.startswith("#") for key, value in attributes if key in ("href", "src"))
        assert not any(
            "nan" in value or "inf" in value for key, value in attributes if key == "points"
        )
        self._tag = tag
        if tag == "table":
            self._rows = self.tables[self.texts[-1]] = []
        elif tag == "tr":
            self._rows.append([])
        elif tag in ("td", "th"):
            self._rows[-1].append("")

    def handle_data(self, text):
        if text.strip():
            self.texts.append(text.strip())
            if self._tag in ("td", "th"):
                self._rows[-1][-1] = text

    def table(self, title):
        headings, *rows = self.tables[title]
        return pd.DataFrame(rows, columns=headings).set_index(headings[0])

    def has(self, *starts):
        return all(any(text.startswith(start) for text in self.texts) for start in starts)


def awkward(task, **options):
    """A table whose names and labels would do harm if they were not kept as text."""
    table = make_table(task, **options).rename(columns={"amount": MARKUP, "gappy": FORMULA})
    return table.replace({"y": {"yes": MARKUP, "low": MARKUP, "mid": "=A1"}})


def run(folder, table, data=None, **model):
    job_file = write_job(folder, table, export=[])
    keys = json.loads(job_file.read_text()) | {"model": model}
    keys["data"] = {key: x for key, x in (keys["data"] | (data or {})).items() if x is not None}
    job_file.write_text(json.dumps(keys))
    return run_to_evaluate(job_file)


def drawn(steps):
    """The texts of each picture, which must be sound XML."""
    found = {title: svg for step in steps[2:4] for title, svg in pictures(step).items()}
    return {title: [*ElementTree.fromstring(svg).itertext()] for title, svg in found.items()}


def numbers(cells):
    return [float(cell.replace(",", "").rstrip("%")) for cell in np.ravel(cells)]


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("binary"), awkward("binary")
    table.loc[:49, "y"] = None
    test = awkward("binary", seed=1).assign(city=lambda x: x.city.replace(["b", "c", "d"], "new"))
    test.to_csv(folder / "test.csv", index=False)
    data = {"test": "test.csv", "weight": "age", "positive": [MARKUP]}
    return (*run(folder, table, data, algorithm="gbt", rounds=10), test)


def test_a_binary_report_has_the_weighted_figures_of_scikit_learn(binary):
    job, steps, test = binary
    page = Page(job, steps)
    score, target = shardfit.load(steps[2].folder.url).score(test).score, test.y == MARKUP
    weighted = {"sample_weight": test.age}
    fpr, tpr, _ = metrics.roc_curve(target, score, **weighted)
    expected = {
        "auc": metrics.roc_auc_score(target, score, **weighted),
        "logloss": metrics.log_loss(target, score, **weighted),
        "ks": 100 * max(tpr - fpr),
        "average precision": metrics.average_precision_score(target, score, **weighted),
    }
    shown = numbers(page.table("Metrics").test[[*expected]])
    assert shown == pytest.approx([*expected.values()], rel=1e-4)
    confusion = metrics.confusion_matrix(target, score > 0.5, **weighted)
    assert numbers(page.table("Confusion (test)")) == confusion.ravel().tolist()

    gains = page.table("Gains and lift (test)")
    top = score.rank(ascending=False, method="min") <= sum(numbers(gains.rows[:3]))
    found, everyone = test.age[top & target].sum(), test.age[target].sum()
    lift = found / everyone / (test.age[top].sum() / test.age.sum())
    assert numbers(gains["gain so far"])[2] == pytest.approx(100 * found / everyone, abs=0.05)
    assert numbers(gains["lift so far"])[2] == pytest.approx(lift, abs=0.005)

    assert page.has("ROC", "Precision and recall", "KS (test)", "Calibration", "Learning curve")
    assert page.tables["Rows left out"][1:] == [["data.train", "missing target", "50"]]
    assert page.has(
        "50 rows (2.5%) could not be used", "The test rows differ from training in 'city'"
    )
    assert {MARKUP, SHOWN_FORMULA} < {*page.table("Features").index}
    assert MARKUP in page.table("Rows used").index
    assert {MARKUP, SHOWN_FORMULA} < {*drawn(steps)["Importance: share of gain"]}


def test_the_verdict_and_each_workers_time_are_shown(binary):
    job, (prepared, binned, trained, evaluated), _ = binary
    verdict = {
        "published": False,
        "reason": MARKUP,
        "checks": [
            {"rule": "at_least", "passed": True, "text": "High enough."},
            {"rule": "max_psi", "passed": False, "text": f"{MARKUP} has moved."},
        ],
        "comparison": {"metric": "auc", "rows": 9, "new": 0.8, "published": 0.9},
        "drift": evaluated.summary["drift"]["test"],
    }
    verdict["comparison"] |= {"difference": -0.1, "low": -0.15, "high": -0.05}
    summary = {"outcome": "refused", "version": "1234abcd", "verdict": verdict}
    workers = [{"rank": 0, "host": "a", "compute_seconds": 3, "wait_seconds": 1}]
    trained = replace(trained, summary=trained.summary | {"workers": workers})
    published = StepResult("publish", "", trained.folder, summary, cached=False)
    page = Page(job, [prepared, binned, trained, evaluated, published])
    at = page.texts.index("Not published")
    checks = ["✓ passed", "at_least", "High enough.", "✗ failed", "max_psi", f"{MARKUP} has moved."]
    assert page.texts[at + 1 : at + 7] == checks
    assert page.texts[page.texts.index("95% interval") + 1] == "-0.15 to -0.05"
    assert page.has("shardfit models JOB --promote 1234abcd", "This data against the published")
    assert page.tables["Workers"][1] == ["0", "a", "3.0", "1.0", "75.0%"]
    assert page.tables["Steps"][-1] == ["publish", "ran", ""]  # which nothing has timed


def test_evaluate_stores_the_same_on_a_cluster(binary, tmp_path, monkeypatch):
    job, (prepared, _, trained, evaluated), _ = binary
    pieces = pretend_to_be_on_a_cluster(monkeypatch)
    there = write_folder(Folder(str(tmp_path)), "key", evaluate.plan(job, prepared, trained).run)
    assert len(pieces) == 3
    assert there.manifest()["files"] == evaluated.folder.manifest()["files"]


def test_a_forest_has_a_learning_curve_and_classes_stay_text(tmp_path):
    job, steps = run(tmp_path, awkward("multiclass"), algorithm="rf", trees=6, max_depth=4)
    page = Page(job, steps)
    assert {*page.table("Confusion (valid)").index} == {MARKUP, "=A1", "high"}
    assert "oob" in page.table("Metrics")
    assert page.has("ROC", "Classes (valid)", "Calibration")
    assert "Learning curve: accuracy" in drawn(steps)
    history = steps[3].folder.read_json("evaluation.json")["history"]
    assert history[-1]["valid accuracy"] == steps[3].summary["metrics"]["valid"]["accuracy"]
    assert history[0]["valid accuracy"] < history[-1]["valid accuracy"]


def test_a_net_has_residuals_for_each_target_and_warns_if_no_rows_are_held_out(tmp_path):
    data = {"target": ["y", MARKUP], "valid": 0}
    model = {"algorithm": "nn", "task": "regression", "epochs": 2, "bags": 2}
    job, steps = run(tmp_path, awkward("regression"), data, **model)
    page = Page(job, steps)
    assert page.has("Quality for y", f"Quality for {MARKUP}", "No rows were held out")
    assert page.texts.count("Residuals (train)") == 2
    assert f"r2_{MARKUP}" in page.table("Metrics").index
    assert {"Learning curve: rmse", "Calibration"} < drawn(steps).keys()


def test_a_topic_model_shows_its_topics(tmp_path):
    data, table = {"target": None, "text": "body"}, pd.DataFrame({"body": themed_texts()})
    job, steps = run(tmp_path, table, data, algorithm="lda", topics=3, sweeps=20)
    topics = Page(job, steps).table("By size")
    assert sum(numbers(topics.tokens)) == pytest.approx(100, abs=0.2)
    assert topics["likeliest words"].str.contains("rocket").any()
    assert [*drawn(steps)] == ["Learning curve: log likelihood"]


def test_pca_has_a_scree_plot_and_loadings(tmp_path):
    table = awkward("regression")[[MARKUP, "age", "y"]]
    job, steps = run(tmp_path, table, {"target": None}, algorithm="pca", components=2)
    page = Page(job, steps)
    expected = np.linalg.eigvalsh(table.cov())[:0:-1]
    assert numbers(page.table("The first components").variance) == pytest.approx(expected, 1e-3)
    assert page.texts.count(MARKUP) == 4  # as a label and its hint, in the loadings of each
    assert "Scree plot" in drawn(steps)


def test_a_stored_evaluation_is_still_drawn():
    folder = Folder(str(Path(__file__).parents[1] / "stored" / "gbt-baseline-format-1"))
    auc = folder.read_json("metrics.json")["metrics"]["valid"]["auc"]
    found = pictures(StepResult("evaluate", "", folder, {}, cached=True))
    assert f"valid: {auc:.4f}" in found["ROC, with its area"]
