"""Tries a winner on small and odd shapes that its plan calls legal, to find the plan's unstated assumptions."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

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
_NEVER_BYTES = 1 << 31
_ODD_SIZES = (231, 3)  # At a size of 1, sound formulas such as a variance in one pass lose all precision.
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

    @cache
    def fault(shape: Shape) -> str | None:
        """It is empty if the winner is right there, and None if that cannot be known."""
        other = legal(shape)
        outcome = device.probe(winner, other) if other and _nbytes(problem, other) <= most_bytes else None
        if outcome is None or outcome.status is Status.NOT_EMULATED:
            return None
        return "" if outcome.status.is_right else outcome.message.partition("\n")[0] or outcome.status

    def explained(shape: Shape, passed: Shape) -> FailedShape:
        names = problem.axes if not problem.fold else [f"dimension {axis}" for axis in range(len(shape))]
        changed = [axis for axis in range(len(shape)) if shape[axis] != passed[axis]]
        guesses = " or ".join(f"{names[axis]} is {_assumption(shape, passed, axis, fault)}" for axis in changed)
        return {"shape": list(shape), "reason": f"it seems to assume that {guesses} ({fault(shape)})"}

    with ignoring_preferences():  # An export falls back on a config where it is merely slow.
        base = _shrunk(problem, case, legal)
        most_bytes = min(_MOST_BYTES + 2 * _nbytes(problem, base), _NEVER_BYTES)  # A fixed table does not shrink.
        by_axis = [list(_odd_cases(problem, base, case, axis, legal, most_bytes)) for axis in range(len(case.shape))]
        for other in (base, *(each for cases in by_axis for each in cases)):
            device.compile_ahead(problem, other, [winner])
        if base != case and fault(base.shape):
            return [explained(base.shape, case.shape)]
        firsts = [next((each.shape for each in cases if fault(each.shape)), None) for cases in by_axis]
        return [explained(shape, base.shape) for shape in firsts if shape]


def _shrunk(problem: Problem, case: Case, legal: Callable[[Shape], Case | None]) -> Case:
    """The longest axis falls to the next power of two, for as long as the case is large and stays legal."""
    while True:
        nbytes = _nbytes(problem, case)
        longest_first = sorted(enumerate(case.shape), key=lambda each: -each[1])
        smaller = (
            (size, legal(_with(case.shape, axis, 1 << (size - 1).bit_length() - 1)))
            for axis, size in longest_first
            if size > 1
        )
        # A short axis stays as it is, unless that makes a large case much smaller.
        worthwhile = (
            other
            for size, other in smaller
            if other and (size > _SMALL_AXIS or nbytes - _nbytes(problem, other) > max(_SMALL_BYTES // 2, nbytes // 64))
        )
        if (found := next(worthwhile, None)) is None:
            return case
        case = found


def _odd_cases(
    problem: Problem, base: Case, swept: Case, axis: int, legal: Callable[[Shape], Case | None], most_bytes: int
) -> Iterator[Case]:
    """Each size is odd, or an odd multiple of the least step that the plan takes. One is past the swept size."""
    ladders = [[size * step for step in _STEPS] for size in _ODD_SIZES]
    ladders.append([size + step for size in (swept.shape[axis], base.shape[axis]) for step in _STEPS])
    seen = {base.shape, swept.shape}
    for sizes in ladders:
        cases = filter(None, (legal(_with(base.shape, axis, size)) for size in sizes))
        found = next((each for each in cases if _nbytes(problem, each) <= most_bytes), None)
        if found and found.shape not in seen:
            seen.add(found.shape)
            yield found


def _assumption(failed: Shape, passed: Shape, axis: int, fault: Callable[[Shape], str | None]) -> str:
    """The least power of two whose odd multiple passes is the step that the kernel needs."""
    size, good = failed[axis], passed[axis]
    if fault(_with(failed, axis, _ODD_SIZES[0])) != "":
        step = next((step for step in _STEPS if fault(_with(failed, axis, 3 * step)) == ""), 1)
        if size % step:
            return f"a multiple of {step}"
    return f"{'more' if size < good else 'less'} than {size}"


def _with(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _nbytes(problem: Problem, case: Case) -> int:
    return sum(tensor.nbytes(case) for tensor in problem.tensors.values())
