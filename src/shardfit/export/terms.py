"""Lets a formula that is written for NumPy write an export's arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Term:
    text: str  # what stands for its value in the export
    apply: Callable[[str, str, str | float], str]  # takes a sign and its operands

    def __add__(self, other: "Term | float") -> "Term":
        return self._with("+", other)

    def __sub__(self, other: "Term | float") -> "Term":
        return self._with("-", other)

    def __mul__(self, other: "Term | float") -> "Term":
        return self._with("*", other)

    def __truediv__(self, other: "Term | float") -> "Term":
        return self._with("/", other)

    def _with(self, sign: str, other: "Term | float") -> "Term":
        operand = other.text if isinstance(other, Term) else float(other)
        return replace(self, text=self.apply(sign, self.text, operand))
