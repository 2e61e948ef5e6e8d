"""Reads a table with a target: all of it into typed shards, or its first rows to check a job."""

import tempfile

from shardfit.algorithms.interface import Source
from shardfit.algorithms.summaries import PrepareSummary
from shardfit.data.labelled import reasons_asked_for
from shardfit.data.rejects import REJECTS
from shardfit.data.shards import PreparedTable
from shardfit.data.staging import ClusterWriter
from shardfit.data.table import read_table
from shardfit.data.writing import TableWriter
from shardfit.parallel.spread import is_on_cluster
from shardfit.storage.store import Draft


def prepare_table(source: Source, draft: Draft) -> PrepareSummary:
    urls, settings, precedent, earlier = source
    writer = ClusterWriter(draft, settings) if is_on_cluster() else TableWriter(draft)
    writers = writer.sets
    with writer, tempfile.SpooledTemporaryFile(1 << 24) as rejects:
        reading = read_table(
            urls,
            settings,
            writer.keep,
            precedent=precedent,
            earlier=earlier,
            rejects_file=rejects,
            read=writer.read,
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
        spellings={name: sorted(texts) for name, texts in sorted(reading.spellings.items())},
        derive=settings.derive,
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
        "asked_for": reasons_asked_for(settings),
        "class_rows": reading.tally.class_rows(reading.target),
        "absent_labels": reading.tally.absent_labels(reading.target),
        "dialects": reading.dialects,
        "warnings": warnings,
        "rejects": REJECTS if has_rejects else None,
    }
