"""Refuses a gate that cannot suit the data, before anything trains."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from shardfit.data.shards import PreparedTable
from shardfit.errors import InputError, suggestion
from shardfit.publishing.metrics import gate_metric
from shardfit.steps.prepare import input_files
from shardfit.storage.cache import StepResult

if TYPE_CHECKING:
    from shardfit.job.schema import Job


def check_gate(job: "Job", task: str | None, columns: Collection[str] = ()) -> None:
    """The task is None where there is no target, or while it is unknown."""
    if task or job.no_target:
        gate_metric(job, task)
    for name in job.gate.psi_ignore:
        if name not in columns:
            raise InputError(f"gate.psi_ignore: there is no {name!r}.{suggestion(name, columns)}")
    if job.gate.max_loss is not None and job.data.test:
        _check_test_is_held_out(job)


def check_gate_on_table(job: "Job", prepared: StepResult) -> None:
    if job.gate.has_rules:
        table = PreparedTable.open(prepared.folder)
        check_gate(job, table.target.task, [*table.types, *table.ignored])


def _check_test_is_held_out(job: "Job") -> None:
    files = input_files(job)
    if not (shared := sorted({*files["train"]} & {*files["test"]})):
        return
    problem = f"gate.max_loss needs held-out rows, but {shared[0]} is in data.train and data.test."
    if not (job.data.filter and job.data.test_filter):
        raise InputError(f"{problem} Part its rows with data.filter and data.test_filter.")
    if job.date and not job.data.time:
        raise InputError(f"{problem} As the job's dates move, set data.time.")
