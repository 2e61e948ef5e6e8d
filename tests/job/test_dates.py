"""A run's date in paths and filters, and the keys of a schedule."""

import datetime
from datetime import UTC, date

import pandas as pd
import pytest
from helpers import make_table, write_job
from hypothesis import given
from hypothesis import strategies as st

from shardfit.cli import main
from shardfit.job.dates import with_date
from shardfit.job.loading import load_job

UNITS = {"d": "days", "w": "weeks", "m": "months", "y": "years"}


@given(
    st.dates(date(1990, 1, 1), date(2090, 1, 1)), st.integers(-60, 60), st.sampled_from([*UNITS])
)
def test_an_offset_is_that_of_pandas(day, count, unit):
    expected = pd.Timestamp(day) + pd.DateOffset(**{UNITS[unit]: count})
    written = with_date(f"a/{{date{count:+}{unit}:%Y/%m/%d}}/{{x}}", day, "key")
    assert written == f"a/{expected:%Y/%m/%d}/{{x}}"


def test_the_date_is_that_of_the_jobs_time_zone(tmp_path):
    moment = datetime.datetime(2026, 3, 31, 20, tzinfo=UTC)
    job = write_job(tmp_path, data={"train": "{date}/{date-1m}.csv"})
    assert load_job(job, [], moment).data.train == f"{tmp_path}/2026-03-31/2026-02-28.csv"
    tokyo = load_job(job, ["schedule.timezone=Asia/Tokyo"], moment)
    assert tokyo.data.train == f"{tmp_path}/2026-04-01/2026-03-01.csv"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "data.train=x{date-4}.csv"], "data.train: {date-4} cannot be read"),
        (["--set", "data.train=x{date:%H}.csv"], "cannot be read"),
        (["--set", "data.train=x{date-9999y}.csv"], "off the calendar"),
        (["--set", "data.train=x{date}.csv", "--date", "2026-01-05"], "x2026-01-05.csv does not"),
        (["--date", "5 Jan"], "must be a date such as"),
        (["--set", "schedule=weekly"], "schedule.cron must be cron's minute"),
        (["--set", "schedule.cron=0 2 31 2 *"], "schedule.cron must be cron's minute"),
        (["--set", "schedule.timezone=Europe/Lodnon"], "such as 'Europe/London'"),
        (["--set", "scoring.cron=0 2 * * *"], "scoring: it needs both data and out"),
        (["--set", "scoring={data: x, out: 'x-{date}.txt'}"], "must name a .csv or .parquet"),
    ],
)
def test_a_bad_date_or_schedule_is_explained(tmp_path, capsys, arguments, message):
    assert main(["check", str(write_job(tmp_path, make_table())), *arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.fixture
def windowed(tmp_path, quick_fits):
    """Ten rows a day, from 1 January to 10 April. Labels take two weeks to mature."""
    days = pd.date_range("2026-01-01", periods=100).repeat(10)
    data = {"time": "on", "filter": "on < '{date-2w}'"}
    return write_job(tmp_path, make_table(n_rows=1000).assign(on=days), data, export=[])


def test_a_moving_filter_makes_a_version_only_when_it_takes_in_rows(run_job, windowed):
    first = run_job(windowed, date="2026-05-01")
    later = run_job(windowed, date="2026-05-08")
    assert (later["outcome"], later["version"]) == ("unchanged", first["version"])

    back_filled = run_job(windowed, date="2026-04-15")
    assert sum(back_filled["rows"].values()) == 10 * (31 + 28 + 31)
    assert back_filled["outcome"] == "refused"
    assert "the published model is for 2026-05-01" in back_filled["gate"]["reason"]


def test_a_late_run_reads_the_window_of_its_scheduled_time(server, windowed):
    from prefect import flow, get_client
    from prefect.flow_engine import run_flow
    from prefect.states import Scheduled

    from shardfit.flows import train

    @flow
    def outer(job):
        return train(job)

    due = Scheduled(scheduled_time=datetime.datetime(2026, 4, 15, 2, tzinfo=UTC))
    for late in (train, outer):
        with get_client(sync_client=True) as client:
            flow_run = client.create_flow_run(late, state=due)
        result = run_flow(late, flow_run, {"job": str(windowed)})
        assert (result["date"], sum(result["rows"].values())) == ("2026-04-15", 900)
    assert train(load_job(windowed, [], "2026-04-15"))["date"] == "2026-04-15"
