"""Nsight Compute: how to call it, and how to read what it prints."""

import csv
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from explorer.errors import ExplorerError

ENVIRONMENT = {"LC_ALL": "C.UTF-8"}  # Nsight Compute writes numbers as the locale does.
TOP_STALLS = 4

_DURATION = "gpu__time_duration.sum"
_SHARES = {
    "memory": "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "dram": "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "sm": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "achieved_occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "theoretical_occupancy": "sm__maximum_warps_per_active_cycle_pct",
}
_STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
_NOT_STALLED = "selected"

SHARE_LABELS = {
    "memory": "Memory throughput",
    "dram": "DRAM throughput",
    "sm": "SM throughput",
    "achieved_occupancy": "Achieved occupancy",
    "theoretical_occupancy": "Theoretical occupancy",
}
STALL_MEANINGS = {
    "long_scoreboard": "waiting for global or local memory",
    "short_scoreboard": "waiting for shared memory or a special function",
    "barrier": "waiting for the block at a barrier",
    "membar": "waiting at a memory fence",
    "wait": "waiting for an earlier instruction's result",
    "not_selected": "ready, but another warp was issued",
    "math_pipe_throttle": "an arithmetic pipe is busy",
    "lg_throttle": "the queue for global and local memory is full",
    "mio_throttle": "the queue for shared memory and shuffles is full",
    "tex_throttle": "the texture queue is full",
    "no_instruction": "waiting for an instruction to be fetched",
    "imc_miss": "missed the constant cache",
    "branch_resolving": "waiting for a branch's target",
    "dispatch_stall": "held back by the dispatcher",
    "drain": "exited, with stores still in flight",
    "sleeping": "asleep or yielding",
}


@dataclass(frozen=True)
class KernelProfile:
    name: str
    duration_us: float
    shares: dict[str, float]  # These are shares of peak, by the keys of SHARE_LABELS. A GPU may lack some.
    stalls: dict[str, float]  # These are the main stall reasons, largest first, as shares of a warp's cycles.


def options(log: Path, cache_mode: str) -> list[str]:
    """Profiles only what the process brackets with the profiler's start and stop."""
    return [
        *("--clock-control", "none"),  # The default locks the GPU's clocks for everyone on the machine.
        *("--cache-control", "all" if cache_mode == "cold" else "none"),
        *("--config-file", "off"),  # A user's config file could change the clocks or the format.
        *("--profile-from-start", "off"),
        *("--section", "SpeedOfLight", "--section", "Occupancy", "--section", "WarpStateStats"),
        *("--csv", "--page", "raw", "--print-units", "base", "--log-file", str(log)),
    ]


def complaints(log: str) -> str:
    return "\n".join(line.split("== ", 1)[-1] for line in log.splitlines() if line.startswith("==ERROR=="))


def parse(log: str) -> list[KernelProfile]:
    """Reads a table with a row of metric names, a row of units and a row for each launch."""
    _, *launches = list(csv.DictReader(line for line in log.splitlines() if line.startswith('"'))) or [{}]
    kernels = [(launch["Kernel Name"], _numbers(launch)) for launch in launches]
    if not kernels or not all(_DURATION in metrics for _, metrics in kernels):
        raise ExplorerError(f"Nsight Compute gave no profile: {complaints(log) or 'it saw no kernel run'}")
    return [_kernel_profile(name, metrics) for name, metrics in kernels]


def _kernel_profile(name: str, metrics: dict[str, float]) -> KernelProfile:
    cycles = {found[1]: value for metric, value in metrics.items() if (found := _STALL.fullmatch(metric))}
    reasons = sorted((each for each in cycles if each != _NOT_STALLED and cycles[each]), key=lambda each: -cycles[each])
    return KernelProfile(
        name=name,
        duration_us=metrics[_DURATION] / 1e3,
        shares={key: metrics[metric] / 100 for key, metric in _SHARES.items() if metric in metrics},
        stalls={reason: cycles[reason] / sum(cycles.values()) for reason in reasons[:TOP_STALLS]},
    )


def _numbers(launch: dict[str, str]) -> dict[str, float]:
    numbers = {}
    for metric, text in launch.items():
        with suppress(ValueError):  # Some cells are names, or "n/a" for a counter that this GPU lacks.
            if text and text != "nan":
                numbers[metric] = float(text.replace(",", ""))
    return numbers
