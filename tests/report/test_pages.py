"""The report of each algorithm, and the profile, with awkward names and numbers, in a browser."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from business_cases import MARKUP, loans, loans_job
from helpers import make_table, thorough
from playwright.sync_api import sync_playwright

from shardfit import native
from shardfit.cli import main
from shardfit.job.loading import load_job
from shardfit.parallel import launching
from shardfit.report.blocks import Bars, Plot, Series
from shardfit.report.drawing import svg
from shardfit.report.sections.settings import settings_of
from shardfit.steps.pipeline import Pipeline

WIDE, NARROW = 1400, 380
PAST_DUE = ["number_of_times_past_due_30_59_days", "number_of_times_past_due_60_89_days"]
ENDLESS = "MONTHLY_AVERAGE_OF_WEIGHTED_{}_WITHDRAWALS_OVER_THE_WHOLE_WINDOW_OF_MEASUREMENT"
CLASSES = {x: f"customer_segment_with_{x}_lifetime_value_in_2024" for x in ("low", "mid", "high")}
FILTER = "income > 84.26008 and active in (true, false)"

# Each fault that a reader would see, as a sentence.
FAULTS = """() => {
  for (const part of document.querySelectorAll("section")) part.style.contentVisibility = "visible";
  const faults = [], root = document.documentElement;
  if (root.scrollWidth > root.clientWidth) faults.push("the page is too wide");
  for (const box of document.querySelectorAll(".scrolls")) {
    if (box.scrollWidth > box.clientWidth) faults.push(`cut: ${box.innerText}`);
  }
  for (const cell of document.querySelectorAll("td")) {
    for (const node of [...cell.childNodes].filter((x) => x.data)) {
      for (const found of node.data.matchAll(/\\d[\\d.,]+\\d/g)) {
        const range = new Range();
        range.setStart(node, found.index);
        range.setEnd(node, found.index + found[0].length);
        if (range.getClientRects().length > 1) faults.push(`${found[0]} is on two lines`);
      }
    }
  }
  for (const svg of document.querySelectorAll("svg")) {
    const frame = svg.getBoundingClientRect(), seen = new Set(), level = [];
    for (const text of svg.querySelectorAll("text")) {
      const words = text.lastChild?.textContent, box = text.getBoundingClientRect();
      if (!words) continue;
      const fault = (what) => faults.push(`${svg.ariaLabel}: ${words} ${what}`);
      const past = [frame.left - box.left, box.right - frame.right];
      past.push(frame.top - box.top, box.bottom - frame.bottom);
      if (Math.max(...past) > 0.5) fault("passes the edge");
      if (text.matches(".label") && seen.size == seen.add(words).size) fault("is there twice");
      if (text.matches(".label[transform]")) continue;
      const meets = (x) => Math.min(x.right, box.right) - Math.max(x.left, box.left) > 0
        && Math.min(x.bottom, box.bottom) - Math.max(x.top, box.top) > 2;
      if (level.some(meets)) fault("lies on another text");
      level.push(box);
    }
  }
  return faults;
}"""
MISSPELT = re.compile(
    r"\de[-+]\d+%|\.\d{9}|\(s\)|-0\.0+\b|(?<![\d.,] |.[\d.,])\b1 (\w+ )?(row|word)s"
)


@pytest.fixture(scope="module")
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium")
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[offline]).new_page()


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(native.log, "disabled", native.log.disabled)
    monkeypatch.setattr(launching, "run_in_child", lambda fit, keys, emit, *_: fit(emit, **keys))


def look_at(page, html):
    """The page's text, once it is seen to be sound at both widths."""
    page.set_content(html)
    for width in (NARROW, WIDE):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate(FAULTS) == []
    text = page.inner_text("body")
    assert not MISSPELT.search(text)
    return text


