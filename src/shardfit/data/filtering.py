"""A job's row filter. It is written as in Python, but only ever parsed, never run as code."""

import ast
import re
from collections.abc import Callable, Mapping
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
from shardfit.errors import InputError

_MOST_CHARACTERS = 100_000
_COMPARISONS = {
    ast.Eq: pc.equal,
    ast.Lt: pc.less,
    ast.LtE: pc.less_equal,
    ast.Gt: pc.greater,
    ast.GtE: pc.greater_equal,
}
_OPPOSITES = {ast.NotEq: ast.Eq, ast.NotIn: ast.In, ast.IsNot: ast.Is}
_ARITHMETIC = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply}
_ARITHMETIC |= {ast.Div: np.divide, ast.Mod: np.mod}
_TEXT_OR_QUOTED_NAME = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`([^`]+)`""")
_TRUTHS = {"true": True, "false": False}
_EXAMPLE = "amount > 0 and region in ('north', 'south') and `closed on` is None"
_DATE_ADVICE = "Write one in quotes, as '2026-01-31'"

_Test = Callable[[pa.Table], NDArray[np.bool_]]


@dataclass(frozen=True)
class _Value:
    type: ColumnType
    of: Callable[[pa.Table], pa.Array | pa.Scalar]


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

    def bind(self, types: Mapping[str, ColumnType]) -> _Test:
        """The test of which rows to keep, for a table of these types."""
        self._types = types
        try:
            return self._test(self._tree)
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
            return lambda table: _as_mask(pc.is_null(column.of(table)))
        if op is ast.In and isinstance(right, ast.List | ast.Tuple | ast.Set | ast.Constant):
            column, items = self._value(left), getattr(right, "elts", [right])
            wanted = pa.array([self._literal(item, column.type) for item in items])
            return lambda table: _as_mask(pc.is_in(_without_minus_zero(column.of(table)), wanted))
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
        return lambda table: _as_mask(_COMPARISONS[op](first.of(table), second.of(table)))

    def _value(self, node: ast.expr, wanted: ColumnType = "number") -> _Value:
        if _is_literal(node):
            scalar = pa.scalar(self._literal(node, wanted))
            return _Value(wanted, lambda table: scalar)
        match node:
            case ast.Name(id=name):
                name = self._quoted.get(name, name)
                if self._types[name] == "vector":
                    raise self._refusal(
                        node, "holds many values in a row, so it cannot be compared"
                    )
                return _Value(self._types[name], lambda table: table[name].combine_chunks())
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

    def _literal(self, node: ast.expr, wanted: ColumnType) -> str | float:
        """A value as a column of this type would hold it."""
        if not _is_literal(node):
            raise self._refusal(node, "is not a value. Put quotes round a text")
        value = _TRUTHS[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)
        if wanted == "category" and isinstance(value, str | int):
            return str(value).lower() if isinstance(value, bool) else str(value)
        if wanted == "date":
            if isinstance(value, str) and (days := day_number(value)) is not None:
                return days
            raise self._refusal(node, f"is no date. {_DATE_ADVICE}")
        try:
            return float(_TRUTHS.get(str(value).lower(), value)) + 0.0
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


def _calculated(apply: Any, sides: tuple[_Value, _Value]) -> Callable[[pa.Table], pa.Array]:
    def calculate(table: pa.Table) -> pa.Array:
        values = [side.of(table) for side in sides]
        plain = [x.as_py() if isinstance(x, pa.Scalar) else x.to_numpy(False) for x in values]
        with np.errstate(all="ignore"):
            return pa.array(np.broadcast_to(apply(*plain), len(table)), from_pandas=True)

    return calculate


def _without_minus_zero(column: pa.Array) -> pa.Array:
    return pc.add(column, 0.0) if pa.types.is_floating(column.type) else column


def _as_mask(answers: pa.Array) -> NDArray[np.bool_]:
    return answers.fill_null(False).to_numpy(zero_copy_only=False)
