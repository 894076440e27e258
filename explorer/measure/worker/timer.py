"""Times calls by the host's clock, as the emulator needs. A GPU's timer builds on this one."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from explorer.measure.sampling import Timed
from explorer.model.hardware import EMULATED
from explorer.model.trial import Outcome


class Timer:
    torch_device = "cpu"
    hardware = EMULATED

    def turn(self) -> AbstractContextManager[None]:
        """Locks the device against this machine's other sweeps. It may wait, so take it before a deadline starts."""
        return nullcontext()

    def time(self, calls: Sequence[Timed]) -> list[float]:
        """The microseconds that the second function of each pair takes. The first prepares it, untimed."""
        samples = []
        for prepare, call in calls:
            prepare()
            began = time.perf_counter()
            call()
            samples.append((time.perf_counter() - began) * 1e6)
        return samples

    def watch_streams(self, timed: Timed) -> None:
        """If this call queues work on other streams, `time` counts that work from now on."""

    def least_us(self, nbytes: int) -> float:
        """No call can move this many bytes in less time."""
        return 0.0

    def idle(self) -> None:
        """Queues one launch that does nothing."""

    def synchronize(self) -> None:
        """Waits for everything that was queued, on any stream."""

    def note_conditions(self, outcome: Outcome) -> None:
        """Adds the clocks, and a warning for whatever may have disturbed the timing."""

    def free_bytes(self) -> int:
        # The count of free pages would not do, since the file cache keeps it near zero.
        return int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) << 10
