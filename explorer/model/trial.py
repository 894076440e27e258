"""What came of running a config or a rival."""

import re
import statistics
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypedDict

PLAIN_READ, PLAIN_COPY = FLOORS = ("plain read", "plain copy")  # They are timed with the rivals; see floor.py.
THROTTLED = "the clock was throttled ({})"
POWER_CAP = "power cap"
POWER_CAPPED = THROTTLED.format(POWER_CAP)
SHARED_GPU = "another process was using the GPU"
_MACHINES_FAULT = re.compile(
    "SIGKILL|Killed signal|signal 9|No space left on device|Disk quota exceeded|File too large|Input/output error"
    "|Read-only file system|Cannot allocate memory|out of memory|OUT_OF_MEMORY|no memory is left|the compiler took over"
)


class Status(StrEnum):
    OK = "ok"
    STOPPED = "stopped"  # The config was right, and was dropped early as slow.
    WRONG = "wrong"
    COMPILE_ERROR = "compile_error"
    LAUNCH_ERROR = "launch_error"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    NOT_EMULATED = "not_emulated"  # The emulator cannot run this code, so it has neither passed nor failed.
    UNAVAILABLE = "unavailable"  # This machine cannot run the rival. That is never stored.

    @property
    def is_right(self) -> bool:
        return self in (Status.OK, Status.STOPPED)


class Phase(StrEnum):
    SEARCH = "search"
    HEAT = "heat"  # A sustained run-off keeps its heat, for the energy that it measured.
    RUNOFF = "runoff"
    RIVAL = "rival"
    PROFILE = "profile"  # The row has a winner's figures from Nsight Compute, and no time.


class TrialFailure(Exception):
    """Ends one trial with a status. The sweep goes on."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message


@dataclass
class Outcome:
    status: Status
    message: str = ""
    samples_us: list[float] = field(default_factory=list)
    samples_mj: list[float] = field(default_factory=list)
    registers: int | None = None
    spill_bytes: int | None = None
    shared_bytes: int | None = None
    occupancy: float | None = None  # This is resident threads over the most that an SM can hold.
    compile_ms: float | None = None
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    warnings: list[str] = field(default_factory=list)  # These report throttling, or another process on the GPU.

    @property
    def time_us(self) -> float | None:
        return statistics.median(self.samples_us) if self.samples_us else None

    @property
    def energy_mj(self) -> float | None:
        return statistics.median(self.samples_mj) if self.samples_mj else None


class FailedShape(TypedDict):
    """A shape that a winner's plan calls legal, and at which it fails."""

    shape: list[int]
    reason: str


def is_machines_fault(message: str) -> bool:
    """Whether a failure says nothing of the config: a process was killed from outside, or a disk or memory was full."""
    return bool(_MACHINES_FAULT.search(message))


def weaker_check(against: str) -> str:
    return f"checked against {against}, with no reference: this weaker check misses any fault that the configs share"


def differing_output(message: str) -> str:
    """The result whose values a failure's message finds wrong. It is empty for a failure of any other kind."""
    found = re.match(r"(\w+)(\[[\d, ]+\])? is \S+, expected ", message)
    return found[1] if found else ""


def cause_of(message: str) -> str:
    """Failures whose messages differ only in their numbers have one cause."""
    return re.sub(r"[-+]?(\d[\d.,e+-]*|\bnan\b|\binf\b)", "#", message.partition("\n")[0])
