"""What `check` says of a table with a target, from its first rows."""

from shardfit.algorithms.interface import Binning, Preview, Source
from shardfit.algorithms.warm_start import inherited_features
from shardfit.data.labelled import Rows, describe_left_out
from shardfit.data.table import Reading, read_table
from shardfit.data.vectors import VECTOR, as_matrix
from shardfit.fields.meta import Field, FieldMeta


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
    others = {*settings.roles, *columns.ignored}
    types = {name: kind for name, kind in columns.types.items() if name not in others}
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
    roles, ignored = source.settings.roles, reading.columns.ignored
    types = {name: kind for name, kind in reading.columns.types.items() if name not in ignored}
    notes = [f"{roles.get(name, 'feature'):<9}{kind:<10}{name!r}" for name, kind in types.items()]
    notes += [f"{'ignored':<19}{name!r}" for name in ignored]
    notes += [f"data.{name} is read as {dialect}." for name, dialect in reading.dialects.items()]
    return notes + [
        f"Rows left out of data.{name}: {describe_left_out(counts)}."
        for name, counts in reading.left_out.items()
        if counts
    ]
