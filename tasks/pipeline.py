"""One task for each step: it runs the step through the cache, and shows the outcome."""

import logging

from shardfit.algorithms.interface import algorithm
from shardfit.errors import listing
from shardfit.fields.unseen import warn_of_unseen
from shardfit.job.schema import Job
from shardfit.steps import bin as bin_step
from shardfit.steps import deliver as deliver_step
from shardfit.steps import evaluate as evaluate_step
from shardfit.steps import export as export_step
from shardfit.steps import no_target
from shardfit.steps import prepare as prepare_step
from shardfit.steps import publish as publish_step
from shardfit.steps import train as train_step
from shardfit.steps.gate_checks import check_gate, check_gate_on_table
from shardfit.steps.placing import placed
from shardfit.storage.cache import Step, StepResult, run_cached
from shardfit.tasks.artifacts import RoundReporter, show_pictures, show_table
from shardfit.tasks.events import announce
from shardfit.tasks.findings import tell, tell_of_workers
from shardfit.tasks.step_task import step_task

log = logging.getLogger(__name__)


@step_task("prepare")
def prepare(job: Job) -> StepResult:
    if job.no_target:
        check_gate(job, None)
        return tell(job, _run(job, no_target.plan_prepare(job)))
    result = _run(job, prepare_step.plan(job))
    check_gate_on_table(job, result)
    prepare_step.log_findings(result)
    table = [{"rows": count, "use": name} for name, count in result.summary["rows"].items()]
    for name, counts in result.summary["left_out"].items():
        table += [{"rows": n, "use": f"left out of {name}: {why}"} for why, n in counts.items()]
    show_table(job, "rows", "Rows used and left out", table)
    return result


@step_task("bin")
def bin_fields(job: Job, prepared: StepResult) -> StepResult:
    if job.no_target:
        return tell(job, _run(job, no_target.plan_bin(job, prepared)))
    result = _run(job, bin_step.plan(job, prepared))
    bin_step.log_findings(result.summary)
    if dropped := result.summary["dropped"]:
        table = [{"column": name, "reason": reason} for name, reason in dropped.items()]
        show_table(job, "dropped", "Columns that selection dropped", table)
    return result


@step_task("train")
def train(job: Job, binned: StepResult) -> StepResult:
    if job.no_target:
        reporter = RoundReporter(job.no_target.unit)
        result = _run(job, no_target.plan_train(job, binned, reporter.report))
        reporter.finish()
        tell_of_workers(job, result)
        show_pictures(job, result)
        return tell(job, result)
    reporter = RoundReporter("epoch" if algorithm(job.model.algorithm).is_streamed else "round")
    result = _run(job, train_step.plan(job, binned, reporter.report))
    reporter.finish()
    tell_of_workers(job, result)
    show_pictures(job, result)
    if epochs := result.summary.get("kept_epochs"):
        log.info("train: the epoch kept for each bag is %s.", listing(epochs))
    ranked, title = result.summary["importances"], f"share of {result.summary['measure']}"
    table = [{"feature": name, title: round(share, 5)} for name, share in ranked]
    show_table(job, "importances", "The most important features", table)
    return result


@step_task("evaluate")
def evaluate(job: Job, prepared: StepResult, trained: StepResult) -> StepResult:
    if job.no_target:
        result = _run(job, no_target.plan_evaluate(job, prepared, trained))
        show_pictures(job, result)
        return tell(job, result)
    result = _run(job, evaluate_step.plan(prepared, trained))
    show_pictures(job, result)
    table = [{"set": name, **metrics} for name, metrics in result.summary["metrics"].items()]
    for name, counts in result.summary["unseen"].items():
        warn_of_unseen(counts, f"the {name} rows")
    for name, metrics in result.summary["metrics"].items():
        shown = ", ".join(f"{metric} {value:.6g}" for metric, value in metrics.items())
        log.info("evaluate: %s %s.", name, shown)
    show_table(job, "metrics", "Metrics", table)
    return result


@step_task("export")
def export(job: Job, prepared: StepResult, trained: StepResult) -> StepResult:
    plan = no_target.plan_export if job.no_target else export_step.plan
    result = _run(job, plan(job, prepared, trained))
    for name, check in result.summary["exports"].items():
        difference, rows = check["largest_difference"], check["rows_checked"]
        log.info("export: %s is within %.1e of the model on %d rows.", name, difference, rows)
    return result


@step_task("publish")
def publish(
    job: Job, prepared: StepResult, trained: StepResult, evaluated: StepResult, exported: StepResult
) -> StepResult:
    result = publish_step.publish(job, prepared, trained, evaluated, exported)
    version, outcome, verdict = (result.summary[key] for key in ("version", "outcome", "verdict"))
    level = logging.WARNING if outcome == "refused" else logging.INFO
    log.log(level, "publish: the version %s is %s. %s", version, outcome, verdict["reason"])
    if outcome != "unchanged":
        announce(job, f"model.{outcome}", version=version, model=result.folder.url, **verdict)
        if verdict["checks"] or outcome == "refused":
            rows = [
                {
                    "rule": x["rule"],
                    "result": "passed" if x["passed"] else "failed",
                    "why": x["text"],
                }
                for x in verdict["checks"]
            ]
            rows.append({"rule": f"version {version}", "result": outcome, "why": verdict["reason"]})
            show_table(job, "gate", "The gate's verdict", rows)
    return result


@step_task("deliver")
def deliver(job: Job, published: StepResult) -> StepResult:
    return deliver_step.deliver(job, published)


def _run(job: Job, step: Step) -> StepResult:
    return run_cached(placed(job, step), job.cache_folder, job.name)
