"""Numbers that record the arithmetic that is done on them, and the one run of a plan that they belong to.

What cannot stay an expression, such as `range(size)` or a kernel's constant, is pinned: it takes the value that it has
for a sample call, and the result then holds only where it has that value."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from explorer.codegen.expressions import MOST_SHIFT, Expression, Term, apply, bounds, kind_of, negation, select, truth
from explorer.model.plan import Illegal, require

_MOST_DECISIONS = 250
PLACEHOLDER = re.compile("\0(\\d+)\0")


class ExecutionPath:
    """One way through a plan's conditions. It repeats the given answers, and then answers as the sample call would."""

    def __init__(self, sample: Callable[[Term], Any], answers: Sequence[bool]) -> None:
        self.conditions: list[Term] = []
        self.answers = list(answers)
        self.assumptions: dict[Term, str] = {}  # These conditions must hold, each for its reason.
        self._sample = sample
        self._known: dict[Term, bool] = {}
        self._formatted: list[Term] = []

    def wrap(self, term: Term) -> Any:
        return SymbolicNumber(term, self) if isinstance(term, Expression) else term

    def decide(self, condition: Term, assumed_because: str = "") -> bool:
        if not isinstance(condition, Expression):
            return bool(condition)
        if condition not in self._known:
            if len(self.conditions) > _MOST_DECISIONS:
                raise Illegal("the plan loops over a size")
            if assumed_because:
                self.assumptions[condition] = assumed_because
            if len(self.answers) == len(self.conditions):
                self.answers.append(bool(assumed_because or self._sample(condition)))
            answer = self.answers[len(self.conditions)]
            self.conditions.append(condition)
            self._known |= {condition: answer, negation(condition): not answer}
        return self._known[condition]

    def assume(self, condition: Any, reason: str) -> None:
        """Requires a condition, without tracing the branch where it fails."""
        require(self.decide(truth(term_of(condition)), reason), reason)

    def pin(self, value: Any) -> Any:
        """A plain value for a symbol, or for text that symbols were formatted into."""
        if isinstance(value, str):
            return PLACEHOLDER.sub(lambda found: str(self.pin(self.wrap(self._formatted[int(found[1])]))), value)
        if not isinstance(value, SymbolicNumber):
            return value
        pinned = self._sample(value.term)
        self.assume(value == pinned, "the plan needs a plain number, and was traced for another one")
        return pinned

    def placeholder(self, term: Term) -> str:
        """Most formatted sizes end in a message, where they must not pin anything."""
        self._formatted.append(term)
        return f"\0{len(self._formatted) - 1}\0"


def term_of(value: Any) -> Term:
    if isinstance(value, SymbolicNumber):
        return value.term
    if isinstance(value, Expression | int | float):
        return value
    return value.__index__() if hasattr(value, "__index__") else float(value)


def _binary(operation: str, swapped: bool = False) -> Callable[..., Any]:
    def method(self: "SymbolicNumber", other: Any) -> Any:
        if not isinstance(other, SymbolicNumber) and not hasattr(other, "__float__"):
            return NotImplemented
        left, right = (term_of(other), self.term) if swapped else (self.term, term_of(other))
        if operation in ("//", "%", "/"):
            self.path.assume(apply("!=", right, 0), "the plan would divide by zero")
        if operation in ("//", "%") and float in (kind_of(left), kind_of(right)):
            left, right = (self.path.pin(self.path.wrap(each)) for each in (left, right))
        return self.path.wrap(apply(operation, left, right))

    return method


class SymbolicNumber:
    """A number that is not known yet."""

    def __init__(self, term: Expression, path: ExecutionPath) -> None:
        self.term = term
        self.path = path

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """This makes `isinstance(size, int)` answer as it does in a sweep."""
        return self.term.kind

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
        return self.path.decide(truth(self.term))

    def choose_between(self, then: Any, otherwise: Any) -> Any:
        """`explorer.where` calls this. Only numbers can be chosen between without a fork."""
        if not (isinstance(then, int | float) and isinstance(otherwise, int | float)):
            return then if self else otherwise
        return self.path.wrap(select(truth(self.term), term_of(then), term_of(otherwise)))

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
        return self * (1 << bits)

    def __rshift__(self, bits: Any) -> Any:
        return self // (1 << bits)

    def __rlshift__(self, other: Any) -> Any:
        self.path.assume((self >= 0) & (self <= MOST_SHIFT), "the plan would shift out of 64 bits")
        return other * self.path.wrap(apply("two_to", self.term))

    def __rrshift__(self, other: Any) -> Any:
        return other // (1 << self)

    def __pow__(self, exponent: Any) -> Any:
        exponent = self.path.pin(exponent)
        if isinstance(exponent, int) and exponent >= 0:
            return math.prod([self] * exponent)
        self.path.assume(self > 0, "the plan would take a root or an inverse of a number that is not positive")
        return self.path.wrap(apply("pow", self.term, exponent))

    def __rpow__(self, base: Any) -> Any:
        return base ** self.path.pin(self)

    def __floor__(self) -> Any:
        return self.path.wrap(apply("floor", self.term)) if self.term.kind is float else self

    def __ceil__(self) -> Any:
        return self.path.wrap(apply("ceil", self.term)) if self.term.kind is float else self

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
