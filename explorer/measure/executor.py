"""What runs a binary inside the worker: the CUDA driver or the emulator."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

from explorer.backends.cuda.binary import Binary
from explorer.measure.sampling import Timed
from explorer.model.plan import Plan
from explorer.model.trial import Outcome

if TYPE_CHECKING:
    import torch

Values = Mapping[str, int | float]  # each tensor's and workspace's address, and each scalar, by name


class Program(Protocol):
    """A plan, loaded. Its methods raise TrialFailure."""

    def run(self, values: Values) -> None:
        """Run or enqueue every step. A launch with an empty grid is skipped."""

    def occupancy(self) -> float | None: ...

    def close(self) -> None: ...


class Executor(Protocol):
    torch_device: str
    runs_per_check: int  # a program cycles through this many thread orders, and must be right in each

    def turn(self) -> AbstractContextManager[None]:
        """Sole use of the device among this machine's sweeps. Take it before a deadline starts, since it may wait."""

    def load(self, binary: Binary, plan: Plan) -> Program: ...

    def time(self, calls: Sequence[Timed]) -> list[float]:
        """Microseconds for the second function of each pair, in order. The first prepares it, untimed."""

    def idle(self) -> None:
        """Enqueue one launch that does nothing."""

    def synchronize(self) -> None:
        """Wait for everything that was enqueued."""

    def floor(self, source: "torch.Tensor", target: "torch.Tensor | None") -> Callable[[], None]:
        """The fastest way found to read one tensor, fill the other, and do nothing else."""

    def note_conditions(self, outcome: Outcome) -> None:
        """Add the clocks, and a warning for whatever may have disturbed the timing."""

    def free_bytes(self) -> int: ...
