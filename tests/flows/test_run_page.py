"""What a run tells the Prefect server, and how it fares when that server fails."""

import asyncio
import json
import logging
import sys
import time
import webbrowser
from pathlib import Path
from threading import Event

import httpx
import pytest
from helpers import (
    api,
    background,
    last_flow_run,
    make_table,
    shardfit_command,
    thorough,
    wait_for,
    write_job,
)
from helpers import shardfit as command
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from prefect import flow, get_client
from prefect.events.schemas.automations import AutomationCore
from prefect.server.schemas.schedules import CronSchedule
from pydantic import ValidationError
from servers import PrefectServer

import shardfit
from shardfit.cli import main
from shardfit.flows import heartbeat
from shardfit.flows.deploying import deployments_of, read_job
from shardfit.job.loading import load_undated
from shardfit.job.schedule_section import Schedule
from shardfit.tasks import rounds, sending, summary

pytestmark = pytest.mark.usefixtures("quick_fits")


@pytest.fixture
def job(tmp_path):
    return write_job(tmp_path, make_table(), export=[])


def artifacts_of_last_run(server):
    query = {"flow_run_id": {"any_": [last_flow_run(server)]}}
    return {x["key"]: x["data"] for x in api(server, "artifacts/filter", artifacts=query)}


def test_every_run_has_a_summary_and_charts_and_links_its_own_report(run, server, job):
    for heading in ("Published", "Unchanged"):
        result, shown = run(job, "gate.at_least=0.5"), artifacts_of_last_run(server)
        assert f"## {heading}: version {result['version']}" in shown["job-summary"]
        assert "**Passed** at_least" in shown["job-summary"]
        assert f"{result['metrics']['valid']['auc']:.5g} |" in shown["job-summary"]
        assert {"job-learning-curve-logloss-chart", "job-metrics", "job-gate"} <= shown.keys()
        url = shown["job-report"].partition("](")[2].removesuffix(")")
        assert url in shown["job-summary"]
        assert httpx.get(url, trust_env=False).content == Path(result["report"]).read_bytes()
    outside = httpx.get(f"{url.rpartition('/')[0]}/%2e%2e/shardfit-ui", trust_env=False)
    assert outside.status_code == 404

    result = run(job, "name=a b", "output_url=http://127.0.0.1:1/runs/")
    path = f"a%20b/runs/{Path(result['run']).name}/report.html"
    assert f"(http://127.0.0.1:1/runs/{path})" in artifacts_of_last_run(server)["a-b-report"]


@given(st.text("`*_|\\<>[]()!#&\n\r a:/.", min_size=1, max_size=20).filter(str.strip))
def test_users_text_makes_no_markup_in_the_summary(text):
    check = {"passed": False, "rule": "at_least", "text": text}
    result = {"gate": {"reason": text, "checks": [check]}, "report": text}
    result["metrics"] = {"train": {f"rmse_{text}x": 0.5}}
    tokens = MarkdownIt("js-default").parse(summary.markdown("Title", result, None))
    inline = [child for token in tokens for child in token.children or ()]
    spans = [" ".join(x.content.split()) for x in inline if x.type == "code_inline"]
    plain = " ".join(text.split())
    assert spans == [plain, plain, " ".join(f"rmse_{text}x".split()), plain]
    assert {x.type for x in inline} == {"text", "code_inline", "strong_open", "strong_close"}


def test_a_refused_run_is_named_so_and_still_completes(run, server, job):
    result = run(job, "gate.at_least=0.9999")
    run_id = last_flow_run(server)
    states = httpx.get(f"{server}/flow_run_states/?flow_run_id={run_id}", trust_env=False).json()
    assert [(x["type"], x["name"]) for x in states[-2:]] == [
        ("COMPLETED", "Completed"),
        ("COMPLETED", "Refused"),
    ]
    assert states[-1]["message"] == result["gate"]["reason"]
    assert flow(lambda: run(job, "gate.at_least=0.9999"))()["outcome"] == "refused"


def test_the_server_gets_the_first_rounds_the_last_and_one_every_ten_seconds(monkeypatch):
    records, now = [], 0.0
    monkeypatch.setattr(rounds, "monotonic", lambda: now)
    monkeypatch.setattr(rounds, "send", lambda *_: True)
    monkeypatch.setattr(rounds.log, "handle", records.append)
    reporter = rounds.RoundReporter("round")
    for number in range(1, 201):
        now = number / 8
        reporter.report(number, 500, {"loss": 1})
    reporter.finish()

    def numbers(place):
        lines = [x.getMessage() for x in records if getattr(x, place, True)]
        return [int(line.split()[1].partition("/")[0]) for line in lines]

    assert numbers("send_to_api") == [*range(1, 21), 100, 180, 200]
    assert numbers("on_console") == [*range(1, 201)]


