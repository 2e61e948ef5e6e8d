"""Proves that an export gives the card's very points and, in PMML, its reasons."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from shardfit.data.labelled import Rows
from shardfit.errors import ShardfitError
from shardfit.export.parity import _for_model
from shardfit.export.pmml_elements import xml_text
from shardfit.export.pmml_reader import PmmlReader
from shardfit.export.probes import Columns, blame_cells, probe_rows, storable
from shardfit.export.runtimes import RUNTIMES, _as_words
from shardfit.fields.meta import FieldMeta
from shardfit.scorecard.card import Card

Outputs = list[NDArray[Any]]  # the points, and then any reasons


def check_points(format: str, exported: bytes, card: Card, fields: FieldMeta, rows: Rows) -> None:
    """The score alone would not do: where it is near 0, many points hardly move it."""
    names = np.array([*(xml_text(own.name) for own in card.used.values()), ""], object)

    def differs(raw: Columns) -> NDArray[np.bool_]:
        columns = _for_model(fields, raw)
        expected: Outputs = [card.points(fields, columns)]
        if format == "pmml":
            expected += [names[at] for at in card.reasons(list(card.parts(fields, columns)))]
        pairs = zip(_READERS[format](exported, fields, raw), expected, strict=True)
        return np.any([found != own for found, own in pairs], axis=0)

    probes = probe_rows(fields, rows)
    probes = storable(fields, probes) if format == "sql" else probes
    if len(wrong := np.flatnonzero(differs(probes))):
        row = [column[wrong[:1]] for column in probes]
        culprit = blame_cells(fields.raw_fields, row, lambda own: bool(differs(own).any()))
        raise ShardfitError(
            f"The {format} export's points or reasons differ from the card's {culprit}. "
            "Nothing was published."
        )


def _onnx(exported: bytes, fields: FieldMeta, raw: Columns) -> Outputs:
    model = onnx.load_from_string(exported)
    del model.graph.output[0]  # as the runtime gives the first
    return [RUNTIMES["onnx"](model.SerializeToString(), fields)(raw)[:, 0]]


def _pmml(exported: bytes, fields: FieldMeta, raw: Columns) -> Outputs:
    reader, typed = PmmlReader(exported), zip(fields.raw_fields, raw, strict=True)
    columns = [_as_words(x) if field.type == "boolean" else x for field, x in typed]
    named = dict(zip(reader.input_names, columns, strict=True))
    return reader.score(named, len(raw[0]), ("integer", "string"))


def _sql(exported: bytes, fields: FieldMeta, raw: Columns) -> Outputs:
    from shardfit.export.sql_reader import run_query

    return [run_query(exported, fields, raw).column(1).to_numpy()]


_READERS: dict[str, Callable[[bytes, FieldMeta, Columns], Outputs]] = {
    "onnx": _onnx,
    "pmml": _pmml,
    "sql": _sql,
}
