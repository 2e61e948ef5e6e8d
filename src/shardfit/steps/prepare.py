"""prepare: raw files to shards of the train, valid and test rows."""

import logging
from dataclasses import asdict
from typing import Any

from shardfit.algorithms.interface import Source
from shardfit.algorithms.summaries import PrepareSummary
from shardfit.data.conventions import Conventions, Precedent
from shardfit.data.files import fingerprint, header_file, partition_of
from shardfit.data.labelled import describe_left_out
from shardfit.data.rejects import REJECTS
from shardfit.data.shards import PreparedTable
from shardfit.errors import InputError, PassingError, listing
from shardfit.job.schema import Job
from shardfit.parameters import checked
from shardfit.steps.checks import check_gate
from shardfit.steps.code import code_of
from shardfit.steps.running import log_notes, model_keys, run_step
from shardfit.storage.cache import Step, StepResult
from shardfit.storage.pointer import model_folder
from shardfit.storage.store import Draft

log = logging.getLogger(__name__)

Prepared = StepResult[PrepareSummary]

_ASKED_FOR = {"filtered out", "down-sampled"}  # reasons to leave a row out
_JOB_KEYS = {
    "task": "model.task",
    "seed": "seed",
    "other_targets": "the rest of data.target",
    "valid_share": "data.valid",
    "edited": "a type or role in fields.meta",
}


def run(job: Job) -> Prepared:
    result = run_step(job, plan(job))
    if job.gate.has_rules and job.algorithm.input.has_target:
        table = PreparedTable.open(result.folder)
        check_gate(job, table.target.task, [*table.types, *table.ignored])
    log_findings(result)
    return result


def plan(job: Job) -> Step[PrepareSummary]:
    kind, source = job.algorithm.input, source_of(job)
    urls, settings, precedent = source
    params: object = checked(kind.prepare_params, job.model)
    inputs = {name: {url: fingerprint(url) for url in urls[name]} for name in urls}
    every_url = [url for group in urls.values() for url in group]
    header_urls = [header_file(url, settings.header) for url in every_url]
    headers = {url: fingerprint(url) for url in set(header_urls) if url}

    keys = {_JOB_KEYS.get(key, f"data.{key}"): value for key, value in asdict(settings).items()}
    keys["data.header"] = "a file" if isinstance(settings.header, str) else settings.header
    keys["data.vocabulary"] = settings.vocabulary and "a file"
    keys |= model_keys(params) | {"the kind of input": kind.reads}
    sources: dict[str, Any] = {
        f"the content of data.{name}": list(files.values()) for name, files in inputs.items()
    }
    if headers:
        sources["a header file"] = [url and headers[url] for url in header_urls]
    if any(partitions := [list(map(list, partition_of(url).items())) for url in every_url]):
        sources["the name of a partition"] = partitions
    if precedent:
        sources["model.start_from"] = asdict(precedent)
    others = kind.fingerprints(source)

    def prepare(draft: Draft) -> PrepareSummary:
        summary = kind.prepare(source, params, draft)
        # Or the shards would be stored under the wrong key.
        for fingerprints in (*inputs.values(), headers):
            for url, before in fingerprints.items():
                if fingerprint(url) != before:
                    raise PassingError(f"{url} changed while it was being read.")
        if kind.fingerprints(source) != others:
            raise PassingError("A data file changed while it was being read.")
        return summary

    code = code_of("prepare", job.algorithm)
    return Step("prepare", prepare, code, keys, sources | others, context={"inputs": inputs})


def source_of(job: Job) -> Source:
    precedent = _precedent(job.start_from) if job.start_from else None
    return Source(job.input_files(), job.table_settings(), precedent)


def _precedent(start_from: str) -> Precedent | None:
    try:
        stored = model_folder(start_from).read_json("fields.json")
    except InputError as error:
        raise InputError(f"model.start_from: {error}") from None
    types = {x["name"]: x["type"] for x in stored["fields"] if x["role"] in ("feature", "dropped")}
    if "vector" in types.values():
        return None
    return Precedent(types, Conventions(**stored.get("conventions") or {}))


def log_findings(result: Prepared) -> None:
    summary = result.summary
    for name, dialect in summary.get("dialects", {}).items():
        log.info("prepare: data.%s is read as %s.", name, dialect)
    log_notes(result)
    if result.folder.has(REJECTS):
        log.warning("prepare: the malformed rows are in %s.", result.folder.path(REJECTS))
    facts = [", ".join(f"{count:,} {name}" for name, count in summary["rows"].items()) + " rows"]
    if count := summary.get("features"):
        facts += ["1 feature column" if count == 1 else f"{count} features", summary["task"]]
    log.info("prepare: %s.", "; ".join(facts))
    for name, counts in summary["left_out"].items():
        if counts:
            level = logging.WARNING if counts.keys() - _ASKED_FOR else logging.INFO
            log.log(
                level, "prepare: rows left out of data.%s: %s.", name, describe_left_out(counts)
            )
    for name, counts in summary.get("class_rows", {}).items():
        shown = [f"{count:,} {label!r}" for label, count in counts.items()]
        log.info(
            "prepare: %s has %s%s.", name, ", ".join(shown[:8]), " and more" * (len(shown) > 8)
        )
    if absent := summary.get("absent_labels"):
        log.warning("prepare: the job lists the label %s, but no row has it.", listing(absent))
