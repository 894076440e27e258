"""Runs ordinary Python on symbols, once for each way that its `if`s can go, and merges the runs into expressions."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from types import FrameType
from typing import Any

from explorer.codegen.expressions import Expression, Term, joined, negation, select, truth
from explorer.codegen.symbols import PLACEHOLDER, ExecutionPath, SymbolicNumber, term_of
from explorer.errors import InputError
from explorer.model.plan import Illegal, ignoring_preferences
from explorer.model.user_code import is_user_file

MOST_PATHS = 20_000
UNTRACED = "the plan has too many conditions on sizes to trace them all"

Nested = tuple[Any, ...]  # It holds terms, text and more such tuples.


@dataclass(frozen=True)
class Trace:
    """What a function does for any sizes. Where a refusal holds, the rest means nothing."""

    refusals: dict[str, Term]  # Each reason has the condition under which the function raises it.
    # For each reason of a `prefer`, the condition under which it is not met, and the slowdown then.
    slowdowns: dict[str, tuple[Term, Term]] = field(default_factory=dict)
    # Results that differ only in their numbers are merged. Each is listed by its outline, after its condition.
    results: dict[Nested, tuple[Term, Nested]] = field(default_factory=dict)
    names: dict[Expression, str] = field(default_factory=dict)  # These come from the function's variables.


def explore(function: Callable[[ExecutionPath], Nested], sample: Callable[[Term], Any]) -> Trace:
    """The sample call's own path is run first, so it is traced even if the others are too many."""
    runs = count()
    names: dict[Expression, str] = {}

    def follow(answers: Sequence[bool]) -> Trace:
        if next(runs) > MOST_PATHS:
            return Trace({UNTRACED: True})
        path = ExecutionPath(sample, answers)
        with _noting_names(None if answers else names):
            found = _run(function, path)
        for position in reversed(range(len(answers), len(path.conditions))):
            condition, answer = path.conditions[position], path.answers[position]
            reason = path.assumptions.get(condition)
            other = Trace({reason: True}) if reason else follow([*path.answers[:position], not answer])
            found = _merged(condition if answer else negation(condition), found, other)
        return found

    return replace(follow([]), names=names)


def _run(function: Callable[[ExecutionPath], Nested], path: ExecutionPath) -> Trace:
    try:
        with ignoring_preferences() as preferences:
            result = function(path)
    except InputError as error:  # Real sizes that go this way would raise it too.
        return Trace({_plain(error) if isinstance(error, Illegal) else "the plan fails": True})
    slowdowns = {}
    for condition, reason, factor in preferences:
        key = _plain(reason)
        while key in slowdowns:
            key += " "
        slowdowns[key] = (
            negation(truth(condition.term)) if type(condition) is SymbolicNumber else not condition,
            term_of(factor),
        )
    return Trace({}, slowdowns, {_outline(result): (True, result)})


def _merged(condition: Term, then: Trace, otherwise: Trace) -> Trace:
    for test, dead, live in ((negation(condition), otherwise, then), (condition, then, otherwise)):
        if not dead.results:
            reason = UNTRACED if UNTRACED in dead.refusals else next(reversed(dead.refusals))
            refusals = {reason: test} | live.refusals
            refusals[reason] = joined("or", test, refusals[reason])
            return replace(live, refusals=refusals)

    def either(one: dict[Any, Any], other: dict[Any, Any]) -> dict[Any, Any]:
        """Each value is a condition and what goes with it. On a side that lacks the key, the condition is false."""
        absent = {key: (False, value) for key, (_, value) in (one | other).items()}
        return {key: _selected(condition, one.get(key, each), other.get(key, each)) for key, each in absent.items()}

    reasons = then.refusals | otherwise.refusals
    refusals = {
        each: select(condition, *(side.refusals.get(each, False) for side in (then, otherwise))) for each in reasons
    }
    return Trace(refusals, either(then.slowdowns, otherwise.slowdowns), either(then.results, otherwise.results))


def _selected(condition: Term, then: Any, otherwise: Any) -> Any:
    if isinstance(then, tuple):
        return tuple(_selected(condition, *pair) for pair in zip(then, otherwise, strict=True))
    return then if isinstance(then, str) else select(condition, then, otherwise)


def _outline(result: Any) -> Any:
    return tuple(map(_outline, result)) if isinstance(result, tuple) else result if isinstance(result, str) else None


def _plain(reason: object) -> str:
    return PLACEHOLDER.sub("...", str(reason))


@contextmanager
def _noting_names(names: dict[Expression, str] | None) -> Iterator[None]:
    """The printed code is easier to follow with the names that the plan gave to its variables."""

    def note(frame: FrameType, event: str, _: object) -> None:
        if event == "return" and names is not None and is_user_file(frame.f_code.co_filename):
            names.update({value.term: name for name, value in frame.f_locals.items() if type(value) is SymbolicNumber})

    is_free = names is not None and sys.getprofile() is None  # A real profiler is left in place.
    if is_free:
        sys.setprofile(note)
    try:
        yield
    finally:
        if is_free:
            sys.setprofile(None)
