"""The floor of a memory-bound case: a kernel that moves its largest tensors and computes nothing."""

from dataclasses import dataclass

from explorer.model.case import Case
from explorer.model.problem import Problem
from explorer.model.trial import PLAIN_COPY, PLAIN_READ

_NEGLIGIBLE_WRITES = 0.05  # This is a share of the bytes read.


@dataclass(frozen=True)
class Floor:
    source: str
    target: str | None
    nbytes: int

    @property
    def name(self) -> str:
        return PLAIN_COPY if self.target else PLAIN_READ


def floor_of(problem: Problem, case: Case) -> Floor | None:
    """Returns None for a compute-bound problem, and where nothing is read."""
    tensors = {name: tensor for name, tensor in problem.tensors.items() if not tensor.optional}
    read, source = max(((each.nbytes(case), name) for name, each in tensors.items() if each.reads), default=(0, ""))
    written, target = max(((each.nbytes(case), name) for name, each in tensors.items() if each.writes), default=(0, ""))
    if problem.flops or not read:
        return None
    return Floor(source, target, read + written) if written > _NEGLIGIBLE_WRITES * read else Floor(source, None, read)
