"""Deployments on a real Prefect server: served, on a worker, on a schedule and from a browser."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import psutil
import pytest
from helpers import (
    api,
    background,
    free_port,
    is_alive,
    make_table,
    shardfit_command,
    thorough,
    wait_for,
    write_job,
)
from lifecycle_cases import copy_of_examples
from playwright.sync_api import expect, sync_playwright

import shardfit
from shardfit.job.schema import Job

ROOT = Path(__file__).parents[2]
ENDLESS = {"rounds": 1_000_000, "early_stopping": 0}


class Stack:
    """A server of its own, since schedules would start runs in the midst of other tests."""

    def __init__(self, folder):
        port = free_port()
        self.folder, self.ui = folder, f"http://127.0.0.1:{port}"
        self.api = f"{self.ui}/api"
        self.env = os.environ | {
            "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],
            "PORT": str(port),
            "PREFECT_API_URL": self.api,
            "PREFECT_HOME": str(folder / "home"),
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_WORKER_QUERY_SECONDS": "2",
        }

    def deployment(self, name, flow="train"):
        with suppress(httpx.TransportError):
            found = httpx.get(f"{self.api}/deployments/name/shardfit-{flow}/{name}", timeout=60)
            return found.is_success and found.json()

    def trigger(self, deployment, **body):
        return api(self.api, f"deployments/{deployment['id']}/create_flow_run", **body)["id"]

    def runs(self, **conditions):
        return api(self.api, "flow_runs/filter", **conditions)

    def run(self, run_id):
        return self.runs(flow_runs={"id": {"any_": [run_id]}})[0]

    def outcome(self, run_id):
        ends = "Completed", "Refused", "Failed", "Crashed", "Cancelled"
        return wait_for(lambda: (state := self.run(run_id)["state_name"]) in ends and state, 300)

    @contextmanager
    def worker(self, folder, *selection):
        """As deployments/prefect.yaml says to. Its deployments are gone afterwards."""
        with background(
            ["prefect", "worker", "start", "--pool", "shardfit", "--type", "process"], env=self.env
        ):
            wait_for(lambda: api(self.api, "work_pools/filter"))
            command = ["prefect", "--no-prompt", "deploy", *selection]
            subprocess.run(command, cwd=folder, env=self.env, check=True, timeout=600)
            yield
        for own in api(self.api, "deployments/filter", work_pools={"name": {"any_": ["shardfit"]}}):
            httpx.delete(f"{self.api}/deployments/{own['id']}", timeout=60).raise_for_status()


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """infra/local-stack starts `shardfit ui`, and then `shardfit serve` on a job."""
    stack = Stack(tmp_path_factory.mktemp("stack"))
    schedule = {"cron": "0 2 29 2 *", "timezone": "Asia/Tokyo"}
    job = write_job(stack.folder, data={"train": "{date}.csv"}, name="served", schedule=schedule)
    make_table().to_csv(stack.folder / "2026-01-05.csv", index=False)
    with background([ROOT / "infra/local-stack", job], env=stack.env, cwd="/") as process:
        wait_for(lambda: stack.deployment("served"))
        stack.process = psutil.Process(process.pid)
        yield stack


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium")
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=[only_loopback]).new_page()
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        yield page


def box_of(page, label):
    """By place, as the form does not tie a label to the box of a key that may be null."""
    return page.locator("label", has_text=re.compile(label)).locator("xpath=following::input[1]")


def submit(page):
    with page.expect_response("**/create_flow_run") as response:
        page.get_by_role("button", name="Submit").click()
    return response.value


@thorough
def test_a_schedule_fires_on_a_worker_and_the_run_form_starts_a_changed_run(stack, page, tmp_path):
    folder = copy_of_examples(tmp_path)
    job = folder / "churn.yaml"
    job.write_text(job.read_text().replace("0 2 * * 1", "* * * * *"))
    with stack.worker(folder, "--name", "churn"):
        deployment = stack.deployment("churn")
        page.goto(f"{stack.ui}/v2/deployments/deployment/{deployment['id']}/run")
        rounds = page.get_by_label(re.compile("^Rounds"))
        expect(rounds).to_have_value("500")
        expect(page.get_by_text("Boosting rounds. A round adds one tree")).to_be_visible()
        page.get_by_role("button", name="Select Multiclass").click()
        expect(page.get_by_role("option")).to_have_text(["per_class", "vector", "full_hessian"])
        page.keyboard.press("Escape")

        own = {"id": {"any_": [deployment["id"]]}}
        begun = {"state": {"type": {"not_any_": ["SCHEDULED"]}}}
        fired = wait_for(lambda: stack.runs(deployments=own, flow_runs=begun))[0]
        api(stack.api, f"deployments/{deployment['id']}/pause_deployment")
        assert (fired["auto_scheduled"], stack.outcome(fired["id"])) == (True, "Completed")
        first = shardfit.load(folder / "runs/churn").digest

        rounds.fill("2")
        started = submit(page).json()
        assert started["parameters"]["job"]["model"]["rounds"] == 2
        assert stack.outcome(started["id"]) in ("Completed", "Refused")
        wait_for(lambda: stack.run(started["id"])["state_name"] == "Refused", 30)
        assert stack.run(started["id"])["state_type"] == "COMPLETED"

        page.goto(f"{stack.ui}/v2/deployments/deployment/{deployment['id']}/run")
        box_of(page, "^Learning Rate").fill("-0.1")
        mistaken = submit(page).json()["id"]
        assert stack.outcome(mistaken) == "Failed"
        message = stack.run(mistaken)["state"]["message"]
        assert message.endswith("model.learning_rate must be above 0, but it is -0.1.")
        assert len(message) < 150

    page.goto(f"{stack.ui}/v2/runs/flow-run/{started['id']}?tab=Artifacts")
    for topic in ("summary", "report", "metrics", "importances", "gate"):
        expect(page.get_by_text(f"churn-{topic}", exact=True)).to_be_visible()
    artifacts = api(stack.api, "artifacts/filter", flow_runs={"id": {"any_": [started["id"]]}})
    assert [x["data"] for x in artifacts if x["type"] == "progress"] == [100]
    by_key = {x["key"]: x for x in artifacts}

    page.goto(f"{stack.ui}/v2/artifacts/artifact/{by_key['churn-gate']['id']}")
    expect(page.get_by_text("beyond the allowed loss").first).to_be_visible()
    assert shardfit.load(folder / "runs/churn").digest == first
    curve = by_key["churn-learning-curve-logloss-chart"]
    page.goto(f"{stack.ui}/v2/artifacts/artifact/{curve['id']}")
    page.wait_for_function("document.querySelector('img[src^=\"data:image/svg\"]')?.naturalWidth")
    page.goto(f"{stack.ui}/v2/artifacts/artifact/{by_key['churn-summary']['id']}")
    page.goto(page.get_by_role("link", name="Open the report").get_attribute("href"))
    expect(page.get_by_role("heading", name="Not published")).to_be_visible()
    page.goto(f"{stack.ui}/v2/runs")
    expect(page.get_by_text("Refused", exact=True).first).to_be_visible()


@thorough
def test_the_form_starts_with_the_model_and_a_tab_chooses_the_algorithm(stack, page):
    page.goto(f"{stack.ui}/v2/deployments/deployment/{stack.deployment('served')['id']}/run")
    for label in ("^Rounds", "^Learning Rate", "^Early Stopping"):
        assert box_of(page, label).bounding_box()["y"] < 1000
    page.get_by_role("tab", name="RandomForest").click()
    page.get_by_label(re.compile("^Trees")).fill("3")
    started = submit(page).json()
    keys = started["parameters"]["job"]
    assert (Job.model_validate(keys).model.algorithm, keys["model"]["trees"]) == ("rf", 3)
    assert stack.outcome(started["id"]) == "Failed"  # since today has no file
    assert ".csv does not exist" in stack.run(started["id"])["state"]["message"]


@thorough
def test_a_late_run_of_a_served_job_reads_the_day_that_it_was_due(stack):
    deployment = stack.deployment("served")
    (schedule,) = [own["schedule"] for own in deployment["schedules"]]
    assert (schedule["cron"], schedule["timezone"]) == ("0 2 29 2 *", "Asia/Tokyo")
    assert deployment["global_concurrency_limit"]["limit"] == 1

    parameters = deployment["parameters"]
    parameters["job"]["model"]["rounds"] = 3
    due = datetime(2026, 1, 4, 17, tzinfo=UTC).isoformat()  # the 5th, in Tokyo
    state = {"type": "SCHEDULED", "state_details": {"scheduled_time": due}}
    assert (
        stack.outcome(stack.trigger(deployment, parameters=parameters, state=state)) == "Completed"
    )
    assert len(shardfit.load(stack.folder / "runs/served")._learned.spans) == 3


@thorough
def test_more_runs_are_taken_during_one_and_cancelling_the_first_ends_its_trainer(stack):
    deployment = stack.deployment("served")
    job = deployment["parameters"]["job"]
    endless = {"job": job | {"model": job["model"] | ENDLESS}, "date": "2026-01-05"}
    first = stack.trigger(deployment, parameters=endless)

    def trainers():
        family = stack.process.children(recursive=True)
        return [x for x in family if is_alive(x) and "shardfit.parallel.child" in x.cmdline()]

    (trainer,) = wait_for(trainers)
    second = stack.trigger(deployment, parameters={"date": "2026-01-05"})
    wait_for(lambda: stack.run(second)["state_name"] == "AwaitingConcurrencySlot")
    tomorrow = {"scheduled_time": (datetime.now(UTC) + timedelta(days=1)).isoformat()}
    later = {"state": {"type": "SCHEDULED", "state_details": tomorrow}}
    with ThreadPoolExecutor(4) as threads:  # stock Prefect answers many of them with 503
        assert len({*threads.map(lambda _: stack.trigger(deployment, **later), range(32))}) == 32
    api(stack.api, f"flow_runs/{first}/set_state", state={"type": "CANCELLING"})
    assert stack.outcome(first) == "Cancelled"
    wait_for(lambda: not is_alive(trainer), 60)
    query = {"flow_runs": {"id": {"any_": [first]}}, "task_runs": {"name": {"like_": "train"}}}
    wait_for(lambda: api(stack.api, "task_runs/filter", **query)[0]["state_type"] != "RUNNING", 60)
    assert api(stack.api, "task_runs/filter", **query)[0]["state_name"] == "Cancelled"
    lines = api(
        stack.api, "logs/filter", logs={"flow_run_id": {"any_": [first]}}, sort="TIMESTAMP_DESC"
    )
    assert [x["message"] for x in lines if "Traceback" in x["message"]] == []
    assert stack.outcome(second) == "Completed"


@thorough
def test_a_run_that_is_killed_with_nothing_watching_ends_as_crashed(stack, tmp_path):
    command, log = shardfit_command("run", write_job(tmp_path, make_table(), model=ENDLESS)), []
    running = {"state": {"type": {"any_": ["RUNNING"]}}}
    with background(command, env=stack.env, stderr=subprocess.PIPE, text=True) as process:
        while "round 1/" not in "".join(log[-1:]):
            log.append(next(process.stderr))
        (run,) = stack.runs(flow_runs=running)
        process.kill()
    assert stack.outcome(run["id"]) == "Crashed"


@thorough
def test_every_example_trains_and_scores_on_a_worker(stack, tmp_path):
    folder = copy_of_examples(tmp_path)
    with stack.worker(folder, "--all"):
        for name in ("churn", "fraud", "spend", "reviews", "sensors"):
            for deployment in (stack.deployment(name), stack.deployment(f"{name}-scores", "score")):
                assert stack.outcome(stack.trigger(deployment)) == "Completed", name
            assert any((folder / "scores" / name).iterdir())
