"""What ran, where, and with which settings."""

from collections.abc import Mapping
from typing import Any

from shardfit.report.blocks import Block, Cell, Row, Section, Table
from shardfit.report.rendering import number, percent
from shardfit.storage.cache import StepResult


def run_section(steps: Mapping[str, StepResult[Any]], settings: dict[str, str]) -> Section:
    times = [  # only a flow times its steps
        [x.name, "cached" if x.cached else "ran", f"{x.seconds:,.1f}" if x.seconds else ""]
        for x in steps.values()
    ]
    blocks: list[Block] = [
        Table("Steps", ("step", "", "seconds"), times, (0, 1)),
        Table("Settings", (), list(settings.items()), (0, 1), "most"),
    ]
    if exports := "export" in steps and steps["export"].summary["exports"]:
        rows = [
            [name, f"{own['rows_checked']:,}", number(own["largest_difference"], 2)]
            for name, own in exports.items()
        ]
        headings = "format", "rows checked", "largest difference"
        blocks.append(Table("Exports against the model", headings, rows))
    trained = steps["train"]
    if workers := trained.summary.get("workers"):
        blocks.append(_workers(workers, trained.cached))
    return Section("Run", blocks, [f"The model's digest is {trained.summary['digest']}."])


def _workers(workers: list[dict[str, Any]], is_cached: bool) -> Table:
    rows: list[Row] = []
    for own in workers:
        seconds = own["compute_seconds"], own["wait_seconds"]
        busy = seconds[0] / (sum(seconds) or 1)
        times = [f"{value:,.1f}" for value in seconds]
        rows.append([str(own["rank"]), own["host"], *times, Cell(percent(busy), busy)])
    note = "The others wait for the busiest." + " These are of the run that trained." * is_cached
    headings = "worker", "host", "compute, s", "wait, s", "busy"
    return Table("Workers", headings, rows, (0, 1), "half", note)
