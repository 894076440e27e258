"""Runs ordinary Python on symbols instead of sizes, once for each way that its `if`s can go.

What cannot stay an expression, such as `range(size)` or a kernel's constant, is pinned: it takes the value that it has
for an example, and the result then holds only where it has that value."""

import builtins
import math
import re
import sys
import threading
from collections.abc import Callable, Container, Hashable, Iterator
from contextlib import contextmanager
from functools import reduce
from types import FrameType
from typing import Any, TypeVar

from explorer.errors import InputError
from explorer.export.checks import enclosing_check
from explorer.export.expressions import Expression, Term, Values, apply, bounds, choose, is_real, negation, truth
from explorer.model.plan import Illegal, require
from explorer.model.user_code import is_user_file

MOST_PATHS = 20_000
_MOST_DECISIONS = 400
_FORMATTED = re.compile("\0(\\d+)\0")
_patching = threading.RLock()

Prefix = tuple[bool, ...]
Result = TypeVar("Result", bound=Hashable)


class _Rejoined(BaseException):
    """A run has come out of a check, and what follows it is known from another run."""


class Path:
    """One run. It repeats the given answers, and then says yes to each new question."""

    def __init__(self, example: Values, answers: list[bool] | None, explored: Container[Prefix] = ()) -> None:
        self.joins: dict[int, Prefix] = {}  # the decision that follows each check, and the answers that led to it
        self._explored = explored
        self._check: Hashable | None = None
        self._before_check: tuple[Prefix, dict[Term, bool]] = ((), {})
        self.decisions: list[tuple[Term, bool]] = []  # each condition, and whether its other side is of interest
        self._example = example
        self._answers = answers  # None follows the example
        self._known: dict[Term, bool] = {}
        self._formatted: list[Term] = []

    def wrap(self, term: Term) -> Any:
        return Symbol(term, self) if isinstance(term, Expression) else term

    def decide(self, condition: Term, forks: bool = True) -> bool:
        if not isinstance(condition, Expression):
            return bool(condition)
        if self._answers is not None:
            self._note_check(enclosing_check(sys._getframe(1), _run.__code__), self._answers)
        if condition not in self._known:
            position = len(self.decisions)
            if position > _MOST_DECISIONS:
                raise Illegal("it loops over a size")
            if self._answers is None:
                answer = bool(self._example(condition))
            else:
                answer = position >= len(self._answers) or self._answers[position]
            self.decisions.append((condition, forks))
            self._known |= {condition: answer, negation(condition): not answer}
        return self._known[condition]

    def _note_check(self, check: Hashable | None, answers: list[bool]) -> None:
        if check == self._check:
            return
        position = len(self.decisions)
        if self._check is not None:
            prefix, self._known = self._before_check
            if position > len(prefix) and position >= len(answers):
                if prefix in self._explored:
                    raise _Rejoined(prefix)
                self.joins[position] = prefix
        self._check = check
        if check is not None:
            self._before_check = (*answers[:position], *[True] * (position - len(answers))), dict(self._known)

    def assume(self, condition: Any) -> None:
        require(self.decide(truth(term_of(condition)), forks=False), "an assumption does not hold")

    def pin(self, value: Any) -> Any:
        """A plain value for a symbol, or for text that symbols were formatted into."""
        if isinstance(value, str):
            return _FORMATTED.sub(lambda found: str(self.pin(self.wrap(self._formatted[int(found[1])]))), value)
        if not isinstance(value, Symbol):
            return value
        term, pinned = value.term, self._example(value.term)
        self.assume((term if pinned else negation(term)) if term.is_condition else apply("==", term, pinned))
        return pinned

    def placeholder(self, term: Term) -> str:
        """Most formatted sizes end in a message, where they must not pin anything."""
        self._formatted.append(term)
        return f"\0{len(self._formatted) - 1}\0"

    def end(self) -> None:
        """A symbol that the traced code has kept, in a cache say, acts as the example's value from now on."""
        self._answers, self._known, self.decisions, self._check = None, {}, [], None


def term_of(value: Any) -> Term:
    if isinstance(value, Symbol):
        return value.term
    if isinstance(value, Expression | int | float):
        return value
    return value.__index__() if hasattr(value, "__index__") else float(value)


def _binary(operation: str, swapped: bool = False) -> Callable[..., Any]:
    def method(self: "Symbol", other: Any) -> Any:
        if not isinstance(other, Symbol) and not hasattr(other, "__float__"):
            return NotImplemented
        left, right = (term_of(other), self.term) if swapped else (self.term, term_of(other))
        if operation in ("//", "%", "/"):
            self.path.assume(apply("!=", right, 0))
        if operation in ("//", "%") and (is_real(left) or is_real(right)):
            left, right = (self.path.pin(self.path.wrap(each)) for each in (left, right))
        return self.path.wrap(apply(operation, left, right))

    return method


