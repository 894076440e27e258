"""What a program gains when a winner takes the place of torch's kernel."""

import math

from explorer.model.case import Case
from explorer.model.dtypes import DTYPES
from explorer.model.problem import Problem
from explorer.results.index import Best
from explorer.results.nearness import shape_distance

HOST_US = 30.0  # A replaced call takes at most this long in Python, and a quicker kernel only waits for the next.
LEAST_GAIN = 1.03
LEAST_GAIN_NEARBY = 1.5  # At another shape, a tile that no longer fills the GPU can lose a smaller lead.
_NEAR = 1.0  # This counts doublings, summed over the axes.


def gain_over_torch(best: Best, scale: float = 1.0) -> float:
    """The speed-up with host time counted, on a case with `scale` times the work. It is 0 if torch was not timed."""
    theirs_us = min((time_us for name, time_us in best.rivals_us.items() if name.startswith("torch")), default=0.0)
    return scale * theirs_us / max(scale * (best.time_us or math.inf), HOST_US)


def is_near(problem: Problem, case: Case, other: Case) -> bool:
    """Whether a timing of one speaks for the other. Rows that are aligned differently get other kernels from torch."""
    return (
        (case.dtype, case.options) == (other.dtype, other.options)
        and shape_distance(case, tuple(other.axes.values())) <= _NEAR
        and _row_alignments(problem, case) == _row_alignments(problem, other)
    )


def _row_alignments(problem: Problem, case: Case) -> list[int]:
    """A vector has no rows, and an axis of one element makes none."""
    found = []
    for tensor in problem.tensors.values():
        sizes = [size for size in tensor.shape(case) if size > 1]
        found.append(math.gcd(16, sizes[-1] * DTYPES[tensor.dtype(case)].size) if sizes[1:] else 0)
    return found
