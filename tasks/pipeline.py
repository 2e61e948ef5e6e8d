"""A task for each step: it runs the step, and shows the result on the run's page."""

from typing import Any

from shardfit.job.schema import Job
from shardfit.report.sections.search import leaderboard_rows
from shardfit.steps import bin as bin_step
from shardfit.steps import deliver as deliver_step
from shardfit.steps import evaluate as evaluate_step
from shardfit.steps import export as export_step
from shardfit.steps import extract as extract_step
from shardfit.steps import prepare as prepare_step
from shardfit.steps import publish as publish_step
from shardfit.steps import train as train_step
from shardfit.steps.bin import Binned
from shardfit.steps.evaluate import Evaluated
from shardfit.steps.export import Exported
from shardfit.steps.extract import Checked
from shardfit.steps.prepare import Prepared
from shardfit.steps.publish import Published
from shardfit.steps.train import Trained
from shardfit.storage.cache import StepResult
from shardfit.tasks.artifacts import announce, show_pictures, show_table
from shardfit.tasks.fits import as_tasks
from shardfit.tasks.rounds import RoundReporter
from shardfit.tasks.step_task import step_task


@step_task("prepare")
def prepare(job: Job) -> Prepared:
    result = prepare_step.run(job)
    table = [{"rows": count, "use": name} for name, count in result.summary["rows"].items()]
    for name, counts in result.summary["left_out"].items():
        table += [{"rows": n, "use": f"left out of {name}: {why}"} for why, n in counts.items()]
    show_table(job, "rows", "Rows used and left out", table)
    return result


@step_task("check")
def check(job: Job, prepared: Prepared) -> Checked:
    result = extract_step.run(job, prepared)
    show_table(job, "checks", "The checks on the extract", _rows_of(result.summary["checks"]))
    return result


@step_task("bin")
def bin_fields(job: Job, prepared: Prepared) -> Binned:
    result = bin_step.run(job, prepared)
    if dropped := result.summary.get("dropped"):
        table = [{"column": name, "reason": reason} for name, reason in dropped.items()]
        show_table(job, "dropped", "Columns that selection dropped", table)
    return result


@step_task("train")
def train(job: Job, binned: Binned) -> Trained:
    reporter = RoundReporter(job.algorithm.unit)
    result = train_step.run(job, binned, reporter.report, as_tasks)
    reporter.finish()
    if workers := result.summary.get("workers"):
        show_table(job, "workers", "How each worker spent its time", workers)
    if board := result.summary.get("leaderboard"):
        rows = leaderboard_rows(board, result.summary["loss"]["metric"])
        show_table(job, "blend", "The blend and its members, best first", rows)
    show_pictures(job, result)
    if "importances" in result.summary:
        ranked, title = result.summary["importances"], f"share of {result.summary['measure']}"
        table = [{"feature": name, title: round(share, 5)} for name, share in ranked]
        shuffled = result.summary.get("permutation")
        where = f", on the {shuffled['set']} rows" if shuffled else ""
        show_table(job, "importances", f"The most important features{where}", table)
    return result


@step_task("evaluate")
def evaluate(job: Job, prepared: Prepared, trained: Trained) -> Evaluated:
    result = evaluate_step.run(job, prepared, trained)
    show_pictures(job, result)
    metrics = [{"set": name, **own} for name, own in result.summary["metrics"].items()]
    show_table(job, "metrics", "Metrics", metrics)
    for title, table in result.summary.get("tables", {}).items():
        show_table(job, title, title, table)
    return result


@step_task("export")
def export(job: Job, prepared: Prepared, trained: Trained) -> Exported:
    return export_step.run(job, prepared, trained)


@step_task("publish")
def publish(
    job: Job,
    prepared: Prepared,
    trained: Trained,
    evaluated: Evaluated,
    exported: Exported,
    hold: bool = False,
) -> Published:
    result = publish_step.run(job, prepared, trained, evaluated, exported, hold=hold)
    summary = result.summary
    version, outcome, verdict = summary["version"], summary["outcome"], summary["verdict"]
    if outcome != "unchanged":
        announce(job, f"model.{outcome}", version=version, model=result.folder.url, **verdict)
    if verdict["checks"] or not verdict["published"]:
        rows = _rows_of(verdict["checks"])
        rows.append({"rule": f"version {version}", "result": outcome, "why": verdict["reason"]})
        show_table(job, "gate", "The gate's verdict", rows)
    return result


@step_task("deliver")
def deliver(job: Job, published: Published) -> StepResult[Any]:
    return deliver_step.run(job, published)


def _rows_of(checks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        {"rule": x["rule"], "result": "passed" if x["passed"] else "failed", "why": x["text"]}
        for x in checks
    ]
