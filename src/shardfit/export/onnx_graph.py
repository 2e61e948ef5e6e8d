"""Builds an ONNX model from raw columns to scores. An algorithm adds the nodes in between."""

import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, TensorProto, helper, numpy_helper

import shardfit
from shardfit.data.algebra import Algebra, Function, Term
from shardfit.data.date_parts import part_of
from shardfit.export.formulas import derived_features
from shardfit.export.protobuf import field_header
from shardfit.export.raw_values import fine_bins
from shardfit.fields.meta import MISSING_BIN, Field, FieldMeta
from shardfit.fields.vector import VectorEdges

_ML = "ai.onnx.ml"
OPSETS = {"": 17, _ML: 3}
IR_VERSION = 8
_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "ln": "Log"}  # or else as spelt
_TESTS = {"<": "Less", "<=": "LessOrEqual", "==": "Equal", "missing": "IsNaN"}


class Graph(Algebra):
    def __init__(self, fields: FieldMeta) -> None:
        self._fields = fields
        self._file = io.BytesIO()  # the nodes so far, which as objects take several times as much
        self._n_nodes = 0
        self._taken = set(fields.raw_types)
        self._doubles: set[str] = set()  # the inputs in which a code is matched exactly
        derived = derived_features(fields, self, lambda x: self.as_term(x.name), self._look_up)
        self._derived = {name: self._as_float(term) for name, term in derived.items()}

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

    def apply(self, function: Function, *operands: Any) -> Any:
        first, *rest = (x if isinstance(x, str) else self.constant(x) for x in operands)
        if function in _TESTS:
            return self.as_term(self.add(_TESTS[function], first, *rest)).value
        if function == "single":
            return self.as_term(self._as_float(self.term(first))).value
        if function == "if":
            then, otherwise = [*rest, self.constant(np.nan)][:2]
            return self.add("Where", self.add("Cast", first, to=TensorProto.BOOL), then, otherwise)
        if function in ("min", "max"):  # what Min and Max make of NaN is up to the runtime
            wins = self.add("Less" if function == "min" else "Greater", first, *rest)
            return self.add("Where", self.add("Or", wins, self.add("IsNaN", first)), first, *rest)
        return self.add(_OPERATORS.get(function, function.title()), first, *rest)

    def as_term(self, tensor: str) -> Term:
        return self.term(self.add("Cast", tensor, to=TensorProto.DOUBLE))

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
            self._as_float(part_of(part, self.as_term(column)))
            for field, column in zip(self._fields.features, columns, strict=True)
            for part in field.date_parts or ()
        ]
        return [*columns, *of_codes, *parts]

    def number(self, field: Field) -> str:
        """A column of numbers as float32."""
        if field.name in self._derived:
            return self._derived[field.name]
        return (
            self.add("Cast", field.name, to=TensorProto.FLOAT) if field.exact_codes else field.name
        )

    def is_code(self, field: Field, code: float) -> str:
        if code not in field.exact_codes:
            return self.add("Equal", self.number(field), self.constant(np.float32(code)))
        self._doubles.add(field.name)
        exact = self.as_term(self._derived.get(field.name, field.name)).value
        return self.add("Equal", exact, self.constant(np.float64(code)))

    def constant(self, values: Any) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(values)))

    def finish(
        self,
        predictions: str,
        n_scores: int = 0,
        by_bag: str | None = None,
        extra: Mapping[str, str] | None = None,
    ) -> bytes:
        """Takes (rows, scores) predictions, perhaps (rows, bags, scores) ones, and other columns.

        By default there is a probability for each class, or else one value. A calibration
        magnifies their rounding, so with one they should be doubles.
        """
        target = self._fields.target
        if calibration := self._fields.calibration:
            positive = self.add("Gather", predictions, self.constant([1]), axis=1)
            chance = calibration.of(self.as_term(positive))
            predictions = self.add("Concat", (1 - chance).value, chance.value, axis=1)
        name = "probabilities" if target.classes else "score"
        n_scores = n_scores or target.n_scores

        def tensor(name: str, is_text: bool, *widths: int | str) -> Any:
            number = TensorProto.DOUBLE if name in self._doubles else TensorProto.FLOAT
            element = TensorProto.STRING if is_text else number
            return helper.make_tensor_value_info(name, element, ["rows", *widths])

        width: int | str = "width" if self._fields.vector else 1
        inputs = [tensor(f.name, f.is_categorical, width) for f in self._fields.raw_fields]
        outputs = [
            tensor(self.add("Cast", value, name=output, to=TensorProto.FLOAT), False, size)
            for output, value, size in [
                (name, predictions, n_scores),
                *((*pair, 1) for pair in (extra or {}).items()),
            ]
        ]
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

    def _as_float(self, term: Term) -> str:
        return self.add("Cast", term.value, to=TensorProto.FLOAT)

    def _look_up(
        self, field: Field, table: Mapping[str, float], other: float, missing: float
    ) -> Term:
        return self.as_term(self._encoded(field, {**table, "": missing}, other))

    def _category_bins(self, field: Field) -> str:
        return self._encoded(
            field, {"": MISSING_BIN, **fine_bins(field, self._fields)}, MISSING_BIN
        )

    def _encoded(self, field: Field, table: Mapping[str, float], other: float) -> str:
        return self.add(
            f"{_ML}.LabelEncoder",
            field.name,
            keys_strings=list(table),
            values_floats=list(map(float, table.values())),
            default_float=float(other),
        )
