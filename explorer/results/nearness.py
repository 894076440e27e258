"""How far a tuned case is from another one, so that a call or a search can start from the nearest."""

import math
from itertools import zip_longest

from explorer.model.case import Case
from explorer.model.dtypes import DTYPES
from explorer.model.problem import Problem
from explorer.results.index import Best

# Each penalty is in the same unit as a shape's distance, where 1 is one axis twice as long.
OTHER_DEVICE = 8.0
OTHER_DTYPE = 0.5
ELEMENT_TWICE_AS_WIDE = 2.0
FAMILY_LEVEL = 0.75
OTHER_OPTION = 0.25


def distance(problem: Problem, case: Case, device: str, best: Best) -> float:
    """Returns 0 for the same case and device, and infinity for another family."""
    return kind_distance(problem, case, device, best) + shape_distance(case, sizes_of(best, case))


def sizes_of(best: Best, case: Case) -> tuple[int, ...]:
    """The entry's sizes in the order of the case's axes. The order of a JSON object's keys means nothing."""
    if best.axes.keys() == case.axes.keys():
        return tuple(map(best.axes.__getitem__, case.axes))
    is_folded = best.axes and sorted(best.axes.values()) != sorted(best.shape)
    return () if is_folded else tuple(best.shape)


def shape_distance(case: Case, sizes: tuple[int, ...]) -> float:
    return sum(map(_doublings, case.axes.values(), sizes)) if len(sizes) == len(case.axes) else math.inf


def kind_distance(problem: Problem, case: Case, device: str, best: Best) -> float:
    """The part that does not depend on the case's shape."""
    ours = problem.family.split("/")
    theirs = ours if best.problem.lower() == problem.name.lower() else best.family.split("/")
    if ours[0] != theirs[0]:
        return math.inf
    return (
        OTHER_DEVICE * (best.device != device)
        + OTHER_DTYPE * (best.dtype != case.dtype)
        + ELEMENT_TWICE_AS_WIDE * _doublings(case.itemsize, DTYPES[best.dtype].size)
        + FAMILY_LEVEL * sum(own != other for own, other in zip_longest(ours, theirs))
        + OTHER_OPTION * sum(_unlike(value, best.options.get(name, value)) for name, value in case.options.items())
    )


def _doublings(one: int, other: int) -> float:
    return abs(math.log2(max(one, 1) / max(other, 1)))


def _unlike(one: object, other: object) -> float:
    """Returns 0 for equal values of an option, and up to 1 for others. Nearer numbers get less."""
    if type(one) is int and type(other) is int:
        return abs(one - other) / (abs(one - other) + 1)
    return one != other