class Symbol:
    """A number that is not known yet."""

    def __init__(self, term: Expression, path: Path) -> None:
        self.term = term
        self.path = path

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(size, int)` answers as it does in a sweep."""
        return float if self.term.is_real else bool if self.term.is_condition else int

    __add__, __radd__ = _binary("+"), _binary("+", swapped=True)
    __sub__, __rsub__ = _binary("-"), _binary("-", swapped=True)
    __mul__, __rmul__ = _binary("*"), _binary("*", swapped=True)
    __floordiv__, __rfloordiv__ = _binary("//"), _binary("//", swapped=True)
    __truediv__, __rtruediv__ = _binary("/"), _binary("/", swapped=True)
    __mod__, __rmod__ = _binary("%"), _binary("%", swapped=True)
    __and__ = __rand__ = _binary("&")
    __or__ = __ror__ = _binary("|")
    __xor__ = __rxor__ = _binary("^")
    __lt__, __le__, __gt__, __ge__ = _binary("<"), _binary("<="), _binary(">"), _binary(">=")
    __eq__, __ne__ = _binary("=="), _binary("!=")

    def __bool__(self) -> bool:
        # The other side of a `require` is known without running it.
        return self.path.decide(truth(self.term), forks=sys._getframe(1).f_code is not require.__code__)

    def __neg__(self) -> Any:
        return 0 - self

    def __pos__(self) -> Any:
        return self

    def __invert__(self) -> Any:
        return -1 - self

    def __abs__(self) -> Any:
        return self.path.wrap(apply("max", self.term, term_of(-self)))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __lshift__(self, bits: Any) -> Any:
        return self * (1 << int(bits))

    def __rshift__(self, bits: Any) -> Any:
        return self // (1 << int(bits))

    def __rlshift__(self, other: Any) -> Any:
        return other << int(self)

    def __rrshift__(self, other: Any) -> Any:
        return other >> int(self)

    def __pow__(self, exponent: Any) -> Any:
        exponent = self.path.pin(exponent)
        if isinstance(exponent, int) and exponent >= 0:
            return math.prod([self] * exponent)
        self.path.assume(self > 0)
        return self.path.wrap(apply("pow", self.term, exponent))

    def __rpow__(self, base: Any) -> Any:
        return base ** self.path.pin(self)

    def __floor__(self) -> Any:
        return self.path.wrap(apply("floor", self.term)) if self.term.is_real else self

    def __ceil__(self) -> Any:
        return self.path.wrap(apply("ceil", self.term)) if self.term.is_real else self

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.path.pin(self), digits)

    def bit_length(self) -> Any:
        return self.path.wrap(apply("bit_length", self.term))

    def __int__(self) -> int:
        return int(self.path.pin(math.floor(self) if bounds(self.term)[0] >= 0 or self >= 0 else math.ceil(self)))

    __index__ = __int__

    def __float__(self) -> float:
        return float(self.path.pin(self))

    def __hash__(self) -> int:
        return hash(self.path.pin(self))

    def __repr__(self) -> str:
        return self.path.placeholder(self.term)

    def __format__(self, specification: str) -> str:
        return repr(self)


def explore(function: Callable[[Path], Result], example: Values, what: str) -> dict[Result, Term]:
    """Each result that the function can give, with the condition under which it does. Elsewhere it raises."""
    runs = 0
    after_check: dict[Prefix, dict[Result, Term]] = {}

    def follow(answers: list[bool]) -> dict[Result, Term]:
        nonlocal runs
        if (runs := runs + 1) > MOST_PATHS:
            raise InputError(f"{what} cannot be exported: its conditions on sizes go over {MOST_PATHS:,} ways")
        path = Path(example, answers, after_check)
        found = _run(function, path, after_check)
        decisions = path.decisions
        path.end()
        for position in reversed(range(len(answers), len(decisions))):
            condition, forks = decisions[position]
            others = follow([*answers, *[True] * (position - len(answers)), False]) if forks else {}
            found = {
                each: choose(condition, found.get(each, False), others.get(each, False)) for each in found | others
            }
            if position in path.joins:
                after_check[path.joins[position]] = found
        return found

    with _symbolic_extremes():
        return follow([])


def _run(
    function: Callable[[Path], Result], path: Path, after_check: dict[Prefix, dict[Result, Term]]
) -> dict[Result, Term]:
    try:
        return {function(path): True}
    except _Rejoined as rejoined:
        return after_check[rejoined.args[0]]
    except InputError:  # as it would be raised for real sizes that go this way, if there are any
        return {}


def follow_example(function: Callable[[Path], Result], example: Values) -> tuple[Result, dict[Expression, str]]:
    """The result along the example's own path, and the names that the traced code gives to expressions."""
    names: dict[Expression, str] = {}

    def note_names(frame: FrameType, event: str, _: object) -> None:
        if event == "return" and is_user_file(frame.f_code.co_filename):
            names.update({value.term: name for name, value in frame.f_locals.items() if type(value) is Symbol})

    profiler = sys.getprofile()
    with _symbolic_extremes():
        if profiler is None:
            sys.setprofile(note_names)
        try:
            return function(Path(example, None)), names
        finally:
            if profiler is None:
                sys.setprofile(None)


@contextmanager
def _symbolic_extremes() -> Iterator[None]:
    """`min` and `max` have no hook, and would double the paths at each use. For plain values they stay as they are."""

    def symbolic(name: str, plain: Callable[..., Any]) -> Callable[..., Any]:
        def extreme(*values: Any, **keywords: Any) -> Any:
            listed = list(values[0]) if len(values) == 1 else values
            symbols = [each for each in listed if type(each) is Symbol]
            if not symbols or keywords.get("key"):
                return plain(listed, **keywords)
            return symbols[0].path.wrap(reduce(lambda a, b: apply(name, a, b), map(term_of, listed)))

        return extreme

    with _patching:
        originals = {"min": builtins.min, "max": builtins.max}
        vars(builtins).update({name: symbolic(name, plain) for name, plain in originals.items()})
        try:
            yield
        finally:
            vars(builtins).update(originals)
