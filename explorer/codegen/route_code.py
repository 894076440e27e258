"""A route as the body of a C++ function. templates/choice.h says what it returns."""

from collections import Counter
from collections.abc import Collection
from itertools import chain
from typing import Any

from explorer.backends.cuda.source import IDENTIFIER
from explorer.codegen.expressions import Expression, within
from explorer.codegen.names import identifier, one_line
from explorer.codegen.printing import cpp
from explorer.codegen.tracing import Trace

_C_TYPES = {bool: "bool", int: "Size", float: "double"}
# Longer text than this, in characters, gets a variable.
_LONGEST_REPEATED, _LONGEST = 28, 80


def route_body(trace: Trace, parameters: Collection[str]) -> list[str]:
    ways = tuple(trace.results.values())
    roots = (*trace.refusals.values(), *chain(*trace.slowdowns.values()), *(condition for condition, _ in ways))
    parts = tuple(part for _, steps in ways for line in steps for part in line)
    uses = Counter([*roots, *parts, *(operand for node in within((roots, parts), set()) for operand in node.operands)])
    taken = {*parameters, *(word for part in parts if isinstance(part, str) for word in IDENTIFIER.findall(part))}
    names: dict[Expression, str] = {}
    declared: set[Expression] = set()
    lines: list[str] = []

    def declare(terms: Any) -> None:
        """Gives a variable to what the plan named, and to what would be spelt out at length."""
        for node in (node for node in within(terms, declared) if node.operands):
            text = cpp(node, names)
            is_long = len(text) > (_LONGEST_REPEATED if uses[node] > 1 else _LONGEST)
            if is_long or (node in trace.names and uses[node] > 1):
                names[node] = identifier(trace.names.get(node, "test" if node.kind is bool else "term"), taken)
                taken.add(names[node])
                lines.append(f"const {_C_TYPES[node.kind]} {names[node]} = {text};")

    for reason, condition in trace.refusals.items():
        declare(condition)
        lines += [f"if ({cpp(condition, names)}) return refused;  // {one_line(reason)}"] * (condition is not False)
    if slowdowns := {reason: pair for reason, pair in trace.slowdowns.items() if pair[0] is not False and pair[1] != 1}:
        lines.append("double slowdown = 1;")
        for reason, (condition, factor) in slowdowns.items():
            declare((condition, factor))
            lines.append(f"if ({cpp(condition, names)}) slowdown *= {cpp(factor, names)};  // {one_line(reason)}")
        lines.append("if (slowdown > tolerated) return slowdown;")
    declare(ways if len(ways) > 1 else parts)
    for index, (condition, steps) in enumerate(ways):
        printed = ["".join(part if isinstance(part, str) else cpp(part, names) for part in line) for line in steps]
        opening = f"if ({cpp(condition, names)}) {{" if index < len(ways) - 1 else "{"
        lines += printed if len(ways) == 1 else ["} else " * bool(index) + opening, *(f"  {each}" for each in printed)]
    return [*lines, *["}"] * (len(ways) > 1), "return 0;"]