def awkward(task):
    table, random = make_table(task, 1500), np.random.default_rng(1)
    table = table.rename(columns=dict(zip(["age", "gappy"], PAST_DUE, strict=True)))
    table[ENDLESS.format("CASH")] = -123_456_789 * table.amount
    table[ENDLESS.format("CARD")] = 1.234567e-7 * random.normal(size=len(table))
    table["income"] = (84260.08 * table.pop("amount")).round(2)
    table["city"] = "the_metropolitan_area_of_" + table.city + "_with_all_its_84260.08_hectares"
    table["seen"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(table.index * 20_001, "s")
    table.loc[0, "y"] = None
    return table.assign(y=1e9 + 1e7 * table.y if task == "regression" else table.y.replace(CLASSES))


def write(folder, table, data, model, **keys):
    table.to_csv(folder / "train.csv", index=False)
    job = {"data": {"train": "train.csv", **data}, "model": model, "export": [], **keys}
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml"


def report_of(job_file):
    return Path(Pipeline().run(load_job(job_file))["report"]).read_text()


def settings_on(page):
    rows = page.locator("figure", has_text="Settings").locator("tr").all_inner_texts()
    return dict(row.split("\t") for row in rows)


@pytest.mark.parametrize(
    ("task", "model"),
    [
        ("binary", {"algorithm": "gbt", "rounds": 5}),
        pytest.param("multiclass", {"algorithm": "rf", "trees": 3, "max_depth": 4}, marks=thorough),
        ("regression", {"algorithm": "nn", "epochs": 3}),
    ],
)
def test_a_report_with_a_target_cuts_nothing_and_shows_the_filter_and_split(
    page, tmp_path, task, model
):
    data = {"target": "y", "filter": FILTER, "time": "seen", "split": "time"}
    gate = {"at_most": 1e12, "metric": "mae" if task == "regression" else "logloss"}
    look_at(page, report_of(write(tmp_path, awkward(task), data, model, gate=gate)))
    assert {*PAST_DUE} < {*page.locator("svg .label").all_text_contents()}
    shown = {"data.filter": FILTER, "data.split": "time", "data.time": "seen", "data.valid": "0.2"}
    assert shown.items() < settings_on(page).items()
    if task == "multiclass":
        headings = (
            page.locator("figure", has_text="Confusion (valid)").locator("th").all_inner_texts()
        )
        assert [re.search("low|mid|high", x)[0] for x in headings[1:]] == ["high", "low", "mid"]


def test_a_held_challenger_and_its_late_labels_cut_nothing(page, tmp_path):
    job = loans_job(tmp_path, evaluate={"by": "region", "amount": "loss", "budgets": [0.001, 0.2]})
    report_of(job)
    held = Pipeline().run(load_job(job, ["model.rounds=3", "gate.approval=manual"]))
    text = look_at(page, Path(held["report"]).read_text())
    assert page.inner_text("#verdict h2") == "Waiting for approval"
    assert f"--promote {held['version']}" in page.inner_text("#verdict")
    assert all(x in text for x in (MARKUP, "amount caught", "newly flagged", "By period (test)"))

    loans(seed=2).to_csv(data := tmp_path / "late.csv", index=False)
    late = tmp_path / "late.html"
    assert main(["evaluate", held["model"], str(data), "--by", "region", "--out", str(late)]) == 0
    assert MARKUP in look_at(page, late.read_text())


def test_the_confusion_of_thirty_classes_fits_the_page(page, tmp_path):
    table = make_table("regression")
    table["y"] = "segment " + pd.qcut(table.y, 30, labels=False).astype(str)
    look_at(
        page, report_of(write(tmp_path, table, {"target": "y"}, {"algorithm": "nn", "epochs": 1}))
    )
    assert page.locator("figure", has_text="Confusion (valid)").locator("td").count() == 30 * 31


def test_a_topic_models_report_cuts_nothing(page, tmp_path):
    table = pd.DataFrame(
        {"body": ["the rocket orbit moon", "the flour oven bread", "the goal"] * 20}
    )
    model = {"algorithm": "lda", "topics": 3, "sweeps": 5}
    text = look_at(page, report_of(write(tmp_path, table, {"text": "body"}, model)))
    assert "Words left out: 1 stop word." in text


def test_a_pcas_report_cuts_nothing(page, tmp_path):
    table = awkward("regression").select_dtypes("number").dropna()
    text = look_at(
        page, report_of(write(tmp_path, table, {}, {"algorithm": "pca", "components": 1}))
    )
    assert "The model keeps 1 component." in text
    assert settings_on(page)["data.valid"] == "0"
    assert "data.split" not in settings_on(page)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_a_profile_cuts_nothing_and_spells_each_range_whole(page, tmp_path, capsys, task):
    data = {"target": "y", "filter": FILTER, "weight": PAST_DUE[0]}
    data |= {"time": "seen"} if task == "binary" else {}
    job = write(tmp_path, awkward(task), data, {"algorithm": "gbt"})
    assert main(["profile", str(job), "--json"]) == 0
    files = json.loads(capsys.readouterr().out)
    look_at(page, Path(files["page"]).read_text())
    assert FILTER in page.inner_text("#settings")
    for field in json.loads(Path(files["fields"]).read_text())["fields"]:
        if field.get("bins") and field["name"] != "city":
            chart = page.get_by_label(f"The bins of {field['name']}", exact=True)
            labels = [row["label"] for row in field["bins"]]
            assert chart.locator(".label").all_text_contents() == labels


def test_charts_of_any_scale_hold_their_text(page):
    random, pictures = np.random.default_rng(0), []
    for power in range(-12, 17):
        spread = 10.0 ** random.integers(-7, 1, (2, 1))
        x, y = 10.0**power * (random.normal(size=(2, 1)) + spread * random.normal(size=(2, 5)))
        names = ["".join(random.choice([*"Wm@%iЩ8 _"], random.integers(1, 90))) for _ in x]
        series = [Series(name, x, y) for name in names]
        pictures += [Plot("Plot", "x", "y", series, "number", "number")]
        pictures += [Plot("Shares", "x", "y", [Series("", *np.abs([x, y]).clip(max=1))])]
        bars = [(name[: 3 * abs(power)], v, f"{v:,.3f}") for name, v in zip(names, y, strict=True)]
        pictures += [Bars("Bars", bars)]
    page.set_viewport_size({"width": WIDE, "height": 900})
    page.set_content("".join(map(svg, pictures)))
    assert page.locator("svg").count() == 87
    assert page.evaluate(FAULTS) == []


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({}, {"data.valid": "0.2", "data.split": "random"}),
        ({"group": "city"}, {"data.valid": "0.2", "data.split": "group"}),
        ({"time": "t", "valid_from": "2024"}, {"data.valid_from": "2024", "data.split": "time"}),
        ({"valid": 0}, {"data.valid": "0"}),
        (
            {"valid": "https://ann:secret@127.0.0.1/v.csv?sig=secret"},
            {"data.valid": "https://***@127.0.0.1/v.csv?sig=***"},
        ),
    ],
)
def test_the_settings_have_the_split_that_is_made_and_no_secret(tmp_path, data, expected):
    job = write(tmp_path, make_table(), {"target": "y", **data}, {"algorithm": "gbt"})
    settings = settings_of(load_job(job))
    assert {x: settings[x] for x in settings if re.match(r"data\.(valid|split)", x)} == expected
