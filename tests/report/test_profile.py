"""The command `profile`, and its page."""

import json
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from helpers import TASKS, make_table, run_steps, write_job

from shardfit.cli import main

MARKUP = '"><script>document.title="run"</script>'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key in ("href", "src")]

    def handle_data(self, text):
        self.texts.append(text.strip())


def profile(job, capsys):
    assert main(["profile", str(job), "--json"]) == 0
    printed = capsys.readouterr()
    return {name: Path(path) for name, path in json.loads(printed.out).items()}, printed.err


@pytest.mark.parametrize("task", TASKS)
def test_the_page_has_a_chart_for_each_column_and_text_stays_text(tmp_path, capsys, task):
    table = make_table(task).replace({"city": {"a": MARKUP}}).assign(**{MARKUP: 1, "empty": None})
    job = write_job(tmp_path, table, {"weight": "age"}, select={"drop": "gappy"})
    files, log = profile(job, capsys)
    page = Page(files["page"].read_text())
    assert page.tags.count("svg") == 6
    assert page.tags.count("script") == 1
    assert page.texts.count(MARKUP) >= 3
    assert all(link.startswith("#") for link in page.links)
    assert "Dropped: listed in select.drop." in page.texts
    assert "warning: bin: 'empty' is always missing." in log
    assert run_steps(job).cached
    cached = {path.name for path in (tmp_path / "runs/cache").iterdir()}
    assert cached == {"prepare", "bin", "leases"}


def test_a_field_meta_that_is_edited_where_it_lies_is_kept(tmp_path, capsys):
    first = profile(write_job(tmp_path, make_table()), capsys)[0]["fields"]
    edited = first.read_text().replace('"feature"', '"dropped"', 1)
    first.write_text(edited)
    second = profile(write_job(tmp_path, fields={"meta": str(first)}), capsys)[0]["fields"]
    assert first.read_text() == edited
    assert json.loads(second.read_text())["fields"][0]["reason"] == "dropped in fields.meta"


def test_sparse_data_has_a_page_too(tmp_path, capsys):
    (tmp_path / "train.csv").write_text("1 3:0.5 4:2\n0 3:4\n")
    files, _ = profile(write_job(tmp_path, data={"target": None, "valid": 0}), capsys)
    assert "entries" in Page(files["page"].read_text()).texts


def test_a_click_sorts_the_table_in_a_browser(tmp_path, capsys):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium")
    files, _ = profile(write_job(tmp_path, make_table()), capsys)
    clicks = """<script>
    const heading = [...document.querySelectorAll("th button")].find(b => b.textContent == "IV");
    const names = () => [...document.querySelector("tbody").rows].map(r => r.cells[0].textContent);
    document.body.textContent = JSON.stringify([1, 2].map(() => (heading.click(), names())));
    </script>"""
    (tmp_path / "clicked.html").write_text(files["page"].read_text() + clicks)
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'browser'}"]
    command = [browser, *flags, (tmp_path / "clicked.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout

    features = json.loads(files["fields"].read_text())["fields"][:-1]
    rising = [field["name"] for field in sorted(features, key=lambda f: f["statistics"]["iv"])]
    orders = json.loads(shown.partition("<body>")[2].partition("</body>")[0])
    assert orders == [[*reversed(rising), "y"], [*rising, "y"]]