def test_a_run_logs_few_of_its_rounds_to_the_server(run, server, job):
    run(job, "model.rounds=300", "model.early_stopping=0")
    query = {"flow_run_id": {"any_": [last_flow_run(server)]}}

    def arrived():
        lines = [x["message"] for x in api(server, "logs/filter", logs=query)]
        return any(x.startswith("The report is") for x in lines) and lines

    lines = [line for line in wait_for(arrived, 30) if line.startswith("round")]
    assert lines[-1].startswith("round 300/300")
    assert len(lines) < 50


def test_calls_queue_behind_one_that_hangs_and_arrive_in_order(server, monkeypatch, caplog):
    monkeypatch.setattr(sending, "PATIENCE", 0.01)
    monkeypatch.setattr(logging.getLogger("shardfit"), "handlers", [caplog.handler])
    is_back, taken = Event(), []
    assert not sending.send("one", is_back.wait)
    assert not any(sending.send("more", lambda n=n: taken.append(n)) for n in range(20))
    assert (taken, caplog.text.count(f"{server} is down")) == ([], 1)
    is_back.set()
    assert sending.flush()
    assert taken == [*range(20)]


@thorough
@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_run_whose_server_is_gone_for_good_publishes_and_says_so(run, job, tmp_path, fault):
    longer = "model.rounds=400", "model.early_stopping=0"
    impatient = (
        "import sys; from shardfit.cli import main; from shardfit.tasks import sending; "
        "sending.LAST_PATIENCE = 3; sys.exit(main())"
    )
    arguments = ["run", job, "--json", "--set=deliver.to=copy", *(f"--set={x}" for x in longer)]
    log, printed = tmp_path / "log", tmp_path / "printed"
    with (
        PrefectServer(tmp_path / "home") as prefect,
        log.open("w") as err,
        printed.open("w") as out,
    ):
        python = [sys.executable, "-c", impatient, *arguments]
        with background(python, env=prefect.env, stdout=out, stderr=err) as process:
            wait_for(lambda: "train: running" in log.read_text())
            getattr(prefect, fault)()
            assert process.wait(400) == 0, log.read_text()
    said = log.read_text()
    assert f"The Prefect server at {prefect.api} is down" in said
    assert "does not know how this run ended" in said
    assert "Traceback" not in said
    assert "EventsWorker" not in said
    assert said.count("train: running") == 1
    expected = run(job, *longer, "output=other")["digest"]
    assert json.loads(printed.read_text())["digest"] == expected
    assert shardfit.load(tmp_path / "copy").digest == expected


@thorough
def test_serve_outlasts_an_outage_that_prefect_gives_up_on(job, tmp_path):
    log = tmp_path / "log"
    with PrefectServer(tmp_path / "home") as prefect, log.open("w") as err:
        env = prefect.env | {"PREFECT_CLIENT_MAX_RETRIES": "0"}  # so in seconds, and not minutes

        def start():
            (deployment,) = wait_for(lambda: api(prefect.api, "deployments/filter"))
            return api(prefect.api, f"deployments/{deployment['id']}/create_flow_run")["id"]

        def state_of(run_id):
            (run,) = api(prefect.api, "flow_runs/filter", flow_runs={"id": {"any_": [run_id]}})
            return run["state_name"]

        with background(shardfit_command("serve", job), env=env, stdout=err, stderr=err):
            wait_for(lambda: api(prefect.api, "deployments/filter"))
            prefect.kill()
            wait_for(lambda: "is down. Waiting." in log.read_text())
            prefect.start()
            run_id = start()
            wait_for(lambda: state_of(run_id) == "Completed")


def test_a_run_that_fails_after_publishing_says_so_on_its_page(run, server, job, monkeypatch):
    def fail(*_):
        raise shardfit.InputError("no report")

    monkeypatch.setattr("shardfit.steps.publish.write_report", fail)
    with pytest.raises(shardfit.InputError):
        run(job)
    shown = artifacts_of_last_run(server)["job-summary"]
    assert shown.index("Failed") < shown.index("is published and live") < shown.index("no report")


def test_a_call_is_tried_until_the_server_is_back(server, monkeypatch):
    monkeypatch.setattr(sending, "_SECONDS_BETWEEN_TRIES", 0)
    faults = [httpx.ConnectError("down")] * 5

    def call():
        if faults:
            raise faults.pop()

    assert (sending.send("it", call), faults) == (True, [])


def test_a_failure_is_not_hidden_by_a_server_that_is_down(run, job, monkeypatch):
    monkeypatch.setattr("shardfit.flows.job_flow.flush", lambda _: False)
    with pytest.raises(shardfit.InputError, match="nothing"):
        run(job, "data.target=nothing")


