"""The arithmetic in another tool's file. It is spelt as Python, and is parsed and worked out here, never run."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from explorer.errors import InputError

MOST_VALUES = 100_000
_MOST_CHARACTERS = 20_000
_MOST_BITS = 128
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, values: item in values,
    ast.NotIn: lambda item, values: item not in values,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {each.__name__: each for each in (min, max, abs, int, round, len, list)}
_BOOLEANS = {"true": True, "false": False}


def evaluate(text: object, names: Mapping[str, Any]) -> Any:
    try:
        return _Evaluation().value(_parse(text), {**_BOOLEANS, **names})
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"cannot work out {str(text)[:200]!r}: {error}") from None


def translate(text: object, names: Mapping[str, Any], spellings: Mapping[str, str]) -> str:
    """Python for the same expression, with each name respelt or replaced by its value.
    It is first worked out for `names`, in every branch, so it can hold nothing but bounded arithmetic."""

    class Respelling(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            known = {**_BOOLEANS, **names}
            return _parse(spellings.get(node.id) or repr(known[node.id])) if node.id in known else node

    evaluate(text, names)
    tree = _parse(text)
    if any(isinstance(node, ast.comprehension) for node in ast.walk(tree)):
        raise InputError(f"cannot work out {str(text)[:200]!r}: only a list of values may have a loop")
    return ast.unparse(Respelling().visit(tree))


def _parse(text: object) -> ast.expr:
    if len(words := " ".join(str(text).split())) > _MOST_CHARACTERS:
        raise ValueError(f"it is over the limit of {_MOST_CHARACTERS:,} characters")
    try:
        return ast.parse(words, mode="eval").body
    except (SyntaxError, MemoryError):
        raise ValueError("it is no expression") from None


class _Evaluation:
    def __init__(self) -> None:
        self._steps = 0

    def value(self, node: ast.expr, names: Mapping[str, Any]) -> Any:
        found = self._value(node, names)
        self._steps += 1 + (len(found) if isinstance(found, list | str) else 0)
        if self._steps > 20 * MOST_VALUES or (isinstance(found, int) and found.bit_length() > _MOST_BITS):
            raise ValueError("it is too large")
        return found

    def _value(self, node: ast.expr, names: Mapping[str, Any]) -> Any:
        def each(*nodes: ast.expr) -> list[Any]:
            return [self.value(one, names) for one in nodes]

        match node:
            case ast.Constant(int() | float() | str() as constant):
                return constant
            case ast.Name(name):
                if name not in names:
                    raise ValueError(f"{name} is unknown")
                return names[name]
            case ast.List(items) | ast.Tuple(items):
                return each(*items)
            case ast.Subscript(values, index):
                return operator.getitem(*each(values, index))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](*each(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _arithmetic(op, *each(left, right))
            case ast.BoolOp(op, operands):
                *firsts, last = each(*operands)
                return next((one for one in firsts if bool(one) == isinstance(op, ast.Or)), last)
            case ast.Compare(first, ops, others) if all(type(op) in _OPERATORS for op in ops):
                sides = each(first, *others)
                return all(_OPERATORS[type(op)](a, b) for op, a, b in zip(ops, sides, sides[1:], strict=False))
            case ast.IfExp(test, then, otherwise):
                holds, *branches = each(test, then, otherwise)
                return branches[not holds]
            case ast.Call(ast.Name("range"), arguments, []):
                if len(counted := range(*each(*arguments))) > MOST_VALUES:
                    raise ValueError(f"it has over {MOST_VALUES:,} values")
                return list(counted)
            case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS and (
                name != "round" or not arguments[1:]
            ):
                return _FUNCTIONS[name](*each(*arguments))
            case ast.ListComp(item, [ast.comprehension(ast.Name(name), values, tests)]):
                scopes = ({**names, name: one} for one in self.value(values, names))
                return [self.value(item, own) for own in scopes if all(self.value(test, own) for test in tests)]
        raise ValueError(f"`{ast.unparse(node)[:80]}` is not plain arithmetic")


def _arithmetic(op: ast.operator, left: Any, right: Any) -> Any:
    are_numbers = isinstance(left, int | float) and isinstance(right, int | float)
    if not are_numbers and not (isinstance(op, ast.Add) and isinstance(left, list)):
        raise TypeError("only numbers take this operator")
    if isinstance(op, ast.Pow | ast.LShift) and abs(right) > _MOST_BITS:
        raise ValueError("it is too large")
    try:
        return _OPERATORS[type(op)](left, right)
    except ZeroDivisionError:  # This may be a branch that is never taken.
        return math.nan
