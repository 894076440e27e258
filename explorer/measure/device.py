"""What a sweep needs of a device, and which one the user asked for."""

import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

from explorer.errors import match_name
from explorer.model.case import Case
from explorer.model.config import Config
from explorer.model.goal import BURST, Goal
from explorer.model.hardware import DeviceKind, Hardware
from explorer.model.problem import Problem
from explorer.model.space import Space
from explorer.model.trial import Outcome

CACHE_MODES = ("cold", "hot")
_PACED = "replay:paced"


@dataclass(frozen=True)
class DeviceSpec:
    """The device to open, and how it runs trials."""

    kind: DeviceKind
    index: int = 0
    cache: str = "cold"
    timeout_s: float = 10.0
    sanitizer: str | None = None
    paced: bool = False  # A paced replay takes as long as the recorded GPU did.
    most_compilers: int | None = None
    compiler_modules: tuple[str, ...] = ("explorer.backends.cuda.builds",)  # Compilers start with these imported.

    @classmethod
    def parse(cls, name: object, without_gpu: DeviceKind, cache: str = "cold", **others: Any) -> "DeviceSpec":
        """With no name, `without_gpu` is taken only where there is no NVIDIA GPU at all."""
        from explorer.backends.cuda.driver import gpu_is_present

        others["cache"] = match_name("cache mode", cache, CACHE_MODES)
        if name is None:
            return cls(DeviceKind.GPU if gpu_is_present() else without_gpu, **others)
        if found := re.fullmatch(r"(?:cuda|gpu)(?::(\d+))?|(\d+)", str(name).strip().lower()):
            return cls(DeviceKind.GPU, int(found[1] or found[2] or 0), **others)
        known = match_name("device", str(name), ["cuda:0", "cpu", "replay", _PACED])
        return cls(DeviceKind(known.partition(":")[0]), paced=known == _PACED, **others)


@dataclass(frozen=True)
class Conditions:
    """Where and how timings are taken. They are reused only under the same conditions, torch's version aside."""

    device: str
    cache_mode: str
    driver: str
    compiler: str
    torch_version: str


@dataclass(frozen=True)
class Setup:
    """What a device knows of a case before any trial runs."""

    conditions: Conditions
    space: Space
    digests: Mapping[str, str]  # Each variant has one, of its source and the problem's definition.
    hardware: Hardware | None = None


class Device(Protocol):
    """What runs trials. `compile_ahead` and `probe` do nothing by default, since a replay runs no kernels."""

    depth: int  # This many submitted trials keep both the compilers and the device busy.
    greatest_depth: int  # This many may be submitted where no choice waits for a result.
    best_us: float | None  # The sweep sets it, so that clear losers are dropped early.
    has_against: bool = False  # The user named files to race, which are timed even if no config is right.

    def set_up(self, problem: Problem, case: Case) -> Setup:
        """Raises InputError, at once, for a case that this device cannot take."""

    def compile_ahead(self, problem: Problem, case: Case, configs: Iterable[Config]) -> None:
        """Starts on the first few of these, which will be asked for later."""
        return None

    def open(self, problem: Problem, case: Case, seed: int, goal: Goal = BURST, stand_in: Config | None = None) -> None:
        """Makes this the case that the calls below work on. With no reference, `stand_in` replaces the default."""

    def submit(self, config: Config) -> Future[Outcome]:
        """Compiles, checks and times. A trial that has not begun can be cancelled."""

    def verify(self, configs: Sequence[Config]) -> dict[Config, Outcome]:
        """Checks on all the case's input sets."""

    def probe(self, config: Config, other: Case) -> Outcome | None:
        """Checks at another shape. It gives None if the problem has no inputs or no reference there."""
        return None

    def read_us(self) -> float | None:
        """The time of a plain read of the largest input, if that is a floor for this case."""

    def rivals(self) -> dict[str, Outcome]:
        """Each rival, checked."""

    def race(
        self, entrants: Sequence[Config | str], seconds: float, least: int, most: int, recheck: bool = False
    ) -> list[Outcome]:
        """Times configs and rivals afresh, interleaved, for about that long and within those numbers of rounds.
        With `recheck`, each is then checked again, in the state that the timing left it in."""

    def close(self) -> None: ...
