"""Scores PMML by the standard's rules, for the elements that our exports use.

It shares no code with them. A field is an array of floats with NaN, or of strings with "".
"""

import math
import re
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any
from xml.etree.ElementTree import Element, fromstring

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

Values = NDArray[Any]

# Parsed, an element takes ten times its text. So these, which are nearly all of a large document
# and never lie in one another, are parsed only while they are scored.
_DEFERRED = re.compile(rb"<(TreeModel|Neuron|DerivedField(?= name=)) ")


def _over_all(combine: Callable[..., Values]) -> Callable[..., Values]:
    return lambda *parts: combine(parts, axis=0)


def _compared(compare: Callable[..., Values]) -> Callable[..., Values]:
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, compare(a, b))


def _settled_by(truth: int) -> Callable[..., Values]:
    """`and` or `or`. One part with this truth settles it, even if others are missing."""

    def combine(*parts: Values) -> Values:
        tests = np.array(parts, float)
        otherwise = np.where(np.isnan(tests).any(axis=0), np.nan, 1 - truth)
        return np.where((tests == truth).any(axis=0), truth, otherwise)

    return combine


def _is_missing(values: Values) -> Values:
    return values == "" if values.dtype == object else np.isnan(values)


def _if(test: Values, then: Values, otherwise: Values | None = None) -> Values:
    missing = "" if then.dtype == object else np.nan
    otherwise = np.where(test == 0, missing if otherwise is None else otherwise, missing)
    return np.where(test == 1, then, otherwise)


def _replace(texts: Values, pattern: Values, replacement: Values) -> Values:
    template = re.sub(r"\$(\d)", r"\\\1", replacement[0])  # PMML names a group as $1
    return np.array([re.sub(pattern[0], template, text) for text in texts], object)


def _matches(texts: Values, pattern: Values) -> Values:
    return np.array([bool(re.search(pattern[0], text)) for text in texts])


_FUNCTIONS: dict[str, Callable[..., Values]] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "abs": np.abs},
    **{"exp": np.exp, "ln": np.log, "sin": np.sin, "tanh": np.tanh, "replace": _replace},
    "floor": np.floor,
    "sqrt": np.sqrt,
    "sum": lambda *parts: reduce(np.add, parts),
    "avg": _over_all(np.mean),
    "min": _over_all(np.min),
    "max": _over_all(np.max),
    "equal": _compared(np.equal),
    "notEqual": _compared(np.not_equal),
    "lessThan": _compared(np.less),
    "lessOrEqual": _compared(np.less_equal),
    "threshold": _compared(np.greater),
    "greaterThan": _compared(np.greater),
    "greaterOrEqual": _compared(np.greater_equal),
    "and": _settled_by(0),
    "or": _settled_by(1),
    "isMissing": _is_missing,
    "isNotMissing": lambda x: ~_is_missing(x),
    "matches": _matches,
    "if": _if,
}
_ACTIVATIONS: dict[str, Callable[[Values], Values]] = {
    "rectifier": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "logistic": expit,
    "sine": np.sin,
    "identity": np.asarray,
}


class PmmlReader:
    def __init__(self, exported: bytes) -> None:
        self._exported, root = exported, fromstring(_outline(exported))
        for part in root.iter():
            part.tag = sys.intern(part.tag.rpartition("}")[2])
        self._model = root[-1]
        self._declared = {field.attrib["name"]: field for field in root.iter("DataField")}
        schema = self._model.iterfind("MiningSchema/MiningField")
        self._inputs = {x.attrib["name"]: x for x in schema if x.get("usageType") != "target"}

    @property
    def input_names(self) -> list[str]:
        return list(self._inputs)

    def score(
        self, columns: Mapping[str, Values], n_rows: int, types: Collection[str] = ("double",)
    ) -> list[Values]:
        """The last model's outputs of these types. Numbers may be masked, if they are absent."""
        fields = {name: self._entered(name, column) for name, column in columns.items()}
        with np.errstate(all="ignore"):
            _Evaluation(self._exported, fields, n_rows).run(self._model)
        outputs = self._model.iterfind("Segmentation/Segment[last()]/*/Output/OutputField")
        return [fields[x.attrib["name"]] for x in outputs if x.get("dataType") in types]

    def _entered(self, name: str, column: Values) -> Values:
        declared, rules = self._declared[name], self._inputs[name].attrib
        number = np.float64 if declared.get("dataType") == "double" else np.float32
        listed: dict[str, list[Any]] = {"missing": [], "invalid": []}
        for value in declared:
            with suppress(ValueError):  # a word, which no number equals
                text = value.attrib["value"]
                is_text = column.dtype == object
                listed[value.attrib["property"]].append(text if is_text else number(text))
        if column.dtype == object:
            return np.array(["" if text in listed["missing"] else text for text in column], object)
        numbers, is_missing = np.ma.getdata(column).astype(number), np.ma.getmaskarray(column)
        if rules.get("invalidValueTreatment") == "asValue":
            is_invalid = np.isnan(numbers) | np.isin(numbers, listed["invalid"])
            numbers = np.where(is_invalid, np.float32(rules["invalidValueReplacement"]), numbers)
        is_missing = is_missing | np.isin(numbers, listed["missing"])
        return np.where(
            is_missing, np.float32(rules.get("missingValueReplacement", "nan")), numbers
        )


