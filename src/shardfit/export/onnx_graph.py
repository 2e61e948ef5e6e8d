"""Builds an ONNX model from raw columns to scores. An algorithm adds the nodes in between."""

import io
import json
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, TensorProto, helper, numpy_helper

import shardfit
from shardfit.export.protobuf import field_header
from shardfit.export.raw_values import fine_bins
from shardfit.export.terms import Term
from shardfit.fields.date_parts import MOST_DAYS, part_of
from shardfit.fields.meta import MISSING_BIN, Field, FieldMeta
from shardfit.fields.vector import VectorEdges

_ML = "ai.onnx.ml"
OPSETS = {"": 17, _ML: 3}
IR_VERSION = 8
_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}


class Graph:
    def __init__(self, fields: FieldMeta) -> None:
        self._fields = fields
        self._file = io.BytesIO()  # the nodes so far, which as objects take several times as much
        self._n_nodes = 0
        self._taken = set(fields.feature_names)
        self._doubles: set[str] = set()  # the inputs in which a code is matched exactly

    def add(self, operator: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        """Adds a node, and returns the name of its first output, which no column has.

        An attribute that is an array holds integers, or else bytes.
        """
        output = self._free_name(name or f"step_{self._n_nodes}")
        unused = [self._free_name(f"{output}_indices")] if operator == "TopK" else []
        domain, _, operator = operator.rpartition(".")
        node = helper.make_node(operator, inputs, [output, *unused], domain=domain)
        for key, value in sorted(attributes.items()):  # one at a time, as a list may be huge
            if isinstance(value, np.ndarray) and value.dtype.kind == "i":
                node.attribute.add(name=key, type=AttributeProto.INTS, ints=value.tolist())
            elif isinstance(value, np.ndarray):
                node.attribute.add(name=key, type=AttributeProto.STRINGS, strings=value.tolist())
            else:
                node.attribute.append(helper.make_attribute(key, value))
        content = node.SerializeToString()
        self._file.writelines([field_header(GraphProto.NODE_FIELD_NUMBER, len(content)), content])
        self._n_nodes += 1
        return output

    def inputs(self) -> list[str]:
        """The trees' inputs as floats: numbers as they come, and categories as their bins.

        Each is a column, except that a vector is one matrix.
        """
        if vector := self._fields.vector:
            return [self._gathered(self._fields.feature_names[0], vector)]
        columns, of_codes = [], []
        for field in self._fields.features:
            column = self._category_bins(field) if field.is_categorical else self.number(field)
            places = self.constant(np.float32(0)) if field.unordered else ""
            for place, code in enumerate(field.unordered or [], 1):
                is_code = self.is_code(field, code)
                column = self.add("Where", is_code, self.constant(np.float32(np.nan)), column)
                places = self.add("Where", is_code, self.constant(np.float32(place)), places)
            columns.append(column)
            of_codes += [places] if places else []
        parts = [
            self._date_part(part, column)
            for field, column in zip(self._fields.features, columns, strict=True)
            for part in field.date_parts or ()
        ]
        return [*columns, *of_codes, *parts]

    def number(self, field: Field) -> str:
        """A column of numbers as float32."""
        return (
            self.add("Cast", field.name, to=TensorProto.FLOAT) if field.exact_codes else field.name
        )

    def is_code(self, field: Field, code: float) -> str:
        if code not in field.exact_codes:
            return self.add("Equal", self.number(field), self.constant(np.float32(code)))
        self._doubles.add(field.name)
        return self.add("Equal", field.name, self.constant(np.float64(code)))

    def constant(self, values: Any) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(values)))

    def finish(self, predictions: str, n_scores: int = 0, by_bag: str | None = None) -> bytes:
        """Takes (rows, scores) predictions, and perhaps (rows, bags, scores) ones.

        By default there is a probability for each class, or else one value.
        """
        target = self._fields.target
        name = "probabilities" if target.classes else "score"
        n_scores = n_scores or target.n_scores

        def tensor(name: str, is_text: bool, *widths: int | str) -> Any:
            number = TensorProto.DOUBLE if name in self._doubles else TensorProto.FLOAT
            element = TensorProto.STRING if is_text else number
            return helper.make_tensor_value_info(name, element, ["rows", *widths])

        width: int | str = "width" if self._fields.vector else 1
        inputs = [tensor(f.name, f.is_categorical, width) for f in self._fields.features]
        outputs = [tensor(self.add("Identity", predictions, name=name), False, n_scores)]
        if by_bag:
            output = self.add("Identity", by_bag, name=f"bag_{name}")
            outputs.append(tensor(output, False, "bags", n_scores))
        model = helper.make_model(
            helper.make_graph([], "shardfit", inputs, outputs),
            opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
            ir_version=IR_VERSION,
            producer_name="shardfit",
            producer_version=shardfit.__version__,
        )
        named = {"classes": target.classes}  # what the columns of scores stand for
        if target.others:
            named = {"targets": [own.name for own in target.each]}
        helper.set_model_props(model, {key: json.dumps(names) for key, names in named.items()})
        return self._around_nodes(model)

    def _around_nodes(self, model: ModelProto) -> bytes:
        """Makes the file in place, as a copy would double the memory."""
        self._file.write(model.graph.SerializeToString())
        model.ClearField("graph")
        size = self._file.tell()
        header = model.SerializeToString() + field_header(ModelProto.GRAPH_FIELD_NUMBER, size)
        self._file.write(header)
        with self._file.getbuffer() as content:
            content[len(header) :] = content[:size]
            content[: len(header)] = header
        return self._file.getvalue()

    def _free_name(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _gathered(self, name: str, vector: VectorEdges) -> str:
        """The columns in use, of an input whose column i is index i."""
        return self.add("Gather", name, self.constant(vector.indices), axis=1)

    def _date_part(self, part: str, column: str) -> str:
        def apply(sign: str, left: str, right: str | float) -> str:
            operand = right if isinstance(right, str) else self.constant(right)
            return self.add(_OPERATORS[sign], left, operand)

        days = self.add("Cast", column, to=TensorProto.DOUBLE)
        is_known = self.add("LessOrEqual", self.add("Abs", days), self.constant(float(MOST_DAYS)))
        known = Term(self.add("Where", is_known, days, self.constant(np.nan)), apply)
        found = part_of(part, known, lambda x: Term(self.add("Floor", x.text), apply))
        return self.add("Cast", found.text, to=TensorProto.FLOAT)

    def _category_bins(self, field: Field) -> str:
        bins = {"": MISSING_BIN} | fine_bins(field, self._fields)
        return self.add(
            f"{_ML}.LabelEncoder",
            field.name,
            keys_strings=list(bins),
            values_floats=[float(number) for number in bins.values()],
            default_float=float(MISSING_BIN),
        )
