"""Writes each step of a formula as a derived field of PMML."""

from collections.abc import Callable
from typing import Any

from shardfit.data.algebra import Algebra, Function
from shardfit.export.pmml_elements import apply, constant, if_known, ref

_TESTS = {"<": "lessThan", "<=": "lessOrEqual", "==": "equal"}


class PmmlAlgebra(Algebra):
    """A value is a field's name. `derive(name, expression, data_type)` adds a field."""

    def __init__(self, derive: Callable[[str, str, str], str]) -> None:
        self._derive = derive

    def double(self, expression: str) -> str:
        return self._derive("step", expression, "double")

    def apply(self, function: Function, *operands: Any) -> Any:
        names = [x if isinstance(x, str) else None for x in operands]
        parts = [ref(x) if isinstance(x, str) else x for x in operands]
        if function == "missing":
            return self.double(if_known(names[0], constant(0), 1)) if names[0] else 0.0
        if function == "if":
            return self.double(apply("if", apply("equal", parts[0], 1), *parts[1:]))
        if function == "single":
            expression = parts[0] if names[0] else constant(parts[0])
            return self.double(ref(self._derive("single", expression, "float")))
        otherwise = [0] * (function in _TESTS)
        expression = apply(_TESTS.get(function, function), *parts)
        expression = apply("if", expression, 1, 0) if otherwise else expression
        for name in filter(None, names):
            expression = if_known(name, expression, *otherwise)
        return self.double(expression)
