"""Reads NVML's energy counter. It steps about ten times a second, so a reading must start and end on a step."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import pynvml

from explorer.backends.cuda import driver

Step = tuple[float, int]  # The counter took this value, in millijoules, at this time by the host's clock.

_POLL_SECONDS = 0.001
_LONGEST_STEP_SECONDS = 1.0


def energy_counter(index: int) -> Callable[[], int] | None:
    """None if the GPU has no counter that steps, or only one for the whole card that it is a slice of."""
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        gpu = pynvml.nvmlDeviceGetHandleByPciBusId(driver.bus_id(index))
        with suppress(pynvml.NVMLError):  # Most GPUs have no MIG at all.
            if pynvml.nvmlDeviceGetMigMode(gpu)[0]:
                return None
        read = partial(pynvml.nvmlDeviceGetTotalEnergyConsumption, gpu)
        first, until = read(), time.perf_counter() + _LONGEST_STEP_SECONDS
        while time.perf_counter() < until:
            if read() != first:
                return read
    return None


@contextmanager
def watching(read_mj: Callable[[], int]) -> Iterator[list[Step]]:
    """The list gains each step of the counter. A thread polls, since a read takes as long as many launches."""
    steps: list[Step] = []
    done = threading.Event()

    def poll() -> None:
        last_mj, last_at = read_mj(), time.perf_counter()
        while not done.wait(_POLL_SECONDS):
            now_mj, now = read_mj(), time.perf_counter()
            if now_mj != last_mj:
                steps.append(((last_at + now) / 2, now_mj))
            last_mj, last_at = now_mj, now

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield steps
    finally:
        done.set()
        thread.join()
