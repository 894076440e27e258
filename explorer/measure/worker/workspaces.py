"""The workspaces of one program, or of several that run one after another."""

from collections.abc import Iterable, Iterator
from functools import partial

import torch

from explorer.build.interface import Program
from explorer.measure.worker.buffers import GuardedTensor
from explorer.measure.worker.fixture import Check, stray_write
from explorer.model.trial import Status, TrialFailure


class GuardedWorkspaces:
    """Programs share the largest workspace of each name, so a run-off needs no more memory than one config."""

    def __init__(self, programs: Iterable[Program], device: str, guard: int) -> None:
        wanted = sorted((each for program in programs for each in program.workspaces), key=lambda each: each.nbytes)
        sizes = {(each.name, each.zeroed): each.nbytes for each in wanted}
        try:
            self._buffers = {key: GuardedTensor((nbytes,), torch.uint8, device, guard) for key, nbytes in sizes.items()}
        except torch.OutOfMemoryError:
            message = f"no memory is left for {sum(sizes.values()):,} bytes of workspace"
            raise TrialFailure(Status.LAUNCH_ERROR, message) from None

    def addresses(self, program: Program) -> dict[str, int]:
        return {each.name: self._buffers[each.name, each.zeroed].address for each in program.workspaces}

    def poison(self, byte: int) -> None:
        for (_, zeroed), buffer in self._buffers.items():
            buffer.poison(byte)
            if zeroed:
                buffer.bytes.zero_()

    def checks(self) -> Iterator[Check]:
        for (name, zeroed), buffer in self._buffers.items():
            yield stray_write(f"the workspace {name}", buffer)
            if zeroed:
                yield buffer.bytes.any(), partial("left the zeroed workspace {} dirty".format, name)
