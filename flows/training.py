"""The main flow: from raw files to a published model."""

import datetime
import logging
from typing import Any

from prefect import State, get_client
from prefect.client.schemas import FlowRun
from prefect.states import Completed

from shardfit import tasks
from shardfit.flows.dating import scheduled_time
from shardfit.flows.job_flow import job_flow
from shardfit.job.loading import as_job
from shardfit.job.schema import Job
from shardfit.steps.pipeline import Pipeline
from shardfit.tasks.pipeline import check
from shardfit.tasks.search import search
from shardfit.tasks.sending import send
from shardfit.tasks.summary import show_failure, show_summary

log = logging.getLogger(__name__)


def _mark_if_withheld(flow: Any, run: FlowRun, state: State[Any]) -> None:
    """Only after the run was `Completed`, since users' automations wait for that event."""
    if (result := state.result())["outcome"] in ("refused", "held"):
        name = result["outcome"].title()
        named: State[Any] = Completed(name=name, message=result["gate"]["reason"])
        client = get_client(sync_client=True)
        send(f"the state {name}", lambda: client.set_flow_run_state(run.id, named, force=True))


@job_flow("shardfit-train", on_completion=[_mark_if_withheld])
def train(
    job: Job | str, date: datetime.date | None = None, no_publish: bool = False
) -> dict[str, Any]:
    """Trains a job's model, and publishes it if it passes the job's gate.

    Args:
        job: The job's keys, or the path of its file.
        date: What {date} in the job means. By default, the day that the run was scheduled for.
        no_publish: Keeps the new version for someone to promote, and delivers nothing.

    Returns:
        What `shardfit run --json` prints.
    """
    pipeline = Pipeline(
        tasks.prepare,
        tasks.bin_fields,
        tasks.train,
        tasks.evaluate,
        tasks.export,
        tasks.publish,
        tasks.deliver,
        search,
        check,
    )
    job = as_job(job, date or scheduled_time())
    try:
        result = pipeline.run(job, no_publish)
    except Exception as error:
        show_failure(job, error)
        raise
    show_summary(job, result)
    log.info("The report is %s", result["report"], extra={"on_console": False})
    return result
