"""Reads a table with a target: all of it into typed shards, or its first rows to check a job."""

import tempfile

from shardfit.algorithms.interface import Binning, Preview, Source
from shardfit.algorithms.summaries import PrepareSummary
from shardfit.algorithms.warm_start import inherited_features
from shardfit.data.labelled import Rows, describe_left_out, reasons_asked_for
from shardfit.data.rejects import REJECTS
from shardfit.data.shards import PreparedTable
from shardfit.data.staging import ClusterWriter
from shardfit.data.table import Reading, read_table
from shardfit.data.vectors import VECTOR, as_matrix
from shardfit.data.writing import TableWriter
from shardfit.fields.meta import Field, FieldMeta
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


def preview_table(source: Source, binning: Binning) -> Preview:
    settings, largest_indices = source.settings, [0]

    def keep(set_name: str, rows: Rows) -> None:
        for column in rows.table.schema if set_name == "train" else ():
            if column.type == VECTOR:
                largest_indices.append(as_matrix(rows.column(column.name)).indices.max(initial=0))

    reading = read_table(
        source.urls,
        settings,
        keep,
        precedent=source.precedent,
        earlier=source.earlier,
        head_only=True,
    )
    columns, target = reading.columns, reading.target
    types = {name: kind for name, kind in columns.types.items() if name not in settings.roles}
    knows_task = bool(reading.is_complete or settings.task or target.task == "regression")
    binning.rules.check(types, target if knows_task else None)
    if earlier := binning.earlier:
        inherited_features(earlier, types, target if reading.is_complete else earlier.target)
    features = [
        Field(name, "feature", kind, categories=[] if kind == "category" else None)
        for name, kind in types.items()
    ]
    return Preview(
        _notes(source, reading),
        reading.warnings + binning.rules.cautions(),
        columns=[*columns.types, *columns.ignored],
        inputs=None if "vector" in types.values() else FieldMeta(features, target, []).inputs,
        largest_index=max(largest_indices),
        target=target,
        knows_task=knows_task,
        may_be_regression=not knows_task and columns.types[target.name] == "number",
    )


def _notes(source: Source, reading: Reading) -> list[str]:
    roles, types = source.settings.roles, reading.columns.types
    notes = [f"{roles.get(name, 'feature'):<9}{kind:<10}{name!r}" for name, kind in types.items()]
    notes += [f"{'ignored':<19}{name!r}" for name in reading.columns.ignored]
    notes += [f"data.{name} is read as {dialect}." for name, dialect in reading.dialects.items()]
    return notes + [
        f"Rows left out of data.{name}: {describe_left_out(counts)}."
        for name, counts in reading.left_out.items()
        if counts
    ]
