"""The artifact that tells how a run ended: the verdict, the metrics and the way to the report."""

import re
import secrets
from typing import Any
from urllib.parse import quote

from prefect.artifacts import create_link_artifact, create_markdown_artifact
from prefect.settings import PREFECT_API_URL

from shardfit.errors import redacted
from shardfit.job.prefect_server import REPORTS_PATH, address_of_ui, reports_folder
from shardfit.job.schema import Job
from shardfit.report.page import FILE_NAME, HEADINGS
from shardfit.report.rendering import number
from shardfit.storage.store import Folder
from shardfit.tasks.artifacts import key_of
from shardfit.tasks.sending import send


def show_summary(job: Job, result: dict[str, Any]) -> None:
    """`result` is what the flow returns."""

    def show() -> None:
        heading = f"{HEADINGS[result['outcome']]}: version {result['version']}"
        if url := _report_url(job, result):
            create_link_artifact(url, "Open the report", key_of(job, "report"), "The full report")
        create_markdown_artifact(markdown(heading, result, url), key_of(job, "summary"), heading)

    send("the run's summary", show)


def show_failure(job: Job, error: Exception) -> None:
    """Its notes come first, since one may say that the model is live all the same."""
    texts = [*getattr(error, "__notes__", ()), redacted(str(error) or type(error).__name__)]
    page = "\n\n".join(["## Failed", *map(_code, texts)])
    key = key_of(job, "summary")
    send("the run's summary", lambda: create_markdown_artifact(page, key, "Failed"))


def markdown(heading: str, result: dict[str, Any], report_url: str | None) -> str:
    gate, metrics = result["gate"], result["metrics"]
    parts = [f"## {heading}", _code(gate["reason"])]
    parts += [
        f"- **{'Passed' if check['passed'] else 'Failed'}** {check['rule']}: {_code(check['text'])}"
        for check in gate["checks"]
    ]
    rows = [["", *metrics], ["---", *["--:"] * len(metrics)]]
    for name in dict.fromkeys(name for own in metrics.values() for name in own):
        values = [number(own.get(name), 5) for own in metrics.values()]
        rows.append([_code(name).replace("|", r"\|"), *values])
    parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    link = f"[Open the report](<{report_url}>)" if report_url else "The report"
    parts.append(f"{link}: {_code(result['report'])}")
    return "\n\n".join(parts)


def _code(text: str) -> str:
    """A span of code, the one place where Markdown makes no link of users' text."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {' '.join(text.splitlines())} {fence}"


def _report_url(job: Job, result: dict[str, Any]) -> str | None:
    """A browser follows no link from a web page to a file, so something must serve the report."""
    if job.output_url:
        return job.output_url.rstrip("/") + quote(result["report"].removeprefix(job.output))
    api_url = (PREFECT_API_URL.value() or "").replace("//localhost", "//127.0.0.1").rstrip("/")
    if api_url != address_of_ui():
        return None
    name = f"{secrets.token_hex(16)}.html"  # which no one can guess without the run's page
    Folder(str(reports_folder())).write(name, Folder(result["run"]).read(FILE_NAME))
    return f"{api_url.removesuffix('/api')}{REPORTS_PATH}/{name}"
