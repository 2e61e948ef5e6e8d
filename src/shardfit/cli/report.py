"""shardfit report"""

import tempfile
import webbrowser
from collections.abc import Sequence
from pathlib import Path

from shardfit.errors import InputError
from shardfit.job.loading import load_undated
from shardfit.report.page import FILE_NAME
from shardfit.storage.filesystems import absolute, filesystem, is_remote
from shardfit.storage.store import MANIFEST, Folder


def report(job_file: str, overrides: Sequence[str]) -> None:
    folder = Folder(absolute(job_file))
    has_run = any((folder / name).children("2") for name in ("runs", "history"))
    if not (is_remote(folder.url) or has_run):  # so it is a job's file
        folder = load_undated(job_file, overrides).folder
    run = _latest_run(folder)
    page = run.read(FILE_NAME)  # which also holds it to its checksum
    print(path := run.path(FILE_NAME), flush=True)
    if is_remote(path):
        with tempfile.NamedTemporaryFile(suffix=f"-{FILE_NAME}", delete=False) as copy:
            copy.write(page)
        path = copy.name
    webbrowser.open(Path(path).as_uri())


def _latest_run(job_folder: Folder) -> Folder:
    runs = (job_folder / "runs").children("2")
    if not (last := next((run for run in reversed(runs) if run.has(MANIFEST)), None)):
        raise InputError(f"{job_folder.url} has no report yet. Run the job first.")
    # A run's name has its time to the second, and then a random part.
    second = last.name.partition("-")[0]
    ties = [run for run in runs if run.name.startswith(second) and run.has(MANIFEST)]
    return max(ties, key=lambda run: filesystem(run.url).modified(run.path(MANIFEST)))
