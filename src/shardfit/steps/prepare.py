"""prepare: raw files to typed shards."""

import logging
from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np

from shardfit.cache import Step, Summary
from shardfit.code_version import code_version
from shardfit.data.conventions import Conventions
from shardfit.data.files import find_files, fingerprint
from shardfit.data.labelled import Rows
from shardfit.data.settings import TableSettings
from shardfit.data.shards import PreparedTable, ShardWriter
from shardfit.data.table import read_table
from shardfit.data.target import as_labels
from shardfit.errors import PassingError
from shardfit.store import Draft

if TYPE_CHECKING:
    from shardfit.job.schema import Job

log = logging.getLogger(__name__)

_JOB_KEYS = {"task": "model.task", "seed": "seed", "valid_share": "data.valid"}


def input_files(job: "Job") -> dict[str, list[str]]:
    return {
        name: find_files(location, f"data.{name}", skip=job.own_folders)
        for name, location in job.data.locations.items()
    }


def plan(job: "Job") -> Step:
    settings = job.table_settings()
    inputs = {
        name: {url: fingerprint(url) for url in urls} for name, urls in input_files(job).items()
    }
    return Step(
        "prepare",
        lambda draft: _prepare(inputs, settings, draft),
        code_version(__name__),
        {_JOB_KEYS.get(key, f"data.{key}"): value for key, value in asdict(settings).items()},
        {f"the content of data.{name}": list(files.values()) for name, files in inputs.items()},
        context={"inputs": inputs},
    )


def _prepare(inputs: dict[str, dict[str, str]], settings: TableSettings, draft: Draft) -> Summary:
    writers: dict[str, ShardWriter] = {}

    def keep(set_name: str, rows: Rows) -> None:
        writers.setdefault(set_name, ShardWriter(draft, set_name)).add(rows)

    reading = read_table({name: list(files) for name, files in inputs.items()}, settings, keep)
    for writer in writers.values():
        writer.close()
    for files in inputs.values():
        for url, before in files.items():
            if fingerprint(url) != before:  # or the shards would be stored under the wrong key
                raise PassingError(f"{url} changed while it was being read.")
    if settings.valid_share and "valid" not in writers:
        log.warning("prepare: the table is so small that no row fell in the validation split.")

    table = PreparedTable(
        draft.folder,
        reading.columns.types,
        reading.columns.ignored,
        reading.target,
        settings.weight,
        settings.missing,
        shards={name: writer.names for name, writer in writers.items()},
        conventions=Conventions(),
    )
    table.save(draft)
    return {
        "task": reading.target.describe(),
        "features": len(table.features),
        "rows": {name: writer.n_rows for name, writer in writers.items()},
        "left_out": reading.left_out,
    } | _census(table)


def _census(table: PreparedTable) -> Summary:
    """Each set's rows by class, and the labels that the job lists but no row has."""
    target, class_rows = table.target, {}
    absent = set(target.labels)
    for set_name in table.shards if target.classes else ():
        counts = np.zeros(len(target.classes), np.int64)
        for rows in table.read(set_name, [target.name]):
            column = rows.column(target.name)
            counts += np.bincount(target.encode(column).astype(np.int64), minlength=len(counts))
            absent -= set(as_labels(column.unique(), target.type).to_pylist())
        class_rows[set_name] = dict(zip(target.classes, counts.tolist(), strict=True))
    return {"class_rows": class_rows, "absent_labels": sorted(absent)}
