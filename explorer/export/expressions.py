"""Arithmetic on sizes that are not known yet. It means what Python's does, except that dividing by zero gives zero,
so that any part of an expression can be computed early. Equal expressions are one object."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Union

Term = Union["Expression", int, float]

NEGATIONS = {"<": ">=", ">=": "<", "<=": ">", ">": "<=", "==": "!=", "!=": "=="}
_LOGICAL = {*NEGATIONS, "and", "or", "if"}
_WIDEST = 1 << 63
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "/": lambda a, b: a / b if b else 0.0,
    "pow": lambda a, b: math.pow(a, b) if a > 0 else float(b == 0),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "min": min,
    "max": max,
    "floor": math.floor,
    "ceil": math.ceil,
    "bit_length": int.bit_length,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "and": lambda *terms: all(terms),
    "or": lambda *terms: any(terms),
    "if": lambda condition, then, otherwise: then if condition else otherwise,
}


@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    operation: str  # or a variable's name, if it has no operands
    operands: tuple[Term, ...]
    low: float
    high: float
    is_real: bool = False

    @property
    def is_condition(self) -> bool:
        return bool(self.operands) and self.operation in _LOGICAL


@cache
def variable(name: str, low: int, high: int) -> Expression:
    return Expression(name, (), low, high)


def bounds(term: Term) -> tuple[Any, Any]:
    return (term.low, term.high) if isinstance(term, Expression) else (term, term)


def is_real(term: Term) -> bool:
    return term.is_real if isinstance(term, Expression) else isinstance(term, float)


def apply(operation: str, *operands: Term) -> Term:
    if not any(isinstance(each, Expression) for each in operands):
        return _OPERATIONS[operation](*operands)
    return _intern(operation, *operands)


@lru_cache(maxsize=None, typed=True)
def _intern(operation: str, *operands: Term) -> Term:
    if operation in ("/", "pow") or any(map(is_real, operands)):
        low, high = (0, 1) if operation in _LOGICAL else (-math.inf, math.inf)
        return Expression(operation, operands, low, high, operation not in (*_LOGICAL, "floor", "ceil"))
    if len(operands) == 2 and (simpler := _simplify(operation, *operands)) is not None:
        return simpler
    low, high = _bounds_of(operation, *map(bounds, operands))
    if low == high:
        return bool(low) if operation in _LOGICAL else low
    return Expression(operation, operands, low, high)


def _simplify(operation: str, left: Term, right: Term) -> Term | None:
    if operation in ("min", "max"):
        for lower, higher in ((left, right), (right, left)):
            if lower is higher or bounds(lower)[1] <= bounds(higher)[0]:
                return lower if operation == "min" else higher
    if isinstance(right, Expression):
        return apply(operation, right, left) if operation in ("+", "*") and not isinstance(left, Expression) else None
    assert isinstance(left, Expression)
    if left.is_condition and operation in ("==", "!=") and right in (0, 1):
        return left if (operation == "==") == bool(right) else negation(left)
    if operation == "-":
        return apply("+", left, -right)
    if (operation, right) in (("+", 0), ("*", 1), ("//", 1)):
        return left
    constant = left.operands[-1] if left.operands else left
    if isinstance(constant, Expression):
        return None
    if operation == left.operation and operation in ("+", "*"):
        return apply(operation, left.operands[0], apply(operation, constant, right))
    if left.operation == "*" and operation in ("//", "%") and right and constant % right == 0:
        return apply("*", left.operands[0], constant // right) if operation == "//" else 0
    return None


def _bounds_of(operation: str, *ranges: tuple[Any, Any]) -> tuple[Any, Any]:
    if operation == "bit_length":
        return 0, 64
    if operation in ("and", "or", "if"):
        return 0, 1
    (a_low, a_high), (b_low, b_high) = ranges
    if math.inf in (a_high, b_high) or -math.inf in (a_low, b_low):
        return (0, 1) if operation in _LOGICAL else (-math.inf, math.inf)
    if operation in ("==", "!="):
        return (operation == "!=",) * 2 if a_high < b_low or b_high < a_low else (0, 1)
    if operation == "%":
        return min(b_low + 1, 0), max(b_high - 1, 0)
    if operation == "//" and b_low <= 0:
        most = max(-a_low, a_high)
        return 0 if a_low >= 0 and b_low == 0 else -most, most
    if operation in ("&", "|", "^"):
        return 0 if min(a_low, b_low) >= 0 else -_WIDEST, _WIDEST
    corners = [_OPERATIONS[operation](a, b) for a in (a_low, a_high) for b in (b_low, b_high)]
    return min(corners), max(corners)


def truth(term: Term) -> Term:
    return term if isinstance(term, Expression) and term.is_condition else apply("!=", term, 0)


def negation(condition: Term) -> Term:
    if not isinstance(condition, Expression):
        return not condition
    operation, operands = condition.operation, condition.operands
    if operation in NEGATIONS:
        return apply(NEGATIONS[operation], *operands)
    if operation == "if":
        return apply("if", operands[0], *map(negation, operands[1:]))
    return joined("or" if operation == "and" else "and", *map(negation, operands))


def parts(operation: str, condition: Term) -> tuple[Term, ...]:
    """The conditions that `and` or `or` joins into this one."""
    if isinstance(condition, Expression):
        return condition.operands if condition.operation == operation and condition.operands else (condition,)
    return () if bool(condition) == (operation == "and") else (condition,)


def joined(operation: str, *conditions: Term) -> Term:
    flat = list(dict.fromkeys(part for each in conditions for part in parts(operation, each)))
    if not all(isinstance(part, Expression) for part in flat):
        return operation == "or"
    return flat[0] if len(flat) == 1 else apply(operation, *flat)


def choose(condition: Term, then: Term, otherwise: Term) -> Term:
    """The condition `then if condition else otherwise`, with what both ask for taken out."""
    if otherwise is False:
        return joined("and", condition, then)
    if then is False:
        return joined("and", negation(condition), otherwise)
    common = [part for part in parts("and", then) if part in parts("and", otherwise)]
    then, otherwise = (
        joined("and", *(part for part in parts("and", each) if part not in common)) for each in (then, otherwise)
    )
    if then is True:
        either = joined("or", condition, otherwise)
    elif otherwise is True:
        either = joined("or", negation(condition), then)
    else:
        either = apply("if", condition, then, otherwise)
    return joined("and", either, *common)


class Values:
    """Evaluates expressions, each once, for given values of the variables."""

    def __init__(self, variables: Mapping[str, int]) -> None:
        self._variables = variables
        self._known: dict[Expression, Any] = {}

    def __call__(self, term: Term) -> Any:
        if not isinstance(term, Expression):
            return term
        if not term.operands:
            return self._variables[term.operation]
        if term not in self._known:
            if term.operation == "and":
                self._known[term] = all(map(self, term.operands))
            else:
                self._known[term] = _OPERATIONS[term.operation](*map(self, term.operands))
        return self._known[term]


def within(term: Term, seen: set[Expression]) -> Iterator[Expression]:
    """The expressions in a term, operands first. Those already seen are left out."""
    if isinstance(term, Expression) and term not in seen:
        seen.add(term)
        for operand in term.operands:
            yield from within(operand, seen)
        yield term
