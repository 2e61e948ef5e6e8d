"""What scores each format's bytes in the parity check.

Each is imported on use, since that is slow and a rerun needs none.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from shardfit.data.vectors import as_float32, select_columns
from shardfit.export.probes import Columns, without_codes
from shardfit.export.vector_probes import dense_chunks
from shardfit.fields.meta import FieldMeta
from shardfit.parallel.threads import runs_of

Runtime = Callable[[Columns], NDArray[Any]]

_CHUNK_ROWS = 1024  # as a wide net's layers take memory for each


def _onnx(exported: bytes, fields: FieldMeta) -> Runtime:
    from shardfit.export.onnx_reader import Feed, OnnxReader

    reader, names = OnnxReader(exported), list(fields.raw_types)
    floats = reader.float_inputs

    def feeds(raw: Columns) -> Iterator[Feed]:
        columns = without_codes(fields, raw)  # as its users must
        if fields.vector:
            return ({names[0]: chunk} for chunk in dense_chunks(columns[0]))
        named = zip(names, columns, strict=True)
        whole = {name: as_float32(x) if name in floats else x for name, x in named}
        chunks = runs_of(len(columns[0]), _CHUNK_ROWS)
        return ({name: x[rows, None] for name, x in whole.items()} for rows in chunks)

    return lambda columns: reader.score(lambda: feeds(columns))


def _pmml(exported: bytes, fields: FieldMeta) -> Runtime:
    from shardfit.export.pmml_reader import PmmlReader

    reader = PmmlReader(exported)
    names = reader.input_names

    def run(columns: Columns) -> NDArray[Any]:
        n_rows = columns[0].shape[0]
        if vector := fields.vector:
            indices = np.array([int(name.removeprefix(vector.prefix)) for name in names])
            columns = _masked_columns(select_columns(columns[0], indices))
        else:
            typed = zip(fields.raw_fields, columns, strict=True)
            columns = [_as_words(x) if field.type == "boolean" else x for field, x in typed]
        scores = np.column_stack(reader.score(dict(zip(names, columns, strict=True)), n_rows))
        is_one_chance = fields.target.task == "binary" and not fields.target.others
        return np.hstack([1 - scores, scores]) if is_one_chance else scores

    return run


def _as_words(booleans: NDArray[np.float32]) -> NDArray[Any]:
    texts = np.select(
        [booleans == 0, booleans == 1, np.isnan(booleans)],
        ["false", "true", ""],
        booleans.astype(str),
    )
    return texts.astype(object)


def _masked_columns(matrix: csr_array) -> Columns:
    """Each column, with its absent entries masked."""
    entries, is_absent = matrix.T.tocoo(), np.ones(matrix.shape[::-1], bool)
    is_absent[entries.coords] = False
    return list(np.ma.masked_array(entries.toarray(), is_absent))


def _xgboost(exported: bytes, _: FieldMeta) -> Runtime:
    from shardfit.export.xgboost_reader import XGBoostReader

    return XGBoostReader(exported).score


def _sql(exported: bytes, fields: FieldMeta) -> Runtime:
    from shardfit.export.sql_reader import run_query

    def run(columns: Columns) -> NDArray[Any]:
        found, task = run_query(exported, fields, columns).columns, fields.target.task
        scores = np.column_stack(found[1:] if task == "multiclass" else found[:1])
        return np.hstack([1 - scores, scores]) if task == "binary" else scores

    return run


RUNTIMES: dict[str, Callable[[bytes, FieldMeta], Runtime]] = {
    "onnx": _onnx,
    "pmml": _pmml,
    "sql": _sql,
    "xgboost": _xgboost,
}
