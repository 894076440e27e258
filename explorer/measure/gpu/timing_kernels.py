"""The timer's own kernels, as a build that the sweep can compile while the worker is still starting."""

from pathlib import Path
from typing import NamedTuple

from explorer.backends.cuda.builds import CudaBuild
from explorer.backends.cuda.unit import Unit
from explorer.model.hardware import Hardware


class FloorShape(NamedTuple):
    unroll: int
    streaming: bool

    def kernel(self, writes: bool) -> str:
        return f"plain_move<{self.unroll}, {int(self.streaming)}, {int(writes)}>"


FLOOR_SHAPES = [FloorShape(unroll, streaming) for unroll in (1, 2, 4, 8) for streaming in (False, True)]


def timing_build(hardware: Hardware) -> CudaBuild:
    source = Path(__file__).with_name("timing.cu").read_text()
    moves = (shape.kernel(writes) for shape in FLOOR_SHAPES for writes in (False, True))
    return CudaBuild(Unit("", source, ("gate", *moves), (), (), f"sm_{hardware.arch}"))
