"""shardfit check"""

from collections.abc import Sequence

from shardfit.data.labelled import describe_left_out
from shardfit.data.table import Reading, read_table
from shardfit.job.loading import load_job
from shardfit.job.schema import Job
from shardfit.steps.prepare import input_files


def check(job_file: str, overrides: Sequence[str]) -> None:
    job = load_job(job_file, overrides)
    reading = read_head(job)
    roles = {job.data.weight: "weight", job.data.target: "target"}
    for name, column_type in reading.columns.types.items():
        print(f"{roles.get(name, 'feature'):<9}{column_type:<10}{name!r}")
    for name in reading.columns.ignored:
        print(f"{'ignored':<19}{name!r}")
    for name, counts in reading.left_out.items():
        if counts:
            print(f"Rows left out of data.{name}: {describe_left_out(counts)}.")
    print(f"{job_file} is valid. By its first rows, the task is {reading.target.describe()}.")


def read_head(job: Job) -> Reading:
    return read_table(input_files(job), job.table_settings(), lambda *_: None, head_only=True)
