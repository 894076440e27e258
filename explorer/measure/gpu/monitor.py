"""Reads clocks, throttling and other users of a GPU through NVML. It changes nothing."""

import time
from collections.abc import Callable
from contextlib import suppress
from uuid import UUID

import pynvml

from explorer.backends.cuda import driver
from explorer.model.trial import POWER_CAP, SHARED_GPU, THROTTLED, Outcome

_READING_LASTS_SECONDS = 0.5  # A reading takes about a millisecond, as long as a small trial.
_THROTTLING = {0x4: POWER_CAP, 0x8: "hardware slowdown", 0x20 | 0x40: "temperature", 0x80: "power brake"}


def driver_version() -> str:
    try:
        pynvml.nvmlInit()
        return pynvml.nvmlSystemGetDriverVersion()
    except pynvml.NVMLError:
        return f"CUDA API {driver.checked(driver.api().cuDriverGetVersion())}"


def warnings_for(throttle_reasons: int, other_processes: int) -> list[str]:
    found = [THROTTLED.format(cause) for bits, cause in _THROTTLING.items() if throttle_reasons & bits]
    return found + [SHARED_GPU] * (other_processes > 0)


class Monitor:
    def __init__(self, index: int, workers: Callable[[], int]) -> None:
        """`workers` counts the processes that take turns on this GPU, and so do not disturb one another."""
        self._workers = workers
        self._bus_id = driver.bus_id(index)
        self._slice = f"MIG-{UUID(driver.uuid(index))}" if " MIG " in driver.describe(index).name else None
        self._clocks: tuple[int | None, int | None] = (None, None)
        self._warnings: list[str] = []
        self._read_at = float("-inf")
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()

    def note(self, outcome: Outcome) -> None:
        if time.monotonic() - self._read_at > _READING_LASTS_SECONDS:
            with suppress(pynvml.NVMLError):  # Some virtual GPUs answer none of this.
                self._read()
            self._read_at = time.monotonic()
        outcome.sm_clock_mhz, outcome.memory_clock_mhz = self._clocks
        outcome.warnings = list(self._warnings)

    def _read(self) -> None:
        gpu = pynvml.nvmlDeviceGetHandleByPciBusId(self._bus_id)
        sm, memory = (
            pynvml.nvmlDeviceGetClockInfo(gpu, kind) for kind in (pynvml.NVML_CLOCK_SM, pynvml.NVML_CLOCK_MEM)
        )
        self._clocks = sm, memory
        own = pynvml.nvmlDeviceGetHandleByUUID(self._slice) if self._slice else gpu  # Slices share only the clocks.
        # Processes are counted and not matched by id, because inside a container NVML reports the host's ids.
        others = len(pynvml.nvmlDeviceGetComputeRunningProcesses(own)) - self._workers()
        self._warnings = warnings_for(pynvml.nvmlDeviceGetCurrentClocksEventReasons(gpu), others)