def _outline(exported: bytes) -> bytes:
    """The document, with each deferred element cut down to where it lies."""
    parts, end = [], 0
    while found := _DEFERRED.search(exported, end):
        parts.append(exported[end : found.start()])
        closing = b"</%b>" % found[1]
        end = exported.index(closing, found.end()) + len(closing)
        parts.append(b'<%b _start="%d" _end="%d"/>' % (found[1], found.start(), end))
    return b"".join([*parts, exported[end:]])


class _Evaluation:
    def __init__(self, exported: bytes, fields: dict[str, Values], n_rows: int) -> None:
        self._exported, self._fields, self._n_rows = exported, fields, n_rows

    def run(self, model: Element) -> Any:
        """Its value or, by class, its probabilities. Its outputs become fields."""
        for derived in map(self._parsed, model.iterfind("LocalTransformations/DerivedField")):
            value, is_float = self._value(derived[0]), derived.get("dataType") == "float"
            self._fields[derived.attrib["name"]] = value.astype(np.float32) if is_float else value
        result = {
            "MiningModel": self._mining_model,
            "TreeModel": self._tree,
            "NeuralNetwork": self._network,
            "RegressionModel": self._regression,
            "Scorecard": self._scorecard,
        }[model.tag](model)
        for output in model.iterfind("Output/OutputField"):
            value = (
                result[output.get("value")] if output.get("feature") == "probability" else result
            )
            if output.get("feature") == "reasonCode":
                value = self._reasons(model, int(output.attrib["rank"]))
            self._fields[output.attrib["name"]] = self._value(output[0]) if len(output) else value
        return result

    def _parsed(self, part: Element) -> Element:
        if "_start" not in part.attrib:
            return part
        return fromstring(self._exported[int(part.attrib["_start"]) : int(part.attrib["_end"])])

    def _mining_model(self, model: Element) -> Any:
        results = (self.run(self._parsed(segment[1])) for segment in model[-1])
        is_sum = model[-1].get("multipleModelMethod") == "sum"
        return sum(results) if is_sum else list(results)[-1]

    def _tree(self, model: Element) -> Values:
        scores, waiting = np.full(self._n_rows, np.nan), [(model[-1], np.arange(self._n_rows))]
        while waiting:
            node, rows = waiting.pop()
            if len(node) == 1:
                scores[rows] = float(node.attrib["score"])
            for child in node[1:] if len(rows) else ():
                holds = self._holds(child[0], rows)
                waiting.append((child, rows[holds]))
                rows = rows[~holds]
        return scores

    def _holds(self, test: Element, rows: Values) -> Values:
        if test.tag in ("True", "False"):
            return np.full(len(rows), test.tag == "True")
        values = self._fields[test.attrib["field"]][rows]
        if test.get("booleanOperator") == "isIn":
            return np.isin(values, [int(x) for x in (test[0].text or "").split()])
        if (operator := test.attrib["operator"]) == "isNotMissing":
            return ~np.isnan(values)
        compare = {"lessOrEqual": np.less_equal, "greaterThan": np.greater, "equal": np.equal}
        return compare[operator](values, values.dtype.type(test.attrib["value"]))

    def _scorecard(self, model: Element) -> Values:
        parts = map(self._partial_scores, model.iter("Characteristic"))
        return float(model.attrib["initialScore"]) + reduce(np.add, parts)

    def _partial_scores(self, characteristic: Element) -> Values:
        """Of the first attribute that holds."""
        tests = [self._holds(own[0], np.arange(self._n_rows)) for own in characteristic]
        return np.select(tests, [float(x.attrib["partialScore"]) for x in characteristic], np.nan)

    def _reasons(self, model: Element, rank: int) -> Values:
        """By `pointsBelow`. Of equals the first leads, and one above its baseline is no reason."""
        parts = list(model.iter("Characteristic"))
        lost = np.array([float(x.attrib["baselineScore"]) - self._partial_scores(x) for x in parts])
        found = np.argsort(-lost, axis=0, kind="stable")[rank - 1]
        codes = np.array([x.attrib["reasonCode"] for x in parts], object)
        return np.where(lost[found, np.arange(self._n_rows)] >= 0, codes[found], "")

    def _network(self, model: Element) -> Any:
        units = {x.get("id"): self._value(x[0][0]) for x in model.iter("NeuralInput")}
        for layer in model.iter("NeuralLayer"):
            places = {name: at for at, name in enumerate(units)}
            weights, biases, ids = np.zeros((len(layer), len(units))), np.zeros((len(layer), 1)), []
            for own, bias, neuron in zip(weights, biases, map(self._parsed, layer), strict=True):
                own[[places[x.get("from")] for x in neuron]] = [x.get("weight") for x in neuron]
                bias[:] = neuron.get("bias")
                ids.append(neuron.get("id"))
            sums = weights @ np.array(list(units.values())) + biases
            values = _ACTIVATIONS[layer.attrib["activationFunction"]](sums)
            if layer.get("normalizationMethod") == "softmax":
                values = softmax(values, axis=0)
            units = dict(zip(ids, values, strict=True))
        by_class = {x[0][0].get("value"): units[x.get("outputNeuron")] for x in model[-1]}
        return by_class.get(None, by_class)

    def _regression(self, model: Element) -> Any:
        sums = {
            table.get("targetCategory"): float(table.attrib["intercept"])
            + sum(float(x.attrib["coefficient"]) * self._fields[x.attrib["name"]] for x in table)
            for table in model.iter("RegressionTable")
        }
        if model.get("normalizationMethod") != "simplemax":
            return sums[None]
        total = sum(sums.values())
        return {label: own / total for label, own in sums.items()}

    def _value(self, expression: Element) -> Values:
        keys = expression.attrib
        if expression.tag == "Apply":
            return _FUNCTIONS[keys["function"]](*map(self._value, expression))
        if expression.tag == "Constant":
            kind = object if keys["dataType"] == "string" else float
            return np.broadcast_to(np.array(expression.text, kind), self._n_rows)
        if expression.tag == "MapValues":
            return self._mapped(expression)
        values = self._fields[keys["field"]]
        if expression.tag == "NormDiscrete":
            return (values == float(keys["value"])).astype(float)
        if expression.tag == "Discretize":
            return _discretized(expression, values.astype(float))
        return values.astype(float) if values.dtype == np.float32 else values

    def _mapped(self, expression: Element) -> Values:
        keys, (*pairs, rows) = expression.attrib, expression
        given, found = [pair.attrib["column"] for pair in pairs], keys["outputColumn"]
        table = {tuple(map(row.findtext, given)): row.findtext(found) for row in rows}
        missing, other = keys.get("mapMissingTo", "nan"), keys.get("defaultValue", "nan")
        cells = zip(*(_as_texts(self._fields[pair.attrib["field"]]) for pair in pairs), strict=True)
        return np.array([missing if "" in x else table.get(x, other) for x in cells], float)


def _as_texts(values: Values) -> list[str]:
    if values.dtype == object:
        return values.tolist()
    return ["" if math.isnan(x) else f"{x:.17g}" for x in values.tolist()]


def _discretized(expression: Element, values: Values) -> Values:
    result = np.full(len(values), np.nan)
    for part in expression.iterfind("DiscretizeBin/Interval[@closure='openClosed']/.."):
        low, high = (float(part[0].get(end, "nan")) for end in ("leftMargin", "rightMargin"))
        result[~(np.isnan(values) | (values <= low) | (values > high))] = part.get("binValue")
    return result
