"""Builds a PMML document from raw columns to scores. An algorithm adds the models in between.

The document is a chain: derived fields, then the algorithm's models, and last one that gives the
outputs, which are named as the columns of `shardfit score` are.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import shardfit
from shardfit.data.columns import MISSING_IN_NUMBERS
from shardfit.data.target import Target
from shardfit.export.formulas import derived_features
from shardfit.export.pmml_algebra import PmmlAlgebra
from shardfit.export.pmml_elements import (
    NOT_IN_XML,
    apply,
    constant,
    derived_field,
    element,
    if_known,
    mining_schema,
    output_field,
    percent_code,
    ref,
    segmentation,
    text_element,
    xml_text,
)
from shardfit.export.raw_values import LARGEST, is_double, missing_numbers, refuse_long_codes
from shardfit.fields.meta import Field, FieldMeta

_NAMESPACE = "http://www.dmg.org/PMML-4_4"
# A boolean is declared as text, since PMML4S cannot load the missing words of a boolean field.
_BOOLEANS = {
    spelling: value
    for value, word in enumerate(["false", "true"])
    for spelling in (word, word.title(), word.upper(), f"{value}", f"{value}.0")
}
# What `str.strip` takes off, in escapes that Java's patterns know too.
_SPACES = "".join(f"\\u{at:04X}" for at in range(0x3001) if chr(at).isspace())


class Document:
    def __init__(self, fields: FieldMeta, entries: Iterable[int] = ()) -> None:
        """For sparse data, `entries` are the features that become inputs."""
        refuse_long_codes(fields, "pmml")
        self._fields = fields
        self._uses: dict[str, int] = {}  # how often each name was asked for
        self._data_fields: list[str] = []
        self._mining_fields: list[str] = []
        self._derived: list[str] = []  # before the models
        self._finishing: list[str] = []  # after them
        self._models: list[str] = []
        self._results: list[str] = []  # the models' outputs
        raw = {field.name: field for field in fields.raw_fields}
        if fields.vector:
            raw = {fields.inputs.names[at]: fields.features[0] for at in entries}
        self._inputs = {name: self.free_name(name) for name in raw}  # then the derived features
        self.targets = [self._declare_target(own) for own in fields.target.each]
        for name, field in raw.items():
            self._declare_input(self._inputs[name], field)
        self.algebra = algebra = PmmlAlgebra(self.derive)
        derived = derived_features(
            fields,
            algebra,
            lambda field: algebra.term(algebra.double(ref(self._number(field)))),
            lambda *given: algebra.term(algebra.double(self._look_up(*given))),
        )
        self._inputs |= {x: self.derive(x, ref(own.value), "float") for x, own in derived.items()}

    def free_name(self, name: str) -> str:
        """The name or, if a field has it, the first free one of `name_2`, `name_3` and so on."""
        free = name = xml_text(name)
        while free in self._uses:
            self._uses[name] += 1
            free = f"{name}_{self._uses[name]}"
        self._uses[free] = 1
        return free

    def derive(self, name: str, expression: str, data_type: str = "double") -> str:
        """Adds a field that the models can take, and returns its name."""
        self._derived.append(derived_field(expression, name := self.free_name(name), data_type))
        return name

    def number(self, feature: int) -> str:
        """The name of a field that has the feature as a float."""
        if not self._fields.vector:
            return self._number(self._fields.features[feature])
        name = self._inputs[self._fields.inputs.names[feature]]  # see `_declare_input`
        known = apply("if", apply("notEqual", ref(name), float(LARGEST)), ref(name))
        return self.derive(f"number({name})", known, "float")

    def _number(self, field: Field) -> str:
        name = self._inputs[field.name]
        if field.type == "boolean":
            zero_or_one = self._look_up(field, _BOOLEANS, None, None)
            return self.derive(f"number({name})", zero_or_one, "float")
        if is_double(field, self._fields):
            return self.derive(f"number({name})", ref(name), "float")
        return name

    def equals(self, feature: int, code: float) -> str:
        """An expression that compares a number before it is rounded to a float."""
        return apply("equal", ref(self._inputs[self._fields.features[feature].name]), code)

    def look_up(self, feature: int, table: Mapping[str, Any], other: Any, missing: Any) -> str:
        """An expression that gives a text's value in the table. None is the missing value."""
        return self._look_up(self._fields.features[feature], table, other, missing)

    def _look_up(self, field: Field, table: Mapping[str, Any], other: Any, missing: Any) -> str:
        name = self._inputs[field.name]
        if field.name not in self._fields.verbatim:
            name = self._trimmed(name)
            table = {text: value for text, value in table.items() if text == text.strip()}
        table = {text: value for text, value in table.items() if text}
        if unfit := sorted(set(NOT_IN_XML.findall("".join(table)))):
            encoded = ref(name)
            for character in ["%", *unfit]:
                code = percent_code(character)
                table = {text.replace(character, code): value for text, value in table.items()}
                texts = (constant(text, "string") for text in (f"\\u{ord(character):04X}", code))
                encoded = apply("replace", encoded, *texts)
            name = self.derive(f"encoded({name})", if_known(name, encoded), "string")
        rows = (
            f"<row>{text_element('category', text)}{text_element('value', value)}</row>"
            for text, value in table.items()
        )
        return element(
            "MapValues",
            element("FieldColumnPair", field=name, column="category"),
            element("InlineTable", *rows),
            outputColumn="value",
            dataType="integer" if isinstance(other, int) else "double",
            defaultValue=other,
            mapMissingTo=missing,
        )

    def add_model(self, model: str, results: Sequence[str]) -> None:
        """`results` are the names of its outputs."""
        self._models.append(model)
        self._results += results

    def work_out(self, name: str, expression: str) -> str:
        """Adds a field that follows from the models' outputs, and returns a reference to it."""
        return ref(self._derive_last(name, expression))

    def _derive_last(self, name: str, expression: str, data_type: str = "double") -> str:
        self._finishing.append(derived_field(expression, name := self.free_name(name), data_type))
        return name

    def finish(self, scores: Sequence[str], outputs: Sequence[str] = ()) -> bytes:
        """Takes an expression for each target, or for each class of a multiclass one.

        `outputs` are further OutputFields, which come after the scores.
        """
        target = self._fields.target
        if calibration := self._fields.calibration:
            algebra = PmmlAlgebra(self._derive_last)
            scores = [ref(calibration.of(algebra.term(algebra.double(*scores))).value)]
        function = "classification" if target.classes and not target.others else "regression"
        name = None if target.others else self.targets[0]
        usual, tables = self._several_outputs(scores) if target.others else self._outputs(scores)
        last = element(
            "RegressionModel",
            mining_schema(self._results, name),
            element("Output", *usual, *outputs),
            element("LocalTransformations", *self._finishing),
            *tables,
            functionName=function,
            normalizationMethod="simplemax" if function == "classification" else None,
        )
        targets = (element("MiningField", name=x, usageType="target") for x in self.targets)
        chain = element(
            "MiningModel",
            element("MiningSchema", *targets, *self._mining_fields),
            element("LocalTransformations", *self._derived),
            segmentation("modelChain", [*self._models, last]),
            functionName=function,
        )
        header = element("Application", name="shardfit", version=shardfit.__version__)
        dictionary = element("DataDictionary", *self._data_fields)
        root = element(
            "PMML", element("Header", header), dictionary, chain, xmlns=_NAMESPACE, version="4.4"
        )
        return f'<?xml version="1.0" encoding="UTF-8"?>\n{root}\n'.encode()

    def _trimmed(self, name: str) -> str:
        """A text of spaces alone becomes missing."""
        filled = apply("matches", ref(name), constant(f"[^{_SPACES}]", "string"))
        padded = constant(f"(?s)^[{_SPACES}]*(.*[^{_SPACES}])[{_SPACES}]*$", "string")
        trimmed = apply("replace", ref(name), padded, constant("$1", "string"))
        return self.derive(
            f"trimmed({name})", if_known(name, apply("if", filled, trimmed)), "string"
        )

    def _outputs(self, scores: Sequence[str]) -> tuple[list[str], list[str]]:
        """The last model's output fields, and its tables."""
        target = self._fields.target
        if target.task == "regression":
            return [output_field(self.free_name("score"), "predictedValue")], [self._table(*scores)]
        classes = [xml_text(label) for label in target.classes]
        if target.task == "binary":
            chance = self.work_out("chance", *scores)
            scores = [apply("-", 1, chance), chance]
            outputs = [output_field(self.free_name("score"), "probability", value=classes[1])]
        else:
            text = {"optype": "categorical", "dataType": "string"}
            outputs = [output_field(self.free_name("label"), "predictedValue", **text)]
            for label in classes:
                name = self.free_name(f"score_{label}")
                outputs.append(output_field(name, "probability", value=label))
        return outputs, list(map(self._table, scores, classes))

    def _several_outputs(self, scores: Sequence[str]) -> tuple[list[str], list[str]]:
        names = [self.free_name(f"score_{own.name}") for own in self._fields.target.each]
        named = zip(names, scores, strict=True)
        outputs = [output_field(name, "transformedValue", score) for name, score in named]
        return outputs, [self._table(scores[0])]

    def _table(self, score: str, label: str | None = None) -> str:
        name = self.free_name("result" if label is None else f"result({label})")
        self._finishing.append(derived_field(score, name))
        predictor = element("NumericPredictor", name=name, coefficient=1)
        return element("RegressionTable", predictor, intercept=0, targetCategory=label)

    def _declare_target(self, target: Target) -> str:
        values = [element("Value", value=xml_text(label)) for label in target.classes]
        self._declare(name := self.free_name(target.name), "string" if values else "double", values)
        return name

    def _declare_input(self, name: str, field: Field) -> None:
        words, meaning = self._fields.missing_words(field.name), "missing"
        number = "double" if is_double(field, self._fields) else "float"
        data_type = "string" if field.type in ("category", "boolean") else number
        treatment: dict[str, Any] = {}
        if not field.is_categorical:
            codes = (str(x).replace("inf", "INF") for x in missing_numbers(field, self._fields))
            words = [*MISSING_IN_NUMBERS, *words, *codes]
        if field.vector:
            # An absent entry is zero, so a missing one enters as the largest float, for `number`.
            meaning = "invalid"
            treatment = {
                "missingValueReplacement": 0,
                "invalidValueTreatment": "asValue",
                "invalidValueReplacement": float(LARGEST),
            }
            words = ["NaN", *words[len(MISSING_IN_NUMBERS) :]]
        else:
            words = ["", *words]
        fit = (word for word in dict.fromkeys(words) if not NOT_IN_XML.search(word))
        self._declare(name, data_type, [element("Value", value=x, property=meaning) for x in fit])
        self._mining_fields.append(element("MiningField", name=name, **treatment))

    def _declare(self, name: str, data_type: str, values: Sequence[str]) -> None:
        optype = "categorical" if data_type == "string" else "continuous"
        self._data_fields.append(
            element("DataField", *values, name=name, optype=optype, dataType=data_type)
        )
