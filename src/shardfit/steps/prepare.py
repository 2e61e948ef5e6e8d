"""prepare: raw files to typed shards."""

import logging
import tempfile
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from shardfit.data.conventions import Conventions, Precedent
from shardfit.data.files import find_files, fingerprint, header_file, partition_of
from shardfit.data.labelled import describe_left_out
from shardfit.data.settings import TableSettings
from shardfit.data.shards import PreparedTable
from shardfit.data.staging import ClusterWriter
from shardfit.data.table import read_table
from shardfit.data.writing import TableWriter
from shardfit.errors import InputError, PassingError, listing
from shardfit.parallel.spread import is_on_cluster
from shardfit.storage.cache import Step, StepResult, Summary
from shardfit.storage.code_version import code_version
from shardfit.storage.pointer import model_folder
from shardfit.storage.store import Draft

if TYPE_CHECKING:
    from shardfit.job.schema import Job

log = logging.getLogger(__name__)

REJECTS = "rejects.csv"

_ASKED_FOR = {"filtered out", "down-sampled"}  # reasons to leave a row out
_JOB_KEYS = {
    "task": "model.task",
    "seed": "seed",
    "other_targets": "the rest of data.target",
    "valid_share": "data.valid",
    "edited": "a type or role in fields.meta",
}


def input_files(job: "Job") -> dict[str, list[str]]:
    def without_header(urls: list[str]) -> list[str]:
        return [url for url in urls if url != job.data.header] or urls

    return {
        name: without_header(find_files(location, f"data.{name}", skip=job.own_folders))
        for name, location in job.data.locations.items()
    }


def precedent_of(job: "Job") -> Precedent | None:
    """Read from the JSON itself: loading the model would make this step depend on all its code."""
    if job.start_from is None:
        return None
    try:
        stored = model_folder(job.start_from).read_json("fields.json")
    except InputError as error:
        raise InputError(f"model.start_from: {error}") from None
    types = {x["name"]: x["type"] for x in stored["fields"] if x["role"] in ("feature", "dropped")}
    if "vector" in types.values():
        return None
    return Precedent(types, Conventions(**stored.get("conventions") or {}))


def plan(job: "Job") -> Step:
    settings, precedent, urls = job.table_settings(), precedent_of(job), input_files(job)
    inputs = {name: {url: fingerprint(url) for url in urls[name]} for name in urls}
    every_url = [url for group in urls.values() for url in group]
    header_urls = [header_file(url, settings.header) for url in every_url]
    headers = {url: fingerprint(url) for url in set(header_urls) if url}

    keys = {_JOB_KEYS.get(key, f"data.{key}"): value for key, value in asdict(settings).items()}
    keys["data.header"] = "a file" if isinstance(settings.header, str) else settings.header
    keys["data.vocabulary"] = settings.vocabulary and "a file"
    sources: dict[str, Any] = {
        f"the content of data.{name}": list(files.values()) for name, files in inputs.items()
    }
    if headers:
        sources["a header file"] = [url and headers[url] for url in header_urls]
    if any(partitions := [list(map(list, partition_of(url).items())) for url in every_url]):
        sources["the name of a partition"] = partitions
    if precedent:
        sources["model.start_from"] = asdict(precedent)

    def run(draft: Draft) -> Summary:
        summary = _prepare(urls, settings, precedent, draft)
        for fingerprints in (*inputs.values(), headers):
            _require_unchanged(fingerprints)
        return summary

    return Step("prepare", run, code_version(__name__), keys, sources, context={"inputs": inputs})


def log_findings(result: StepResult) -> None:
    summary = result.summary
    for name, dialect in summary["dialects"].items():
        log.info("prepare: data.%s is read as %s.", name, dialect)
    for warning in summary["warnings"]:
        log.warning("prepare: %s", warning)
    if rejects := summary["rejects"]:
        log.warning("prepare: the malformed rows are in %s.", result.folder.path(rejects))
    sizes = ", ".join(f"{count:,} {name}" for name, count in summary["rows"].items())
    features = "1 feature column" if summary["features"] == 1 else f"{summary['features']} features"
    log.info("prepare: %s rows; %s; %s.", sizes, features, summary["task"])
    for name, counts in summary["left_out"].items():
        if counts:
            level = logging.WARNING if counts.keys() - _ASKED_FOR else logging.INFO
            log.log(
                level, "prepare: rows left out of data.%s: %s.", name, describe_left_out(counts)
            )
    for name, counts in summary["class_rows"].items():
        shown = [f"{count:,} {label!r}" for label, count in counts.items()]
        log.info(
            "prepare: %s has %s%s.", name, ", ".join(shown[:8]), " and more" * (len(shown) > 8)
        )
    if absent := summary["absent_labels"]:
        log.warning("prepare: the job lists the label %s, but no row has it.", listing(absent))


def _prepare(
    urls: dict[str, list[str]], settings: TableSettings, precedent: Precedent | None, draft: Draft
) -> Summary:
    writer = ClusterWriter(draft, settings) if is_on_cluster() else TableWriter(draft)
    writers = writer.sets
    with writer, tempfile.SpooledTemporaryFile(1 << 24) as rejects:
        reading = read_table(
            urls, settings, writer.keep, precedent=precedent, rejects_file=rejects, read=writer.read
        )
        if has_rejects := rejects.tell() > 0:
            rejects.seek(0)
            draft.write(REJECTS, rejects.read())

    table = PreparedTable(
        draft.folder,
        reading.columns.types,
        reading.columns.ignored,
        reading.target,
        settings.weight,
        settings.missing,
        shards={name: own.names for name, own in writers.items()},
        conventions=reading.conventions,
        time=settings.time,
        group=settings.group,
        negative_sample=settings.negative_sample,
    )
    table.save(draft)
    warnings = list(reading.warnings)
    if settings.valid_share and "valid" not in writers:
        warnings.append("The table is so small that no row fell in the validation split.")
    return {
        "task": reading.target.describe(),
        "features": len(table.features),
        "rows": {name: own.n_rows for name, own in writers.items()},
        "left_out": reading.left_out,
        "class_rows": reading.tally.class_rows(reading.target),
        "absent_labels": reading.tally.absent_labels(reading.target),
        "dialects": reading.dialects,
        "warnings": warnings,
        "rejects": REJECTS if has_rejects else None,
    }


def _require_unchanged(fingerprints: dict[str, str]) -> None:
    """Or the shards would be stored under the wrong key."""
    for url, before in fingerprints.items():
        if fingerprint(url) != before:
            raise PassingError(f"{url} changed while it was being read.")
