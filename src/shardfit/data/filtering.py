"""A job's row filter."""

import ast
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfit.data.columns import ColumnType
from shardfit.data.expressions import (
    DATE_ADVICE,
    EXAMPLE,
    Expression,
    are_among,
    as_mask,
    is_literal,
)
from shardfit.data.identity import (
    canonical_texts,
    is_among,
    own_numbers,
)
from shardfit.errors import InputError

_COMPARISONS = {
    ast.Eq: operator.eq,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_OPPOSITES = {ast.NotEq: ast.Eq, ast.NotIn: ast.In, ast.IsNot: ast.Is}
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_ARITHMETIC |= {ast.Div: operator.truediv, ast.Mod: operator.mod}

_Mask = NDArray[np.bool_]
_Columns = Mapping[str, Any]  # canonical texts, or what `own_numbers` gives
_Test = Callable[[_Columns], _Mask]


@dataclass(frozen=True)
class _Value:
    type: ColumnType
    of: Callable[[_Columns], Any]  # a column, or one number


class RowFilter(Expression):
    """A missing value equals nothing, and is neither less nor greater than anything."""

    def bind(self, types: Mapping[str, ColumnType]) -> Callable[..., _Mask]:
        """The test of which rows to keep, for a table of these types.

        It also takes the raw cells that the table was read from, whose precision it compares in.
        """
        self._types, names = types, self.names

        def passes(table: pa.Table, raw: pa.RecordBatch | None = None) -> _Mask:
            def read(name: str) -> Any:
                column = table[name].combine_chunks()
                if types[name] == "category":
                    return canonical_texts(column)
                return own_numbers(raw[name] if raw and types[name] == "number" else column, column)

            with np.errstate(all="ignore"):
                return test({name: read(name) for name in names})

        try:
            test = self._test(self.tree)
            return passes
        except RecursionError:
            raise InputError(f"{self.key} is nested too deeply.") from None

    def _test(self, node: ast.expr) -> _Test:
        match node:
            case ast.BoolOp(op=op, values=values):
                join = np.logical_and if isinstance(op, ast.And) else np.logical_or
                return _joined(join, [self._test(value) for value in values])
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return _opposite(self._test(operand))
            case ast.Compare(left=left, ops=ops, comparators=others):
                steps = zip(ops, pairwise([left, *others]), strict=True)
                tests = [self._comparison(node, type(op), *sides) for op, sides in steps]
                return _joined(np.logical_and, tests)
            case ast.Name() if not is_literal(node) and self._value(node).type == "boolean":
                return self._comparison(node, ast.Eq, node, ast.Constant(True))
        raise self.refusal(node, f"is no condition. One is: {EXAMPLE}")

    def _comparison(self, whole: ast.expr, op: Any, left: ast.expr, right: ast.expr) -> _Test:
        if op in _OPPOSITES:
            return _opposite(self._comparison(whole, _OPPOSITES[op], left, right))
        if is_literal(left) and is_literal(right):
            raise self.refusal(whole, "names no column. Put backticks, not quotes, round a name")
        if op in (ast.Is, ast.Eq) and isinstance(right, ast.Constant) and right.value is None:
            column = self._value(left)
            return lambda table: _is_missing(column.of(table))
        if op is ast.In and isinstance(right, ast.List | ast.Tuple | ast.Set | ast.Constant):
            return self._membership(self._value(left), getattr(right, "elts", [right]))
        if op not in _COMPARISONS:
            raise self.refusal(whole, "needs None after `is`, or a list of values after `in`")
        kind = self._value(right if is_literal(left) else left).type
        first, second = self._value(left, kind), self._value(right, kind)
        if {first.type, second.type} == {"date", "number"}:
            raise self.refusal(whole, f"has a side that is no date. {DATE_ADVICE}")
        if (first.type == "category") != (second.type == "category"):
            raise self.refusal(whole, f"compares a {first.type} with a {second.type}")
        if kind == "category" and op is not ast.Eq:
            raise self.refusal(whole, "orders categories. Is the column in data.numeric")
        if kind != "category":
            compare = _COMPARISONS[op]
            return lambda table: _exactly(compare, first.of(table), second.of(table)).astype(bool)
        if is_literal(left) or is_literal(right):
            return self._membership(*((second, [left]) if is_literal(left) else (first, [right])))
        return lambda table: as_mask(pc.equal(first.of(table), second.of(table)))

    def _membership(self, column: _Value, items: list[ast.expr]) -> _Test:
        wanted: list[Any] = [self.literal(item, column.type) for item in items]
        if column.type != "category":
            return lambda table: is_among(column.of(table), wanted)
        return lambda table: are_among(column.of(table), wanted)

    def _value(self, node: ast.expr, wanted: ColumnType = "number") -> _Value:
        if is_literal(node):
            scalar = self.literal(node, wanted)
            return _Value(wanted, lambda table: scalar)
        match node:
            case ast.Name():
                name = self.name_of(node)
                if self._types[name] == "vector":
                    raise self.refusal(node, "holds many values in a row, so it cannot be compared")
                return _Value(self._types[name], lambda table: table[name])
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._value(ast.BinOp(ast.Constant(0), ast.Sub(), operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                sides = self._value(left), self._value(right)
                if any(side.type == "category" for side in sides):
                    raise self.refusal(node, "does arithmetic on categories")
                is_date = [side.type for side in sides].count("date") == 1
                apply = _ARITHMETIC[type(op)]
                return _Value("date" if is_date else "number", _calculated(apply, sides))
        raise self.refusal(node, "is not a column, a value, or + - * / % of them")


def _joined(join: Any, tests: list[_Test]) -> _Test:
    return lambda table: reduce(join, (test(table) for test in tests))


def _opposite(test: _Test) -> _Test:
    return lambda table: ~test(table)


def _calculated(apply: Any, sides: tuple[_Value, _Value]) -> Callable[[_Columns], Any]:
    def calculate(table: _Columns) -> Any:
        n_rows = len(next(iter(table.values())))
        values = (np.asarray(side.of(table)) for side in sides)
        widened = (x.astype(np.float64) if x.dtype == np.float32 else x for x in values)
        return np.broadcast_to(_exactly(apply, *widened), n_rows)

    return calculate


def _exactly(apply: Any, first: Any, second: Any) -> Any:
    """With long whole numbers, it goes cell by cell, and two ints stay exact."""

    def of_cells(a: Any, b: Any) -> Any:
        if isinstance(a, int) and isinstance(b, int):
            with suppress(ArithmeticError):
                return apply(a, b)
        return apply(np.float64(a), np.float64(b))

    if any(np.asarray(side).dtype == object for side in (first, second)):
        return np.frompyfunc(of_cells, 2, 1)(first, second)
    return apply(first, second)


def _is_missing(column: Any) -> _Mask:
    if isinstance(column, pa.Array):
        return as_mask(column.is_null())
    return np.isnan(column.astype(np.float64))
