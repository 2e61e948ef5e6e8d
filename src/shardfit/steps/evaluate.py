"""evaluate: the model's metrics on each set."""

import logging

from shardfit.algorithms.summaries import EvaluateSummary
from shardfit.fields.unseen import describe_unseen
from shardfit.job.schema import Job
from shardfit.steps.code import code_of
from shardfit.steps.prepare import Prepared
from shardfit.steps.running import log_notes, run_step
from shardfit.steps.train import Trained
from shardfit.storage.cache import Step, StepResult
from shardfit.storage.store import Draft, to_json

log = logging.getLogger(__name__)

Evaluated = StepResult[EvaluateSummary]


def run(job: Job, prepared: Prepared, trained: Trained) -> Evaluated:
    result = run_step(job, plan(job, prepared, trained))
    log_notes(result)
    for name, counts in result.summary.get("unseen", {}).items():
        if name != "train":  # where they are only the categories too rare for a bin
            pooled = result.summary.get("pooled", ())
            for warning in describe_unseen(counts, f"the {name} rows", pooled):
                log.warning("%s", warning)
    for name, metrics in result.summary["metrics"].items():
        shown = ", ".join(f"{metric} {value:.6g}" for metric, value in metrics.items())
        log.info("evaluate: %s %s.", name, shown)
    return result


def plan(job: Job, prepared: Prepared, trained: Trained) -> Step[EvaluateSummary]:
    chosen = job.algorithm

    def evaluate(draft: Draft) -> EvaluateSummary:
        summary = chosen.evaluate(trained, prepared.folder, draft)
        draft.write("metrics.json", to_json({"format": 1, "metrics": summary["metrics"]}))
        return summary

    inputs = {"the prepared table": prepared.key, "the model": trained.key}
    return Step("evaluate", evaluate, code_of("evaluate", chosen), {}, inputs)
