"""What a sweep needs of a device, and the choice of one by name."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

from explorer.errors import InputError, match_name
from explorer.measure.outside import OutsideRival
from explorer.model.case import Case
from explorer.model.config import Config
from explorer.model.hardware import Hardware
from explorer.model.problem import Problem
from explorer.model.space import Space
from explorer.model.trial import Outcome

CACHE_MODES = ("cold", "hot")


@dataclass(frozen=True)
class Conditions:
    """Where and how timings are taken. They are reused only under the same setting, torch's version aside."""

    device: str
    cache_mode: str
    driver: str
    compiler: str
    torch_version: str


@dataclass(frozen=True)
class Stage:
    """A case that is ready for trials."""

    setting: Conditions
    space: Space
    digests: Mapping[str, str]  # of each variant's source and definition
    hardware: Hardware | None = None
    command: str = ""  # that repeats the trials, where `explorer sweep` does not


class Device(Protocol):
    depth: int  # how many trials to keep submitted, so that neither the compilers nor the device wait
    greatest_depth: int  # the same where no choice waits for a result; it keeps the compilers busy during start-up
    best_us: float | None  # set by the sweep, for dropping clear losers early

    def stage(self, problem: Problem, case: Case) -> Stage:
        """Raises InputError, at once, for a case that this device cannot take."""

    def open(self, problem: Problem, case: Case, seed: int) -> None:
        """Make this the case that the calls below work on."""

    def submit(self, config: Config) -> Future[Outcome]:
        """Compile, check and time. A trial that has not begun can be cancelled."""

    def verify(self, configs: Sequence[Config]) -> dict[Config, Outcome]:
        """Check on all the case's inputs, the awkward ones too."""

    def read_us(self) -> float | None:
        """The time of a plain read of the largest input, if that is a floor for this case."""

    def rivals(self) -> dict[str, Outcome | str]:
        """Each rival, checked, or the reason why it is left out."""

    def race(self, entrants: Sequence[Config | str], seconds: float, least: int, most: int) -> list[Outcome]:
        """Time configs and rivals afresh, interleaved, for about that long and within those numbers of rounds."""

    def close(self) -> None: ...


def resolve_device(name: object, without_gpu: str) -> str:
    """`cuda:N`, `cpu` or `replay`. With no name, `without_gpu` is taken only where there is no NVIDIA GPU at all."""
    from explorer.backends.cuda.driver import gpu_is_present

    if name is None:
        return "cuda:0" if gpu_is_present() else without_gpu
    if found := re.fullmatch(r"(?:cuda|gpu)(?::(\d+))?|(\d+)", str(name).strip().lower()):
        return f"cuda:{int(found[1] or found[2] or 0)}"
    return match_name("device", str(name), ["cuda:0", "cpu", "replay", "replay:paced"])


def open_device(
    name: str,
    *,
    cache: str = "cold",
    timeout_s: float = 10.0,
    sanitizer: str | None = None,
    against: Sequence[OutsideRival] = (),
) -> Device:
    """`name` comes from `resolve_device`. `sanitizer` is one of `sanitizers(name)`."""
    cache = match_name("cache mode", cache, CACHE_MODES)
    if name.startswith("replay"):
        from explorer.measure.replay import PacedReplayDevice, ReplayDevice

        if against:
            raise InputError(f"{against[0].name} is in no recording: timing it needs an NVIDIA GPU")
        return ReplayDevice(cache) if name == "replay" else PacedReplayDevice(cache)
    from explorer.measure.backends import cuda_backend, emulator_backend
    from explorer.measure.live import LiveDevice

    if name == "cpu":
        return LiveDevice(emulator_backend(sanitizer is not None), cache, timeout_s, against)
    return LiveDevice(cuda_backend(int(name.removeprefix("cuda:")), cache, sanitizer), cache, timeout_s, against)


def sanitizers(name: str) -> Sequence[str]:
    from explorer.measure.gpu.sanitizer import TOOLS

    if name.startswith("replay"):
        raise InputError("a recording cannot be checked again: use --device cuda or --device cpu")
    return ["address"] if name == "cpu" else TOOLS
