"""Expressions as C++ or Python text."""

import math
from collections.abc import Mapping

from explorer.errors import InputError
from explorer.export.expressions import NEGATIONS, Expression, Term, bounds, is_real

_ATOM = 9
_PRECEDENCE = {"*": 7, "/": 7, "//": 7, "%": 7, "+": 6, "-": 6, **dict.fromkeys(NEGATIONS, 4), "and": 2, "or": 2}
_PYTHON_CALLS = {"min": "min", "max": "max", "bit_length": "int.bit_length", "pow": "pow"}
_CPP_CALLS = {"min": "smaller", "max": "larger", "//": "floor_div", "%": "floor_mod", "bit_length": "bit_length"}
_CPP_REAL_CALLS = {"min": "std::fmin", "max": "std::fmax", "pow": "std::pow"}
_CPP_SIGNS = {"//": "/", "and": "&&", "or": "||"}


def cpp(term: Term, names: Mapping[Expression, str] | None = None) -> str:
    """The parts that have names are not spelt out. `arithmetic.h` has the functions that it may call."""
    return _Cpp(names or {}).text(term)


def python(term: Term) -> str:
    return _Python({}).text(term)


class _Printer:
    def __init__(self, names: Mapping[Expression, str]) -> None:
        self._names = names

    def text(self, term: Term, beside: int = 0) -> str:
        """In brackets, unless it binds more tightly than `beside`."""
        if not isinstance(term, Expression):
            return self.number(term)
        if term in self._names or not term.operands:
            return self._names.get(term, term.operation)
        text, precedence = self.compound(term)
        return text if precedence > beside else f"({text})"

    def number(self, value: float) -> str:
        return repr(value)

    def compound(self, term: Expression) -> tuple[str, int]:
        raise NotImplementedError

    def call(self, function: str, term: Expression) -> tuple[str, int]:
        return f"{function}({', '.join(map(self.text, term.operands))})", _ATOM

    def infix(self, sign: str, term: Expression) -> tuple[str, int]:
        first, *rest = term.operands
        if term.operation not in _PRECEDENCE:  # the two languages rank the bitwise operators differently
            return f"({self.operand(first, 8)} {sign} {self.operand(rest[0], 8)})", _ATOM
        precedence = _PRECEDENCE[term.operation]
        if sign == "+" and not isinstance(rest[0], Expression) and rest[0] < 0:
            sign, rest = "-", [-rest[0]]
        leading = self.operand(first, precedence - (precedence > 4))
        return f" {sign} ".join([leading, *(self.operand(each, precedence) for each in rest)]), precedence

    def operand(self, term: Term, beside: int) -> str:
        return self.text(term, beside)


class _Python(_Printer):
    def compound(self, term: Expression) -> tuple[str, int]:
        if term.operation in _PYTHON_CALLS:
            return self.call(_PYTHON_CALLS[term.operation], term)
        if term.operation in ("floor", "ceil"):
            return self.call(f"math.{term.operation}", term)
        return self.infix(term.operation, term)


class _Cpp(_Printer):
    def number(self, value: float) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, float) and not math.isfinite(value):
            return "NAN" if math.isnan(value) else "-" * (value < 0) + "HUGE_VAL"
        if isinstance(value, int) and not -(1 << 63) < value < 1 << 64:
            raise InputError(f"a plan cannot be exported with the number {value}, which is over 64 bits")
        return repr(value) + "ull" * (isinstance(value, int) and value >= 1 << 63)

    def compound(self, term: Expression) -> tuple[str, int]:
        operation, operands = term.operation, term.operands
        if operation == "if":
            return "{} ? {} : {}".format(*(self.text(each, 2) for each in operands)), 1
        if operation in ("floor", "ceil"):
            return f"Size(std::{operation}({self.text(operands[0])}))", _ATOM
        if operation == "/":
            divisor = operands[1]
            dividend = self.text(operands[0], 6) if is_real(operands[0]) else f"double({self.text(operands[0])})"
            return f"{dividend} / {self.text(divisor, 7)}", 7
        if term.is_real and operation in _CPP_REAL_CALLS:
            return self.call(_CPP_REAL_CALLS[operation], term)
        # C++ rounds a quotient towards zero, and Python downwards.
        is_native = operation in ("//", "%") and bounds(operands[0])[0] >= 0 and bounds(operands[1])[0] > 0
        if operation in _CPP_CALLS and not is_native:
            return self.call(_CPP_CALLS[operation], term)
        return self.infix(_CPP_SIGNS.get(operation, operation), term)

    def operand(self, term: Term, beside: int) -> str:
        is_counted = beside > 4 and isinstance(term, Expression) and term.is_condition
        return f"Size({self.text(term)})" if is_counted else self.text(term, beside)
