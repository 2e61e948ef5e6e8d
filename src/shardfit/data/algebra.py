"""Formulas that are written once, and then worked out by NumPy or written into an export."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

Function = Literal[
    # These give a missing value for one. What else they cannot take, such as the root of a
    # negative number, a formula must make missing first. `single` rounds to float32.
    "+", "-", "*", "/", "min", "max", "abs", "floor", "sqrt", "ln", "exp", "single",
    # Tests give 1 or 0, and a comparison with a missing value 0.
    "<", "<=", "==", "missing",
    # After a test: the value if it holds, and perhaps one if not, which is otherwise missing.
    "if",
]  # fmt: skip
Operand: TypeAlias = "Term | float"


class Algebra(ABC):
    """Works on columns of float64."""

    @abstractmethod
    def apply(self, function: Function, *operands: Any) -> Any:
        """An operand is a float, or something that this gave."""

    def term(self, value: Any) -> "Term":
        return Term(value, self)


@dataclass(frozen=True)
class Term:
    value: Any
    algebra: Algebra

    def call(self, function: Function, *others: Operand) -> "Term":
        operands = (x.value if isinstance(x, Term) else float(x) for x in others)
        return self.algebra.term(self.algebra.apply(function, self.value, *operands))

    def __add__(self, other: Operand) -> "Term":
        return self.call("+", other)

    def __sub__(self, other: Operand) -> "Term":
        return self.call("-", other)

    def __rsub__(self, other: float) -> "Term":
        return self.algebra.term(float(other)) - self

    def __mul__(self, other: Operand) -> "Term":
        return self.call("*", other)

    def __truediv__(self, other: Operand) -> "Term":
        return self.call("/", other)

    def __rtruediv__(self, other: float) -> "Term":
        return self.algebra.term(float(other)) / self

    def floor(self) -> "Term":
        return self.call("floor")

    def clip(self, low: float, high: float) -> "Term":
        return self.call("max", low).call("min", high)

    def within(self, limit: float) -> "Term":
        """Missing, if its size is beyond the limit."""
        return self.call("abs").call("<=", limit).call("if", self)

    def exp(self) -> "Term":
        """Of at most ±100, since a database takes an overflow or an underflow for an error."""
        return self.clip(-100, 100).call("exp")

    def sigmoid(self) -> "Term":
        return 1 / ((0 - self).exp() + 1)


def total(terms: Sequence[Term]) -> Term:
    """By halves, so that a long sum is not nested deeply."""
    half = len(terms) // 2
    return total(terms[:half]) + total(terms[half:]) if half else terms[0]


_IN_NUMPY: dict[Function, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "floor": np.floor,
    "sqrt": np.sqrt,
    "ln": np.log,
    "exp": np.exp,
    "single": np.float32,
    "<": np.less,
    "<=": np.less_equal,
    "==": np.equal,
    "missing": np.isnan,
    "if": lambda test, then, otherwise=np.nan: np.where(test, then, otherwise),
}


class _NumPy(Algebra):
    def apply(self, function: Function, *operands: Any) -> Any:
        with np.errstate(all="ignore"):
            return np.asarray(_IN_NUMPY[function](*operands), np.float64)


NUMPY = _NumPy()
