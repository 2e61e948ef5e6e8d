"""The trees' inputs as PMML's derived fields. Each is written once, when it is first asked for."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from shardfit.export.pmml_document import Document
from shardfit.export.pmml_elements import constant, element, if_known, text_element, up_to
from shardfit.export.pmml_transforms import date_part, without_unordered
from shardfit.export.raw_values import fine_bins
from shardfit.fields.meta import MISSING_BIN, FieldMeta
from shardfit.trees.encodings import Encoding


class InputFields:
    def __init__(
        self, document: Document, fields: FieldMeta, encodings: Sequence[Encoding]
    ) -> None:
        self._document, self._fields = document, fields
        self._encoded = [(own, column) for own in encodings for column in range(own.width)]
        self.name, self._bin = cache(self._derive), cache(self._derive_bin)

    def _derive(self, at: int) -> str:
        """The name of a field that has the input's number, or its category's bin."""
        document, fields = self._document, self._fields
        if fields.vector:
            return document.number(at)
        if at >= len(fields.input_fields):
            return self._look_up(*self._encoded[at - len(fields.input_fields)])
        field = fields.features[owner := fields.input_owners[at]]
        if field.unordered:
            usual, place = without_unordered(document, owner, fields)
            return usual if owner == at else place
        if owner != at:
            return date_part(document, owner, fields.further_inputs[at - len(fields.features)][1])
        if not field.is_categorical:
            return document.number(at)
        bins = document.look_up(at, fine_bins(field, fields), MISSING_BIN, MISSING_BIN)
        return document.derive(f"bin({field.name})", bins, "integer")

    def _derive_bin(self, at: int) -> str:
        field, name = self._fields.input_fields[at], self.name(at)
        if field.is_categorical:
            return name
        ranges = [
            element(
                "DiscretizeBin",
                element("Interval", closure="openClosed", leftMargin=low, rightMargin=high),
                binValue=number,
            )
            for number, (low, high) in enumerate(
                pairwise([None, *map(up_to, field.edge_array), None]), 1
            )
        ]
        known = element("Discretize", *ranges, field=name, dataType="integer")
        bins = if_known(name, known, constant(MISSING_BIN, "integer"))
        return self._document.derive(f"bin({field.name})", bins, "integer")

    def _look_up(self, encoding: Encoding, column: int) -> str:
        tags = [f"bin{at}" for at in range(len(encoding.sources))]
        pairs = [
            element("FieldColumnPair", field=self._bin(source), column=tag)
            for source, tag in zip(encoding.sources.tolist(), tags, strict=True)
        ]
        keys = np.unravel_index(encoding.keys, encoding.sizes)
        cells = np.column_stack([*keys, encoding.table[:-1, column]]).tolist()
        rows = (f"<row>{''.join(map(text_element, [*tags, 'value'], own))}</row>" for own in cells)
        found = element(
            "MapValues",
            *pairs,
            element("InlineTable", *rows),
            outputColumn="value",
            dataType="float",
            defaultValue=encoding.table[-1, column],
        )
        return self._document.derive("encoded", found, "float")
