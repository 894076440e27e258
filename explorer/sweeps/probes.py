"""Tries a winner on small and odd shapes that its plan calls legal, to find the plan's unstated assumptions."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress

from explorer.errors import InputError
from explorer.measure.device import Device
from explorer.model.case import Case, Shape
from explorer.model.config import Config
from explorer.model.hardware import Hardware
from explorer.model.plan import ignoring_preferences
from explorer.model.problem import Problem
from explorer.model.trial import FailedShape, Status

_SMALL_AXIS = 256
_SMALL_BYTES = 1 << 18
_MOST_BYTES = 1 << 22
_ODD_SIZES = (231, 3, 1)
_STEPS = [1 << power for power in range(11)]  # A plan may take only multiples of one of these.


def failed_shapes(
    device: Device, problem: Problem, case: Case, hardware: Hardware, winner: Config
) -> list[FailedShape]:
    """It gives the first failure for each axis. Each probe differs from a small, round shape in that axis alone."""
    if not problem.variants[winner.variant].is_general:
        return []

    def legal(shape: Shape) -> Case | None:
        with suppress(InputError):
            other = problem.case(shape, case.dtype, case.options)
            problem.plan(problem.bind(other, hardware), winner)
            return other
        return None

    def failure(other: Case, like: Case) -> FailedShape | None:
        outcome = device.probe(winner, other)
        if outcome is None or outcome.status.is_right or outcome.status is Status.NOT_EMULATED:
            return None
        return {"shape": list(other.shape), "reason": f"{_assumption(other, like)} ({outcome.message.splitlines()[0]})"}

    with ignoring_preferences():  # An export falls back on a config where it is merely slow.
        base = _shrunk(problem, case, legal)
        by_axis = [list(_odd_cases(problem, base, case, axis, legal)) for axis in range(len(case.shape))]
        for other in (base, *(each for cases in by_axis for each in cases)):
            device.compile_ahead(problem, other, [winner])
        if base != case and _nbytes(problem, base) <= _MOST_BYTES and (failed := failure(base, case)):
            return [failed]
        firsts = (next(filter(None, (failure(other, base) for other in cases)), None) for cases in by_axis)
        return list(filter(None, firsts))


def _shrunk(problem: Problem, case: Case, legal: Callable[[Shape], Case | None]) -> Case:
    """The longest axis falls to the next power of two, for as long as the case is large and stays legal."""
    while True:
        is_large = _nbytes(problem, case) > _SMALL_BYTES
        longest_first = sorted(enumerate(case.shape), key=lambda each: -each[1])
        smaller = (
            legal(_with(case.shape, axis, 1 << (size - 1).bit_length() - 1))
            for axis, size in longest_first
            if size > (1 if is_large else _SMALL_AXIS)
        )
        if (found := next(filter(None, smaller), None)) is None:
            return case
        case = found


def _odd_cases(
    problem: Problem, base: Case, swept: Case, axis: int, legal: Callable[[Shape], Case | None]
) -> Iterator[Case]:
    """Each size is odd, or an odd multiple of the least step that the plan takes. One is past the swept size."""
    ladders = [[size * step for step in _STEPS] for size in _ODD_SIZES]
    ladders.append([size + step for size in (swept.shape[axis], base.shape[axis]) for step in _STEPS])
    seen = {base.shape, swept.shape}
    for sizes in ladders:
        cases = filter(None, (legal(_with(base.shape, axis, size)) for size in sizes))
        found = next((each for each in cases if _nbytes(problem, each) <= _MOST_BYTES), None)
        if found and found.shape not in seen:
            seen.add(found.shape)
            yield found


def _assumption(failed: Case, passed: Case) -> str:
    guesses = []
    for name, size in failed.axes.items():
        good = passed.axes[name]
        step = math.gcd(good, _STEPS[-1])
        if size != good and size % step:
            guesses.append(f"{name} is a multiple of a power of two, up to {step}")
        if size != good and (not size % step or size < _ODD_SIZES[0] or size > good):
            guesses.append(f"{name} is {'over' if size < good else 'under'} {size}")
    return f"it seems to assume that {', or that '.join(guesses) or 'the shape is the swept one'}"


def _with(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _nbytes(problem: Problem, case: Case) -> int:
    return sum(tensor.nbytes(case) for tensor in problem.tensors.values())
