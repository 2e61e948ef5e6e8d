"""shardfit check"""

import sys
from collections.abc import Sequence

from shardfit.algorithms.interface import algorithm
from shardfit.data.labelled import Rows, describe_left_out
from shardfit.data.table import Reading, read_table
from shardfit.export.refusals import check_head
from shardfit.fields.meta import Field, FieldMeta
from shardfit.job.loading import load_job
from shardfit.job.schema import Job
from shardfit.parallel.cluster import require_ray
from shardfit.parallel.compute import Launch
from shardfit.parameters import checked
from shardfit.steps import no_target
from shardfit.steps.bin import earlier_model
from shardfit.steps.deliver import check_delivery
from shardfit.steps.gate_checks import check_gate
from shardfit.steps.prepare import input_files, precedent_of


def check(job_file: str, overrides: Sequence[str], date: str | None = None) -> None:
    job = load_job(job_file, overrides, date)
    if checked(Launch, job.compute).cluster:
        require_ray()
    if job.no_target:
        check_gate(job, None)
        findings = no_target.check(job)
        print(*findings.notes, f"{job_file} is valid.", sep="\n")
        for warning in findings.warnings:
            print(f"warning: {warning}", file=sys.stderr)
        return
    reading = read_head(job)
    roles = job.table_settings().roles
    for name, column_type in reading.columns.types.items():
        print(f"{roles.get(name, 'feature'):<9}{column_type:<10}{name!r}")
    for name in reading.columns.ignored:
        print(f"{'ignored':<19}{name!r}")
    for name, dialect in reading.dialects.items():
        print(f"data.{name} is read as {dialect}.")
    for warning in reading.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    for name, counts in reading.left_out.items():
        if counts:
            print(f"Rows left out of data.{name}: {describe_left_out(counts)}.")
    print(f"{job_file} is valid. By its first rows, the task is {reading.target.describe()}.")


def read_head(job: Job) -> Reading:
    """Also refuses the keys of `model` that cannot suit the table."""
    check_delivery(job)
    settings = job.table_settings()
    head: list[Rows] = []

    def keep(set_name: str, rows: Rows) -> None:
        if set_name == "train":
            head.append(rows)

    reading = read_table(
        input_files(job), settings, keep, precedent=precedent_of(job), head_only=True
    )
    types = {
        name: column_type
        for name, column_type in reading.columns.types.items()
        if name not in settings.roles
    }
    features = [
        Field(name, "feature", column_type, categories=[] if column_type == "category" else None)
        for name, column_type in types.items()
    ]
    inputs = None if "vector" in types.values() else FieldMeta(features, reading.target, []).inputs
    knows_task = reading.is_complete or job.model.task or reading.target.task == "regression"
    job.field_rules().check(types, reading.target if knows_task else None)
    columns = [*reading.columns.types, *reading.columns.ignored]
    check_gate(job, reading.target.task if knows_task else None, columns)
    chosen = algorithm(job.model.algorithm)
    chosen.check(checked(chosen.params, job.model), inputs, reading.target if knows_task else None)
    check_head(job, reading, head)
    if earlier := earlier_model(job):
        earlier.features_for(
            types, reading.target if reading.is_complete else earlier.fields.target
        )
    return reading
