"""shardfit profile"""

import json
from collections.abc import Sequence
from datetime import UTC, datetime

from shardfit.cli.console import library_log_on_stderr
from shardfit.errors import InputError
from shardfit.fields import meta
from shardfit.fields.meta import FieldMeta
from shardfit.job.loading import load_job
from shardfit.report.profile import profile_page
from shardfit.report.sections.settings import table_settings_of
from shardfit.steps import bin as bin_step
from shardfit.steps import prepare as prepare_step
from shardfit.storage.cache import run_cached
from shardfit.storage.filesystems import absolute, replacing
from shardfit.storage.leases import leasing
from shardfit.storage.store import Draft

_PAGE = "profile.html"


def profile(
    job_file: str, overrides: Sequence[str], out: str | None, as_json: bool, date: str | None = None
) -> None:
    """It shares the flow's cache, but needs no Prefect server, so there is none to wait for."""
    if out is not None and not out.lower().endswith((".html", ".htm")):
        raise InputError(f"--out must name an .html file, not {out}.")
    job = load_job(job_file, overrides, date)
    if not job.algorithm.input.has_target:
        raise InputError(f"profile needs a target, and {job.model.algorithm} has none.")
    with library_log_on_stderr(), leasing(job.cache_folder):
        prepared = run_cached(prepare_step.plan(job), job.cache_folder, job.name)
        prepare_step.log_findings(prepared)
        binned = run_cached(bin_step.plan(job, prepared), job.cache_folder, job.name)
        bin_step.log_findings(binned.summary)

    stored = binned.folder.read(meta.FILE_NAME)
    page = profile_page(
        job.name, FieldMeta.from_json(stored), prepared.summary, table_settings_of(job)
    )
    # A new folder each time, since the user may have edited the last field meta where it lay.
    draft = Draft(job.folder / "profiles", f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}")
    draft.write(_PAGE, page)
    draft.write(meta.FILE_NAME, stored)
    folder = draft.finish()
    result = {"page": folder.path(_PAGE), "fields": folder.path(meta.FILE_NAME)}
    if out is not None:
        result["page"] = absolute(out)
        with replacing(result["page"]) as file:
            file.write(page)
    lines = (f"{label:<8}{path}" for label, path in result.items())
    print(json.dumps(result) if as_json else "\n".join(lines))
