"""Features that a job works out from its columns, in the language of its filter."""

import ast
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, reduce
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.data import date_parts
from shardfit.data.algebra import NUMPY, Algebra, Function, Term
from shardfit.data.columns import ColumnType
from shardfit.data.expressions import DATE_ADVICE, Expression, are_among, is_literal
from shardfit.data.values import Column
from shardfit.errors import InputError, listing

Values = list[str | int | float] | None  # of categories; None stands for a missing one

_LARGEST = float(np.finfo(np.float32).max)
_SMALLEST = 1e-37  # PostgreSQL refuses to round a much smaller number to float32
_MOST_WHOLE = 2**31 - 1  # a PMML evaluator may hold a whole number in 32 bits
_MOST_ERROR, _FEW_ROWS = 0.05, 10
_NOISE = 1e-9  # what float64 leaves of a sum that is meant to be 0


class RawColumns(Protocol):
    """The columns that formulas read, in some algebra."""

    algebra: Algebra

    def number(self, name: str) -> Term: ...

    def is_among(self, name: str, values: Values) -> Term: ...


class Formulas:
    """One may name another. Their order says nothing, as a job's may not survive being stored."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self._parsed = {x: Expression(texts[x], f"data.derive.{x}") for x in sorted(texts)}
        for name, formula in self._parsed.items():
            if not self.sources([name]):
                raise InputError(f"{formula.key} names no column.")

    @property
    def names(self) -> list[str]:
        return list(self._parsed)

    def sources(self, names: Iterable[str], path: tuple[str, ...] = ()) -> list[str]:
        """The raw columns behind these, of which some may be raw themselves."""
        found = []
        for name in names:
            if name in path:
                raise InputError(
                    f"data.derive.{name} depends on itself. If it is meant to read a column of "
                    "that name, give the feature another."
                )
            formula = self._parsed.get(name)
            found += self.sources(formula.names, (*path, name)) if formula else [name]
        return list(dict.fromkeys(found))

    def work_out(
        self,
        names: Collection[str],
        types: Mapping[str, ColumnType],
        raw: RawColumns,
        rounds_inputs: bool = True,
    ) -> dict[str, Term]:
        """Each is a float32 value, or missing. Raises InputError if one cannot suit the types."""

        @cache
        def value_of(name: str) -> _Value:
            if name in self._parsed:
                formula = _Formula(self._parsed[name], types, raw, value_of)
                return formula.result()
            number = raw.number(name)
            return _Value(_as_single(number) if rounds_inputs else number, types[name])

        try:
            return {name: value_of(name).term for name in names}
        except RecursionError:
            raise InputError("data.derive is nested too deeply.") from None

    def columns(
        self, names: Collection[str], types: Mapping[str, ColumnType], raw: Mapping[str, Column]
    ) -> dict[str, NDArray[np.float64]]:
        return {name: x.value for name, x in self.work_out(names, types, _InMemory(raw)).items()}

    def refuse_rounded_away(
        self,
        found: Mapping[str, NDArray[np.float64]],
        types: Mapping[str, ColumnType],
        raw: Mapping[str, Column],
    ) -> None:
        """Of what `columns` gave. The seconds between two times are lost in float32."""
        for name, term in self.work_out(found, types, _InMemory(raw), rounds_inputs=False).items():
            exact, size = term.value, np.abs(term.value)
            is_lost = (np.abs(found[name] - exact) > _MOST_ERROR * size) & (size > _NOISE)
            if is_lost.sum() > max(_FEW_ROWS, np.isfinite(exact).sum() / 4):
                row = is_lost.argmax()
                raise InputError(
                    f"data.derive.{name} needs more than the seven digits that float32 keeps of "
                    f"{listing(self.sources([name]))}: a row gives {found[name][row]:g} for "
                    f"{exact[row]:g}. Work it out in the extract."
                )


class _InMemory:
    algebra: Algebra = NUMPY

    def __init__(self, columns: Mapping[str, Column]) -> None:
        self._columns = columns

    def number(self, name: str) -> Term:
        return NUMPY.term(np.asarray(self._columns[name], np.float64))

    def is_among(self, name: str, values: Values) -> Term:
        return NUMPY.term(holds(self._columns[name], values).astype(np.float64))


def holds(categories: pa.Array, values: Values) -> NDArray[np.bool_]:
    texts = categories.cast(pa.string())
    return texts.is_null().to_numpy(False) if values is None else are_among(texts, values)


class _Value(NamedTuple):
    term: Term
    type: ColumnType = "number"


def _as_single(x: Term) -> Term:
    """Rounded as every export gets a number, so that they all agree. Infinity is missing."""
    return x.call("abs").call("<", _SMALLEST).call("if", 0, x.within(_LARGEST)).call("single")


def _floor(x: Term) -> Term:
    return x.within(_MOST_WHOLE).floor()


def _divided(x: Term, by: Term) -> Term:
    return x / (1 - by.call("==", 0)).call("if", by)


def _logarithm(x: Term) -> Term:
    return (0 - x).call("<", 0).call("if", x).call("ln")


_OPERATORS: dict[type, Callable[[Term, Term], Term]] = {
    ast.Add: Term.__add__,
    ast.Sub: Term.__sub__,
    ast.Mult: Term.__mul__,
    ast.Div: _divided,
    ast.Mod: lambda x, by: x - _floor(_divided(x, by)) * by,
}
_OF_ONE: dict[str, Callable[[Term], Term]] = {
    "abs": lambda x: x.call("abs"),
    "floor": _floor,
    "round": lambda x: _floor(x + 0.5),
    "sqrt": lambda x: (0 - x).call("<=", 0).call("if", x).call("sqrt"),
    "log": _logarithm,
    "log1p": lambda x: _logarithm(x + 1),
    "exp": Term.exp,
}
_OF_SEVERAL: dict[str, Callable[[Term, Term], Term]] = {
    "min": lambda x, y: x.call("min", y),
    "max": lambda x, y: x.call("max", y),
    "coalesce": lambda x, y: x.call("missing").call("if", y, x),
}
_OF_A_DATE = "year", *date_parts.VALUES
_COMPARISONS: dict[type, Function] = {ast.Lt: "<", ast.LtE: "<=", ast.Eq: "=="}
_MIRRORED: dict[type, type] = {ast.Gt: ast.Lt, ast.GtE: ast.LtE}
_OPPOSITES: dict[type, type] = {ast.NotEq: ast.Eq, ast.NotIn: ast.In, ast.IsNot: ast.Is}


class _Formula:
    def __init__(
        self,
        parsed: Expression,
        types: Mapping[str, ColumnType],
        raw: RawColumns,
        value_of: Callable[[str], _Value],
    ) -> None:
        self._parsed, self._types, self._raw, self._value_of = parsed, types, raw, value_of
        self._refusal = parsed.refusal

    def result(self) -> _Value:
        term, kind = self._value(self._parsed.tree)
        return _Value(_as_single(term), kind)

    def _value(self, node: ast.expr) -> _Value:
        if is_literal(node):
            is_none = isinstance(node, ast.Constant) and node.value is None
            return _Value(self._constant(0).call("if", 0)) if is_none else self._literal(node)
        match node:
            case ast.Name():
                if self._types.get(name := self._parsed.name_of(node)) in ("category", "vector"):
                    raise self._refusal(node, "is no number. Compare it, as in kind == 'a'")
                return self._value_of(name)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return _Value(0 - self._value(operand).term)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                sides = self._value(left), self._value(right)
                is_date = [side.type for side in sides].count("date") == 1
                term = _OPERATORS[type(op)](sides[0].term, sides[1].term)
                return _Value(term, "date" if is_date else "number")
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                then = self._value(body)
                chosen = self._test(test).call("if", then.term, self._value(otherwise).term)
                return then._replace(term=chosen)
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self._call(node, name, list(map(self._value, arguments)))
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
                return _Value(self._test(node), "boolean")
        raise self._refusal(node, "is not a column, a value, a function or + - * / % of them")

    def _call(self, node: ast.expr, name: str, values: list[_Value]) -> _Value:
        terms = [value.term for value in values]
        if name not in (known := [*_OF_ONE, *_OF_SEVERAL, *_OF_A_DATE]):
            raise self._refusal(node, f"is none of the functions {', '.join(known)}")
        if name in _OF_SEVERAL:
            if len(terms) < 2:
                raise self._refusal(node, "needs two values or more")
            return values[0]._replace(term=reduce(_OF_SEVERAL[name], terms))
        if len(terms) != 1:
            raise self._refusal(node, "needs one value")
        if name in _OF_ONE:
            return _Value(_OF_ONE[name](*terms))
        if values[0].type != "date":
            raise self._refusal(node, "needs a date. If it has one, set data.date_format")
        return _Value(date_parts.part_of(name, *terms))

    def _test(self, node: ast.expr) -> Term:
        match node:
            case ast.BoolOp(op=op, values=values):
                join = _OF_SEVERAL["min" if isinstance(op, ast.And) else "max"]
                return reduce(join, map(self._test, values))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return 1 - self._test(operand)
            case ast.Compare(left=left, ops=ops, comparators=others):
                steps = zip(ops, pairwise([left, *others]), strict=True)
                tests = (self._comparison(node, type(op), *sides) for op, sides in steps)
                return reduce(Term.__mul__, tests)
        if (value := self._value(node)).type != "boolean":
            raise self._refusal(node, "is no condition")
        return value.term.call("==", 1)

    def _comparison(self, whole: ast.expr, op: type, left: ast.expr, right: Any) -> Term:
        if op in _OPPOSITES:
            return 1 - self._comparison(whole, _OPPOSITES[op], left, right)
        if is_literal(left) and is_literal(right):
            raise self._refusal(whole, "names no column. Put backticks, not quotes, round a name")
        if op in _MIRRORED or (op is ast.Eq and is_literal(left)):
            return self._comparison(whole, _MIRRORED.get(op, op), right, left)
        is_none = isinstance(right, ast.Constant) and right.value is None and op in (ast.Is, ast.Eq)
        items = getattr(right, "elts", [right]) if op is ast.In else [right]
        if op not in (*_COMPARISONS, ast.In) and not is_none:
            raise self._refusal(whole, "needs None after `is`")
        name = self._parsed.name_of(left) if isinstance(left, ast.Name) else ""
        if self._types.get(name) == "category":
            if op in (ast.Lt, ast.LtE):
                raise self._refusal(whole, "orders categories. Is the column in data.numeric")
            values = None if is_none else [self._parsed.literal(x, "category") for x in items]
            return self._raw.is_among(name, values)
        if is_none:
            return self._value(left).term.call("missing")
        tests = [self._compared(whole, _COMPARISONS.get(op, "=="), left, item) for item in items]
        return reduce(_OF_SEVERAL["max"], tests, self._constant(0))

    def _compared(self, whole: ast.expr, sign: Function, *sides: ast.expr) -> Term:
        """As float32, like all that a model compares, so that a cell of 0.1 is 0.1."""
        found = {side: self._value(side) for side in sides if not is_literal(side)}
        kinds = {value.type for value in found.values()}
        if "date" in kinds and len(kinds) > 1:
            raise self._refusal(whole, f"has a side that is no date. {DATE_ADVICE}")
        kind: ColumnType = "date" if "date" in kinds else "number"
        left, right = ((found.get(x) or self._literal(x, kind)).term for x in sides)
        return _as_single(left).call(sign, _as_single(right))

    def _literal(self, node: ast.expr, kind: ColumnType = "number") -> _Value:
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and "-" in node.value[1:]:
            kind = "date"
        if not abs(number := float(self._parsed.literal(node, kind))) <= _LARGEST:
            raise self._refusal(node, "is too large")
        return _Value(self._constant(number), kind)

    def _constant(self, number: float) -> Term:
        return self._raw.algebra.term(float(number))
