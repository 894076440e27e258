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
MOST_SHIFT = 62
_WIDEST = 1 << 63
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a // b if b else 0,
    "ceil_div": lambda a, b: (a + b - 1) // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "/": lambda a, b: a / b if b else 0.0,
    "pow": lambda a, b: math.pow(a, b) if a > 0 else float(b == 0),
    "two_to": lambda bits: 1 << min(max(bits, 0), MOST_SHIFT),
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
    operation: str  # A variable has its name here, and no operands.
    operands: tuple[Term, ...]
    kind: type  # It is bool, int or float.
    low: float
    high: float


@cache
def variable(name: str, low: int, high: int) -> Expression:
    return Expression(name, (), int, low, high)


def bounds(term: Term) -> tuple[Any, Any]:
    return (term.low, term.high) if isinstance(term, Expression) else (term, term)


def kind_of(term: Term) -> type:
    return term.kind if isinstance(term, Expression) else float if isinstance(term, float) else type(term)


def apply(operation: str, *operands: Term) -> Term:
    if not any(isinstance(each, Expression) for each in operands):
        return _OPERATIONS[operation](*operands)
    return _intern(operation, *operands)


@lru_cache(maxsize=None, typed=True)
def _intern(operation: str, *operands: Term) -> Term:
    kinds = set(map(kind_of, operands))
    kind = bool if operation in (*NEGATIONS, "and", "or") or (operation == "if" and kinds == {bool}) else int
    if operation in ("/", "pow") or float in kinds:
        if kind is bool:
            return Expression(operation, operands, bool, 0, 1)
        return Expression(operation, operands, int if operation in ("floor", "ceil") else float, -math.inf, math.inf)
    if len(operands) == 2 and (simpler := _simplify(operation, *operands)) is not None:
        return simpler
    low, high = _bounds_of(operation, *map(bounds, operands))
    return kind(low) if low == high else Expression(operation, operands, kind, low, high)


