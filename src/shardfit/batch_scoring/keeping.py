"""Passes columns of the input, such as identifiers, through to the scores."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from shardfit.data.batch import Batch, require_columns
from shardfit.data.columns import BadCell, as_text, is_string
from shardfit.data.reader import TableFile
from shardfit.errors import InputError


def kept_schema(
    files: Sequence[TableFile], names: Sequence[str], texts: Collection[str] = ()
) -> pa.Schema:
    """A column keeps its type if every file stores the same one. Otherwise it is text."""
    files = [file for file in files if file.names]
    for file in files:
        require_columns(file.url, file.names, names, file.header_advice)
    fields = []
    for name in names:
        kinds = {_stored_type(file, name) for file in files}
        fields.append((name, kinds.pop() if len(kinds) == 1 and name not in texts else pa.string()))
    return pa.schema(fields)


def kept_columns(batch: Batch, schema: pa.Schema) -> list[pa.Array]:
    columns = []
    for field in schema:
        cells = batch.cells[field.name]
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        try:
            columns.append(as_text(cells) if field.type == pa.string() else cells)
        except (BadCell, pa.ArrowNotImplementedError):
            raise InputError(
                f"{batch.source}: {field.name!r} cannot be kept, as the files differ in its type "
                f"and {cells.type} cannot become text."
            ) from None
    return columns


def _stored_type(file: TableFile, name: str) -> pa.DataType:
    if file.format.schema is None or name in file.partition:
        return pa.string()
    kind = file.format.schema.field(name).type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.string() if not pa.types.is_nested(kind) and is_string(kind) else kind