@thorough
def test_the_watch_for_dead_runs_leaves_an_evicted_run_to_be_retried(tmp_path, monkeypatch):
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.states import AwaitingRetry, Running

    monkeypatch.setattr(heartbeat, "SECONDS_OF_SILENCE", 10)
    with PrefectServer(tmp_path) as prefect, SyncPrefectClient(prefect.api) as client:
        heartbeat._install_automation(client)
        (made,) = client.read_automations()
        released = made.model_dump(include={*AutomationCore.model_fields}, exclude_none=True)
        ends = [f"prefect.flow-run.{x}" for x in ("Completed", "Failed", "Cancelled", "Crashed")]
        released["trigger"]["expect"] = {heartbeat.ALIVE, heartbeat.ENDED, *ends}
        client.update_automation(made.id, AutomationCore(**released))
        heartbeat._install_automation(client)
        time.sleep(3)  # for the server to load it

        def start():
            run = client.create_flow_run(flow(lambda: None), state=Running()).id
            event = {"event": heartbeat.ALIVE, "id": str(run), "occurred": str(Running().timestamp)}
            event["resource"] = {"prefect.resource.id": f"prefect.flow-run.{run}"}
            httpx.post(f"{prefect.api}/events", json=[event], trust_env=False).raise_for_status()
            return run

        client.set_flow_run_state(evicted := start(), AwaitingRetry())
        time.sleep(6)  # so that its time is up well before the other's
        dead = start()
        wait_for(lambda: client.read_flow_run(dead).state_name == "Crashed")
        assert client.read_flow_run(evicted).state_name == "AwaitingRetry"


_DAYS = st.sampled_from(["*", "1", "L", "l", "LW", "L/2", "1-5", "*/2", "15W"])
_WEEKDAYS = st.sampled_from(["*", "1", "7", "5L", "5l", "L5", "5#2", "fri#1", "MON-FRI", "*/2"])


@given(*(st.lists(x, min_size=1, max_size=2).map(",".join) for x in (_DAYS, _WEEKDAYS)))
def test_prefect_takes_every_cron_that_a_job_may_have(days, weekdays):
    for cron in (f"0 2 {days} * *", f"0 2 * * {weekdays}", f"0 2 {days} * {weekdays}"):
        try:
            Schedule(cron=cron)
        except ValidationError:
            assert cron not in ("0 2 L * *", "0 2 * * 5#2", "0 2 1,L * *")
        else:
            assert asyncio.run(CronSchedule(cron=cron).get_dates(n=1))


@pytest.mark.parametrize("cron", ["0 2 LW * *", "0 2 * * 5L", "0 2 * * 5#2,1", "0 2 1 * 5#2"])
def test_check_refuses_a_cron_that_prefect_would(job, cron, capsys):
    assert main(["check", str(job), "--set", f"schedule.cron={cron}"]) == 2
    assert "for Prefect to take it" in capsys.readouterr().err


def test_a_job_too_large_for_prefect_runs_but_is_not_deployed(run, server, tmp_path):
    scoring = {"data": "new.csv", "out": "out.csv", "keep": [f"{n:057}" for n in range(10_000)]}
    job = write_job(tmp_path, make_table(), export=[], scoring=scoring)
    for deploy in (lambda: deployments_of(load_undated(job)), lambda: read_job(str(job))):
        with pytest.raises(shardfit.InputError, match=r"60\d,\d+ bytes, and Prefect takes 524,288"):
            deploy()
    assert run(job)["outcome"] == "published"


def test_no_password_reaches_the_server_in_a_runs_parameters(run, server, job):
    with pytest.raises((shardfit.InputError, OSError)):
        run(job, "data.target=nothing", "scoring={data: 'http://me:HUSH@127.0.0.1:1/a', out: b/}")
    shown = get_client(sync_client=True).read_flow_run(last_flow_run(server)).parameters
    assert shown["job"]["scoring"]["data"] == "http://***@127.0.0.1:1/a"


@thorough
def test_the_password_of_a_server_is_not_printed(server, job, monkeypatch):
    for url, status in ((server, 0), ("http://127.0.0.1:1/api", 1)):
        monkeypatch.setenv("PREFECT_API_URL", url.replace("//", "//me:HUSH@"))
        ran = command("run", job)
        assert (ran.returncode, "HUSH" in ran.stdout + ran.stderr) == (status, False)
        assert url.replace("//", "//***@") in ran.stderr


def test_report_prints_and_opens_the_latest_report(run_job, job, capsys, monkeypatch):
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    assert main(["report", str(job)]) == 2
    assert "has no report yet" in capsys.readouterr().err
    for _ in range(4):  # some of them within one second
        latest = run_job(job, "output=runs")["report"]
        (job.parent / "runs/job/runs/29990101T000000Z-00000000").mkdir(exist_ok=True)  # killed
        for named in (job, job.parent / "runs/job"):
            assert main(["report", str(named)]) == 0
            assert (capsys.readouterr().out, opened[-1]) == (f"{latest}\n", Path(latest).as_uri())