def _simplify(operation: str, left: Term, right: Term) -> Term | None:
    if operation in ("&", "|") and kind_of(left) is kind_of(right) is bool:
        return joined("and" if operation == "&" else "or", left, right)
    if operation in ("min", "max"):
        for lower, higher in ((left, right), (right, left)):
            if lower is higher or bounds(lower)[1] <= bounds(higher)[0]:
                return lower if operation == "min" else higher
    if operation == "//" and (dividend := _rounded_up(left, right)) is not None:
        return apply("ceil_div", dividend, right)
    if isinstance(right, Expression):
        return apply(operation, right, left) if operation in ("+", "*") and not isinstance(left, Expression) else None
    assert isinstance(left, Expression)
    if left.kind is bool and operation in ("==", "!=") and right in (0, 1):
        return left if (operation == "==") == bool(right) else negation(left)
    if operation == "-":
        return apply("+", left, -right)
    if (operation, right) in (("+", 0), ("*", 1), ("//", 1)) and left.kind is int:
        return left
    constant = left.operands[-1] if left.operands else left
    if isinstance(constant, Expression):
        return None
    if operation == left.operation and operation in ("+", "*"):
        return apply(operation, left.operands[0], apply(operation, constant, right))
    if left.operation == "*" and operation in ("//", "%") and right and constant % right == 0:
        return apply("*", left.operands[0], constant // right) if operation == "//" else 0
    return None


def _rounded_up(padded: Term, divisor: Term) -> Term | None:
    """The `size` of `size + divisor - 1`, if neither of the two can be negative."""
    match padded:
        case Expression("+", (Expression("+", (size, added)), -1)) if added is divisor:
            pass
        case Expression("+", (size, int(added))) if added + 1 == divisor:
            pass
        case _:
            return None
    return size if min(bounds(size)[0], bounds(divisor)[0]) >= 0 else None


def _bounds_of(operation: str, *ranges: tuple[Any, Any]) -> tuple[Any, Any]:
    if operation in ("and", "or"):
        return 0, 1
    if operation == "if":
        return min(ranges[1][0], ranges[2][0]), max(ranges[1][1], ranges[2][1])
    if any(low == -math.inf or high == math.inf for low, high in ranges):
        return (0, 1) if operation in NEGATIONS else (-math.inf, math.inf)
    if len(ranges) == 1:
        return tuple(map(_OPERATIONS[operation], ranges[0])) if ranges[0][0] >= 0 else (0, _WIDEST)
    (a_low, a_high), (b_low, b_high) = ranges
    if operation in ("==", "!="):
        return (operation == "!=",) * 2 if a_high < b_low or b_high < a_low else (0, 1)
    if operation == "%":
        return min(b_low + 1, 0), max(b_high - 1, 0)
    if operation in ("//", "ceil_div") and b_low <= 0:
        most = max(-a_low, a_high)
        return 0 if a_low >= 0 and b_low == 0 else -most, most
    if operation in ("&", "|", "^"):
        lowest = max(a_low, b_low) if operation == "&" else min(a_low, b_low)
        return 0 if lowest >= 0 else -_WIDEST, _WIDEST
    corners = [_OPERATIONS[operation](a, b) for a in (a_low, a_high) for b in (b_low, b_high)]
    return min(corners), max(corners)


def truth(term: Term) -> Term:
    return term if kind_of(term) is bool else apply("!=", term, 0)


def negation(condition: Term) -> Term:
    if not isinstance(condition, Expression):
        return not condition
    operation, operands = condition.operation, condition.operands
    if operation in NEGATIONS:
        return apply(NEGATIONS[operation], *operands)
    if operation == "if":
        return apply("if", operands[0], *map(negation, operands[1:]))
    return joined("or" if operation == "and" else "and", *map(negation, operands))


def joined(operation: str, *conditions: Term) -> Term:
    """The conditions joined by `and` or by `or`."""
    parts: dict[Term, None] = {}
    for each in conditions:
        if isinstance(each, Expression):
            parts |= dict.fromkeys(each.operands if each.operation == operation else [each])
        elif bool(each) == (operation == "or"):
            return bool(each)
    return next(iter(parts)) if len(parts) == 1 else apply(operation, *parts)


@lru_cache(maxsize=None, typed=True)
def select(condition: Term, then: Term, otherwise: Term) -> Term:
    """`then if condition else otherwise`. Where a plan forked on `min` or `max`, this gives that call back."""
    if not isinstance(condition, Expression) or then == otherwise:
        return then if condition else otherwise
    if kind_of(then) is kind_of(otherwise) is bool:
        for test, constant, other in ((condition, then, otherwise), (negation(condition), otherwise, then)):
            if not isinstance(constant, Expression):
                return joined("or", test, other) if constant else joined("and", negation(test), other)
    if condition.operation[0] in "<>" and {then, otherwise} == set(condition.operands):
        takes_smaller = (condition.operation[0] == "<") == (then == condition.operands[0])
        return apply("min" if takes_smaller else "max", *condition.operands)
    if isinstance(then, Expression) and isinstance(otherwise, Expression) and then.operation == otherwise.operation:
        pairs = list(zip(then.operands, otherwise.operands, strict=False))
        if len(then.operands) == len(otherwise.operands) and sum(one != other for one, other in pairs) == 1:
            return apply(then.operation, *(select(condition, *pair) for pair in pairs))
    return apply("if", condition, then, otherwise)


def evaluator(variables: Mapping[str, int]) -> Callable[[Term], Any]:
    """A function that gives a term's value for these values of the variables."""
    known: dict[Expression, Any] = {}

    def value(term: Term) -> Any:
        if not isinstance(term, Expression):
            return term
        if not term.operands:
            return variables[term.operation]
        if term not in known:
            known[term] = _OPERATIONS[term.operation](*map(value, term.operands))
        return known[term]

    return value


def within(term: Any, seen: set[Expression]) -> Iterator[Expression]:
    """The expressions in a term, or in nested tuples of terms, operands first. Those already seen are left out."""
    if isinstance(term, tuple):
        for each in term:
            yield from within(each, seen)
    elif isinstance(term, Expression) and term not in seen:
        seen.add(term)
        for operand in term.operands:
            yield from within(operand, seen)
        yield term
