"""Shows what a step found: the workers' times, and the `Findings` of a model with no target."""

import logging

from shardfit.data.labelled import describe_left_out
from shardfit.job.schema import Job
from shardfit.steps.prepare import REJECTS
from shardfit.storage.cache import StepResult
from shardfit.tasks.artifacts import show_table

log = logging.getLogger(__name__)


def tell_of_workers(job: Job, trained: StepResult) -> None:
    """Only a fit on a cluster has these times."""
    if workers := trained.summary.get("workers"):
        for worker in workers:
            log.info(
                "train: worker %(rank)d on %(host)s computed for %(compute_seconds).1f s, "
                "and waited for the others for %(wait_seconds).1f s.",
                worker,
            )
        show_table(job, "workers", "How each worker spent its time", workers)


def tell(job: Job, result: StepResult) -> StepResult:
    step, found = result.name, result.summary
    for note in found.get("notes", ()):
        log.info("%s: %s", step, note)
    for warning in found.get("warnings", ()):
        log.warning("%s: %s", step, warning)
    if rows := found.get("rows"):
        log.info("%s: %s rows.", step, ", ".join(f"{n:,} {name}" for name, n in rows.items()))
    for name, counts in found.get("left_out", {}).items():
        if counts:
            log.warning("%s: rows left out of data.%s: %s.", step, name, describe_left_out(counts))
    if result.folder.has(REJECTS):
        log.warning("%s: the malformed rows are in %s.", step, result.folder.path(REJECTS))
    if metrics := found.get("metrics"):
        for name, values in metrics.items():
            shown = ", ".join(f"{metric} {value:.6g}" for metric, value in values.items())
            log.info("%s: %s %s.", step, name, shown)
        show_table(job, "metrics", "Metrics", [{"set": name, **x} for name, x in metrics.items()])
    for title, table in found.get("tables", {}).items():
        show_table(job, title, title, table)
    return result
