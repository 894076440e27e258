"""A route as the body of a C++ function, which returns whether it has served the call."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from explorer.errors import InputError
from explorer.export.expressions import Expression, Term, is_real, joined, negation, parts, within
from explorer.export.forms import Form
from explorer.export.names import identifier
from explorer.export.printing import cpp
from explorer.export.routes import Address, Fields, Fill, Route, Run, Steps
from explorer.model.plan import Number

_FIELD_TYPES = {
    **dict(zip("bhilqn", ["signed char", "short", "int", "long", "long long", "long long"], strict=True)),
    **dict(zip("BHI", ["unsigned char", "unsigned short", "unsigned"], strict=True)),
    **dict.fromkeys("LQN", "unsigned long long"),
    **{"P": "const void*", "f": "float", "d": "double", "?": "bool"},
}
_LONGEST_LINE = 112
_WORTH_A_NAME = 24  # characters


def route_body(form: Form, route: Route, kernels: Mapping[str, str]) -> list[str]:
    """`kernels` gives the C++ expression for each kernel's name."""
    conditions = [parts("and", condition) for condition in route.ways.values()]
    common = [part for part in conditions[0] if all(part in others for others in conditions)]
    own = [joined("and", *(part for part in each if part not in common)) for each in conditions]
    common = [part for part in common if not any(_implies(other, part) for other in common)]
    if len(own) == 2 and own[1] is negation(own[0]):
        own[1] = True
    terms = [*map(negation, common), *own, *(term for steps in route.ways for term in _terms(steps))]
    body = _Body(form, kernels, route.names, terms)
    for condition in common:
        body.declare([negation(condition)])
        body.lines.append(f"if ({body.text(negation(condition))}) return false;")
    body.declare([*own, *(term for steps in route.ways for term in _terms(steps))])
    for condition, steps in zip(own, route.ways, strict=True):
        lines = [*body.steps(steps), "return true;"]
        body.lines += lines if condition is True else [f"if ({body.text(condition)}) {{", *indented(lines), "}"]
    return body.lines + ["return false;"] * (own[-1] is not True)


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _implies(one: Term, other: Term) -> bool:
    """Whether both hold one expression to a number, on the same side, and the first is stricter."""
    if not (isinstance(one, Expression) and isinstance(other, Expression) and one.operands[0] is other.operands[0]):
        return False
    limits = [_limits(one), _limits(other)]
    return (
        limits[0] != limits[1]
        and limits[1][0] <= limits[0][0]
        and limits[0][1] <= limits[1][1]
        and any(map(math.isfinite, limits[1]))
    )


def _limits(condition: Expression) -> tuple[float, float]:
    value, limit = condition.operands[0], condition.operands[-1]
    if not isinstance(limit, int) or is_real(value):
        return -math.inf, math.inf
    return {
        "==": (limit, limit),
        "<": (-math.inf, limit - 1),
        "<=": (-math.inf, limit),
        ">": (limit + 1, math.inf),
        ">=": (limit, math.inf),
    }.get(condition.operation, (-math.inf, math.inf))


def _terms(value: Any) -> Iterator[Expression]:
    if isinstance(value, Expression):
        yield value
    elif isinstance(value, tuple):
        for each in value:
            yield from _terms(each)


class _Body:
    def __init__(
        self, form: Form, kernels: Mapping[str, str], hints: Mapping[Expression, str], terms: list[Term]
    ) -> None:
        self.lines: list[str] = []
        self._form, self._kernels, self._hints = form, kernels, hints
        self._names: dict[Expression, str] = {}
        self._taken = {*form.arguments.values(), *form.sizes}
        self._declared: set[Expression] = set()
        seen: set[Expression] = set()
        nodes = [node for term in terms for node in within(term, seen)]
        self._uses = Counter([*terms, *(operand for node in nodes for operand in node.operands)])

    def text(self, term: Term) -> str:
        return cpp(term, self._names)

    def declare(self, terms: Iterable[Term]) -> None:
        """Names what the plan named, and what would otherwise be spelt out at length or more than once."""
        for node in (node for term in terms for node in within(term, self._declared) if node.operands):
            text = self.text(node)
            is_long = len(text) > (_WORTH_A_NAME if self._uses[node] > 1 else _LONGEST_LINE - 40)
            if node in self._hints or is_long:
                kind = "bool" if node.is_condition else "double" if node.is_real else "Size"
                name = self._names[node] = self._new_name(self._hints.get(node, "test" if kind == "bool" else "term"))
                self.lines.append(f"const {kind} {name} = {text};")

    def steps(self, steps: Steps) -> Iterator[str]:
        spaces: dict[str, str] = {}
        for space in steps.workspaces:
            spaces[space.name] = identifier(space.name, {*self._taken, *spaces.values()})
            pool = "zeroed" if space.zeroed else "scratch"
            yield f"void* const {spaces[space.name]} = job.take(job.{pool}, {self.text(space.nbytes)});"
        for step in steps.steps:
            if isinstance(step, Fill):
                yield f"job.zero({self._argument(step.target, spaces)}, {self.text(step.nbytes)});"
                continue
            head = f"job.launch({self._kernels[step.kernel]}, {self._layout(step)}"
            args = [self._argument(each, spaces) for each in step.args]
            if len(whole := ", ".join([head, *args]) + ");") <= _LONGEST_LINE:
                yield whole
            else:
                yield from (head + "," * bool(args), f"           {', '.join(args)});")

    def _layout(self, run: Run) -> str:
        settings = [self._three(run.grid), self._three(run.block), self.text(run.shared), self._three(run.cluster)]
        settings += [cpp(run.cooperative), cpp(run.overlap)] * (run.cooperative or run.overlap)
        return "{" + ", ".join(settings).removesuffix(", {1}") + "}"

    def _three(self, sizes: tuple[Term, ...]) -> str:
        return "{" + ", ".join(map(self.text, sizes)).removesuffix(", 1").removesuffix(", 1") + "}"

    def _argument(self, value: Any, spaces: Mapping[str, str]) -> str:
        if isinstance(value, Address):
            return (spaces if value.is_workspace else self._form.arguments)[value.name]
        if isinstance(value, Fields):
            if unknown := set(value.layout) - set(_FIELD_TYPES):
                raise InputError(f"a Struct with the code {min(unknown)!r} cannot be exported")
            types = ", ".join(_FIELD_TYPES[code] for code in value.layout)
            return f"fields<{types}>({', '.join(self._argument(each, spaces) for each in value.values)})"
        return "nullptr" if value is None else value.name if isinstance(value, Number) else self.text(value)

    def _new_name(self, wanted: str) -> str:
        name = identifier(wanted, self._taken)
        self._taken.add(name)
        return name
