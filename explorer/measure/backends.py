"""What differs between running trials on a GPU and on the emulator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from explorer.backends.cuda.binary import Toolchain
from explorer.backends.cuda.unit import Unit
from explorer.model.hardware import Hardware
from explorer.processes import Child, fork_server, spawn_under

BENCH = "explorer.measure.worker.bench"
_GPU = "explorer.measure.gpu.timer"
GPU_EXECUTOR = f"{_GPU}:Gpu"
_EMULATOR = "explorer.backends.cuda.emulator.program"
# The worker's tensors live on the GPU or are tiny, and idle threads would take cores from the compilers.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Backend:
    hardware: Hardware
    driver: str
    toolchain: Toolchain
    spawn: Callable[[], Child]
    executor: str
    executor_arguments: Sequence[Any] = ()
    own_units: Sequence[Unit] = ()  # what the executor would otherwise compile as it starts
    sanitized: bool = False
    finding: Callable[[str], str | None] | None = None  # reads the output of a tool that the worker runs under


def cuda_backend(index: int, cache: str, tool: str | None) -> Backend:
    server = None if tool else fork_server(BENCH, _GPU, **_ONE_THREAD)  # first: importing torch is the longest wait

    from explorer.backends.cuda import driver
    from explorer.backends.cuda.nvrtc import Nvrtc
    from explorer.measure.gpu import sanitizer
    from explorer.measure.gpu.monitor import driver_version
    from explorer.measure.gpu.timing_kernels import timing_unit

    hardware = driver.describe(index)
    command = sanitizer.command(tool) if tool else []
    return Backend(
        hardware=hardware,
        driver=driver_version(),
        toolchain=Nvrtc(precompiles=True, line_info=bool(tool)),
        spawn=server.spawn if server else lambda: spawn_under(command, sanitizer.ENVIRONMENT | _ONE_THREAD),
        executor=GPU_EXECUTOR,
        executor_arguments=(index, cache == "cold" and not tool),
        own_units=[timing_unit(hardware)],
        sanitized=bool(tool),
        finding=sanitizer.finding if tool else None,
    )


def emulator_backend(sanitize: bool) -> Backend:
    from explorer.backends.cuda.emulator.toolchain import GxxAfterNvrtc, worker_environment
    from explorer.model.hardware import EMULATED

    server = fork_server(BENCH, _EMULATOR, **_ONE_THREAD, **worker_environment(sanitize))
    return Backend(EMULATED, "", GxxAfterNvrtc(sanitize), server.spawn, f"{_EMULATOR}:Emulator", sanitized=sanitize)
