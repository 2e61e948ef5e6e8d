"""A job's row filter. It is written as in Python, but only ever parsed, never run as code."""

import ast
import operator
import re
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
from shardfit.data.dates import day_number
from shardfit.data.identity import (
    by_value,
    canonical,
    canonical_texts,
    exact_number,
    is_among,
    own_numbers,
    texts_by_value,
)
from shardfit.errors import InputError

_MOST_CHARACTERS = 100_000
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
_TEXT_OR_QUOTED_NAME = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`([^`]+)`""")
_TRUTHS = {"true": True, "false": False}
_EXAMPLE = "amount > 0 and region in ('north', 'south') and `closed on` is None"
_DATE_ADVICE = "Write one in quotes, as '2026-01-31'"

_Mask = NDArray[np.bool_]
_Columns = Mapping[str, Any]  # canonical texts, or what `own_numbers` gives
_Test = Callable[[_Columns], _Mask]


@dataclass(frozen=True)
class _Value:
    type: ColumnType
    of: Callable[[_Columns], Any]  # a column, or one number


class RowFilter:
    """A missing value equals nothing, and is neither less nor greater than anything."""

    def __init__(self, text: str, key: str) -> None:
        self.key = key
        self._quoted: dict[str, str] = {}  # by the name that stands in for each
        if len(text) > _MOST_CHARACTERS:
            raise InputError(f"{key} can have at most {_MOST_CHARACTERS:,} characters.")
        source = _TEXT_OR_QUOTED_NAME.sub(self._stand_in, text)
        try:
            self._tree = ast.parse(f"({source}\n)", mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise InputError(
                f"{key} cannot be read: {text!r:.200}. Write it as in Python, with == to compare "
                f"and backticks round an unusual name: {_EXAMPLE}"
            ) from None

    @property
    def names(self) -> list[str]:
        """The columns that it reads."""
        names = [node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name)]
        return list(dict.fromkeys(self._quoted.get(x, x) for x in names if x not in _TRUTHS))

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
            test = self._test(self._tree)
            return passes
        except RecursionError:
            raise InputError(f"{self.key} is nested too deeply.") from None

    def _stand_in(self, match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        self._quoted[name := f"_quoted_{len(self._quoted)}_"] = match[1]
        return f" {name} "

    def _refusal(self, node: ast.expr, reason: str) -> InputError:
        shown = re.sub(r"_quoted_\d+_", lambda x: f"`{self._quoted.get(x[0])}`", ast.unparse(node))
        return InputError(f"{self.key}: {shown:.100} {reason}.")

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
            case ast.Name() if not _is_literal(node) and self._value(node).type == "boolean":
                return self._comparison(node, ast.Eq, node, ast.Constant(True))
        raise self._refusal(node, f"is no condition. One is: {_EXAMPLE}")

    def _comparison(self, whole: ast.expr, op: Any, left: ast.expr, right: ast.expr) -> _Test:
        if op in _OPPOSITES:
            return _opposite(self._comparison(whole, _OPPOSITES[op], left, right))
        if _is_literal(left) and _is_literal(right):
            raise self._refusal(whole, "names no column. Put backticks, not quotes, round a name")
        if op in (ast.Is, ast.Eq) and isinstance(right, ast.Constant) and right.value is None:
            column = self._value(left)
            return lambda table: _is_missing(column.of(table))
        if op is ast.In and isinstance(right, ast.List | ast.Tuple | ast.Set | ast.Constant):
            return self._membership(self._value(left), getattr(right, "elts", [right]))
        if op not in _COMPARISONS:
            raise self._refusal(whole, "needs None after `is`, or a list of values after `in`")
        kind = self._value(right if _is_literal(left) else left).type
        first, second = self._value(left, kind), self._value(right, kind)
        if {first.type, second.type} == {"date", "number"}:
            raise self._refusal(whole, f"has a side that is no date. {_DATE_ADVICE}")
        if (first.type == "category") != (second.type == "category"):
            raise self._refusal(whole, f"compares a {first.type} with a {second.type}")
        if kind == "category" and op is not ast.Eq:
            raise self._refusal(whole, "orders categories. Is the column in data.numeric")
        if kind != "category":
            compare = _COMPARISONS[op]
            return lambda table: _exactly(compare, first.of(table), second.of(table)).astype(bool)
        if _is_literal(left) or _is_literal(right):
            return self._membership(*((second, [left]) if _is_literal(left) else (first, [right])))
        return lambda table: _as_mask(pc.equal(first.of(table), second.of(table)))

    def _membership(self, column: _Value, items: list[ast.expr]) -> _Test:
        wanted: list[Any] = [self._literal(item, column.type) for item in items]
        if column.type != "category":
            return lambda table: is_among(column.of(table), wanted)
        # A number is its value however it is spelt, and a text in quotes is that text.
        texts = pa.array([x for x in wanted if isinstance(x, str)], pa.string())
        numbers = pa.array([by_value(repr(x)) for x in wanted if not isinstance(x, str)])

        def is_in(table: _Columns) -> _Mask:
            found = _as_mask(pc.is_in(cells := column.of(table), texts))
            return found | _as_mask(pc.is_in(texts_by_value(cells), numbers)) if numbers else found

        return is_in

    def _value(self, node: ast.expr, wanted: ColumnType = "number") -> _Value:
        if _is_literal(node):
            scalar = self._literal(node, wanted)
            return _Value(wanted, lambda table: scalar)
        match node:
            case ast.Name(id=name):
                name = self._quoted.get(name, name)
                if self._types[name] == "vector":
                    raise self._refusal(
                        node, "holds many values in a row, so it cannot be compared"
                    )
                return _Value(self._types[name], lambda table: table[name])
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._value(ast.BinOp(ast.Constant(0), ast.Sub(), operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                sides = self._value(left), self._value(right)
                if any(side.type == "category" for side in sides):
                    raise self._refusal(node, "does arithmetic on categories")
                is_date = [side.type for side in sides].count("date") == 1
                apply = _ARITHMETIC[type(op)]
                return _Value("date" if is_date else "number", _calculated(apply, sides))
        raise self._refusal(node, "is not a column, a value, or + - * / % of them")

    def _literal(self, node: ast.expr, wanted: ColumnType) -> str | int | float:
        """A value as a column of this type would hold it."""
        if not _is_literal(node):
            raise self._refusal(node, "is not a value. Put quotes round a text")
        value = _TRUTHS[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)
        if wanted == "category" and isinstance(value, str | int | float):
            return canonical(str(value)) if isinstance(value, str | bool) else value
        if wanted == "date":
            if isinstance(value, str) and (days := day_number(value)) is not None:
                return days
            raise self._refusal(node, f"is no date. {_DATE_ADVICE}")
        try:
            rounded = float(_TRUTHS.get(str(value).lower(), value))
            return rounded if str(value).lower() in _TRUTHS else exact_number(str(value))
        except (ValueError, TypeError, OverflowError):
            raise self._refusal(node, f"is not a {wanted}") from None


def _is_literal(node: ast.expr) -> bool:
    match node:
        case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=ast.Constant(value=int() | float())):
            return True
        case ast.Name(id=name):
            return name in _TRUTHS
    return isinstance(node, ast.Constant)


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
        return _as_mask(column.is_null())
    return np.isnan(column.astype(np.float64))


def _as_mask(answers: pa.Array) -> NDArray[np.bool_]:
    return answers.fill_null(False).to_numpy(zero_copy_only=False)
