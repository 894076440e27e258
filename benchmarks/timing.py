"""Device and host times for the benchmarks. Device time is taken as a sweep's run-off takes it."""

import statistics
import time
from collections.abc import Callable, Mapping
from functools import cache

import torch

from explorer.measure.gpu.timer import GpuTimer
from explorer.measure.sampling import interleaved

Calls = Mapping[str, Callable[[], object]]


@cache
def gpu() -> GpuTimer:
    return GpuTimer(0)


def plain_read(tensor: torch.Tensor) -> Callable[[], None]:
    return gpu().floor(tensor, None)


def race(calls: Calls, rounds: int = 16) -> dict[str, float]:
    """The median µs of each call: interleaved, L2 cold, the host kept ahead of the device."""
    for call in calls.values():
        call()
    with gpu().turn():
        samples = interleaved(gpu().time, gpu().idle, [(lambda: None, call) for call in calls.values()], rounds)
    return dict(zip(calls, map(statistics.median, samples), strict=True))


def host_times(calls: Calls, rounds: int = 25, batch: int = 200) -> dict[str, float]:
    """The median µs that each call keeps the host busy, in batches too short to fill the launch queue."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            torch.cuda.synchronize()
            began = time.perf_counter()
            for _ in range(batch):
                call()
            samples[name].append((time.perf_counter() - began) / batch * 1e6)
    return {name: statistics.median(each) for name, each in samples.items()}
