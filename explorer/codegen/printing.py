"""Expressions as C++ or Python text."""

import math
from collections.abc import Mapping

from explorer.codegen.expressions import NEGATIONS, Expression, Term, bounds, kind_of
from explorer.errors import InputError

_ATOM = 9
# The two languages rank the bitwise operators differently, so those always get brackets.
_PRECEDENCE = {"*": 7, "/": 7, "//": 7, "%": 7, "+": 6, "-": 6, **dict.fromkeys(NEGATIONS, 4), "and": 2, "or": 2}
_PYTHON_FORMS = {
    "min": "min({}, {})",
    "max": "max({}, {})",
    "pow": "pow({}, {})",
    "ceil_div": "(-(({}) // -({})))",
    "bit_length": "int.bit_length({})",
    "two_to": "(1 << ({}))",
    "floor": "math.floor({})",
    "ceil": "math.ceil({})",
    "if": "({1} if {0} else {2})",
}
# templates/arithmetic.h defines these functions.
_CPP_FORMS = {
    "min": "minimum({}, {})",
    "max": "maximum({}, {})",
    "//": "floor_div({}, {})",
    "%": "floor_mod({}, {})",
    "ceil_div": "ceil_div({}, {})",
    "bit_length": "bit_length({})",
    "two_to": "two_to({})",
    "floor": "Size(std::floor({}))",
    "ceil": "Size(std::ceil({}))",
    "if": "where({}, {}, {})",
}
_CPP_REAL_FORMS = {
    "min": "std::fmin({}, {})",
    "max": "std::fmax({}, {})",
    "pow": "std::pow({}, {})",
    "/": "(double({}) / ({}))",
    "if": "({} ? double({}) : {})",
}
_CPP_SIGNS = {"//": "/", "and": "&&", "or": "||"}


def cpp(term: Term, names: Mapping[Expression, str] | None = None) -> str:
    """The parts that have names are not spelt out."""
    return _text(term, names or {}, is_cpp=True)


def python(term: Term) -> str:
    return _text(term, {}, is_cpp=False)


def _text(term: Term, names: Mapping[Expression, str], is_cpp: bool, beside: int = 0) -> str:
    """The text is in brackets unless it binds more tightly than `beside`."""
    if not isinstance(term, Expression):
        return _cpp_number(term) if is_cpp else repr(term)
    if is_cpp and beside > 4 and kind_of(term) is bool:
        return f"Size({_text(term, names, is_cpp)})"
    if term in names or not term.operands:
        return names.get(term, term.operation)
    if form := _cpp_form(term) if is_cpp else _PYTHON_FORMS.get(term.operation):
        return form.format(*(_text(each, names, is_cpp) for each in term.operands))
    sign = _CPP_SIGNS.get(term.operation, term.operation) if is_cpp else term.operation
    precedence, (first, *rest) = _PRECEDENCE.get(term.operation, _ATOM), term.operands
    if sign == "+" and not isinstance(rest[0], Expression) and rest[0] < 0:
        sign, rest = "-", [-rest[0]]
    leading = _text(first, names, is_cpp, precedence - (precedence > 4))
    text = f" {sign} ".join([leading, *(_text(each, names, is_cpp, precedence) for each in rest)])
    return text if beside < precedence < _ATOM else f"({text})"


def _cpp_form(term: Expression) -> str | None:
    # C++ rounds a quotient towards zero and Python downwards, which is the same for positive numbers.
    if term.operation in ("//", "%") and bounds(term.operands[0])[0] >= 0 and bounds(term.operands[1])[0] > 0:
        return None
    return (_CPP_REAL_FORMS if term.kind is float else _CPP_FORMS).get(term.operation)


def _cpp_number(value: float) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value) if math.isfinite(value) else "NAN" if math.isnan(value) else "-" * (value < 0) + "HUGE_VAL"
    if not -(1 << 63) < value < 1 << 64:
        raise InputError(f"a plan cannot be exported with the number {value}, which is over 64 bits")
    return repr(value) + "ull" * (value >= 1 << 63)
