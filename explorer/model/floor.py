"""A case's floor: a kernel that only moves its largest tensors, or its FLOPs at the GPU's peak if that takes longer."""

from dataclasses import dataclass
from typing import NamedTuple

from explorer.model.case import Case
from explorer.model.problem import Problem
from explorer.model.trial import PLAIN_COPY, PLAIN_READ

LAUNCH_US = 3.8  # Every sample has this much in it, on an H100.
_NEGLIGIBLE_WRITES = 0.05  # This is a share of the bytes read.


class _Peak(NamedTuple):
    """The TFLOP/s of one SM. 16-bit floats run on tensor cores, which are twice as fast on 8-bit types."""

    float64: float
    float32: float
    half: float


# These are FLOPs a clock times the boost clock of each architecture's largest data-centre part. Hopper's tensor cores
# never hold that clock, so theirs is the 800 TFLOP/s that an H100 reaches.
_PEAKS = {
    75: _Peak(4 * 1.59e-3, 128 * 1.59e-3, 1024 * 1.59e-3),
    80: _Peak(128 * 1.41e-3, 128 * 1.41e-3, 2048 * 1.41e-3),
    86: _Peak(4 * 1.74e-3, 256 * 1.74e-3, 1024 * 1.74e-3),
    89: _Peak(4 * 2.52e-3, 256 * 2.52e-3, 1024 * 2.52e-3),
    90: _Peak(256 * 1.98e-3, 256 * 1.98e-3, 800 / 132),
    100: _Peak(128 * 1.965e-3, 256 * 1.965e-3, 8192 * 1.965e-3),
    120: _Peak(4 * 2.6e-3, 256 * 2.6e-3, 1024 * 2.6e-3),
}


@dataclass(frozen=True)
class Floor:
    source: str
    target: str | None
    nbytes: int

    @property
    def name(self) -> str:
        return PLAIN_COPY if self.target else PLAIN_READ


def floor_of(problem: Problem, case: Case) -> Floor | None:
    """Returns None where nothing is read."""
    tensors = {name: tensor for name, tensor in problem.tensors.items() if not tensor.optional}
    read, source = max(((each.nbytes(case), name) for name, each in tensors.items() if each.reads), default=(0, ""))
    written, target = max(((each.nbytes(case), name) for name, each in tensors.items() if each.writes), default=(0, ""))
    if not read:
        return None
    return Floor(source, target, read + written) if written > _NEGLIGIBLE_WRITES * read else Floor(source, None, read)


def peak_teraflops(arch: int, sm_count: int, dtype: str) -> float | None:
    """Returns None for an unknown architecture, and for the wider whole numbers."""
    if not (peak := _PEAKS.get(arch)):
        return None
    if dtype in ("float16", "bfloat16"):
        return sm_count * peak.half
    if "float8" in dtype or dtype in ("int8", "uint8"):
        return sm_count * 2 * peak.half
    return sm_count * getattr(peak, dtype, 0) or None
