"""Runs a plan on the CPU, from a library that toolchain.py built."""

import ctypes
import mmap
import tempfile
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import IO

from explorer.backends.cuda.binary import Binary
from explorer.backends.cuda.emulator.dialect import shared_variables
from explorer.backends.cuda.emulator.elf import read_symbols
from explorer.backends.cuda.emulator.toolchain import MAX_FRAME_BYTES
from explorer.backends.cuda.packing import PackedArguments
from explorer.errors import Unavailable
from explorer.measure.executor import Values
from explorer.model.hardware import EMULATED
from explorer.model.plan import MAX_CLUSTER, MAX_THREADS, Launch, Plan, Zero, ceil_div
from explorer.model.trial import Outcome, Status, TrialFailure

_STACK_BYTES = 2 * MAX_FRAME_BYTES + 320  # the odd part spreads the tops of the stacks over the CPU's cache
_MAX_BLOCKS_PER_SM = 32
_MAP_NORESERVE = 0x4000  # mmap names it from Python 3.13
_FAILURES = {1: Status.CRASHED, 2: Status.LAUNCH_ERROR, 3: Status.TIMEOUT}  # Result, in scheduler/state.h
_ONE_LAUNCH = threading.Lock()  # launches share the stacks and the signal handlers
_PROCESS = ctypes.CDLL(None)


class _Span(ctypes.Structure):
    _fields_ = (("start", ctypes.c_void_p), ("size", ctypes.c_uint64))


class _Request(ctypes.Structure):
    """Launch, in scheduler/state.h."""

    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("arguments", ctypes.c_void_p),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("cluster", ctypes.c_uint * 3),
        ("dynamic_shared_bytes", ctypes.c_uint),
        ("resident_blocks", ctypes.c_uint),
        ("cooperative", ctypes.c_uint),
        ("reversed", ctypes.c_uint),
        ("variable_count", ctypes.c_uint),
        ("variables", ctypes.c_void_p),
        ("stacks", ctypes.c_void_p),
        ("stack_bytes", ctypes.c_uint64),
        ("message", ctypes.c_char * 512),
    )


class Emulator:
    torch_device = "cpu"
    runs_per_check = 2

    def load(self, binary: Binary, plan: Plan) -> "EmulatedProgram":
        return EmulatedProgram(binary, plan)

    def turn(self) -> AbstractContextManager[None]:
        return nullcontext()

    def synchronize(self) -> None:
        """A launch has ended by the time it returns."""

    def time(self, calls: list[tuple[Callable[[], None], Callable[[], object]]]) -> list[float]:
        times = []
        for prepare, call in calls:
            prepare()
            started = time.perf_counter()
            call()
            times.append((time.perf_counter() - started) * 1e6)
        return times

    def idle(self) -> None:
        """Here a launch leaves no mark on the next."""

    def floor(self, source: object, target: object) -> Callable[[], None]:
        raise Unavailable("the emulator's times have no floor")

    def note_conditions(self, outcome: Outcome) -> None:
        """Nothing to note: these times never count as a GPU's."""

    def free_bytes(self) -> int:
        # Not the count of free pages, which the file cache keeps near zero.
        return int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) << 10


class EmulatedProgram:
    """Every second run takes blocks, warps and lanes in reverse order."""

    def __init__(self, binary: Binary, plan: Plan) -> None:
        self._binary = binary
        self._steps = [
            (step, PackedArguments(step, binary.kernels[step.kernel]) if isinstance(step, Launch) else None)
            for step in plan.steps
        ]
        self._reversed = True
        resources = ExitStack()
        self._release = weakref.finalize(self, resources.close)
        self._library = _open(binary.image, resources)
        symbols = read_symbols(binary.image)
        base = self._address("explorer_launch") - symbols["explorer_launch"].offset
        spans = [_Span(base + offset, size) for offset, size in shared_variables(symbols)]
        self._variables = (_Span * len(spans))(*spans)

    def run(self, values: Values) -> None:
        with _ONE_LAUNCH:
            if not self._release.alive:
                raise TrialFailure(Status.LAUNCH_ERROR, "the program is closed")
            self._reversed = not self._reversed
            for step, arguments in self._steps:
                if isinstance(step, Zero):
                    ctypes.memset(int(values[step.target.name]), 0, step.target.nbytes)
                elif arguments and all(step.grid):
                    arguments.fill(values)
                    self._launch(step, arguments)

    def occupancy(self) -> None:
        return None

    def close(self) -> None:
        with _ONE_LAUNCH:
            self._release()

    def _launch(self, launch: Launch, arguments: PackedArguments) -> None:
        request = _Request(
            kernel=self._address(self._binary.kernels[launch.kernel].symbol),
            arguments=arguments.pointers,
            grid=launch.grid,
            block=launch.block,
            cluster=launch.cluster,
            dynamic_shared_bytes=launch.shared,
            resident_blocks=self._resident_blocks(launch),
            cooperative=launch.cooperative,
            reversed=self._reversed,
            variable_count=len(self._variables),
            variables=ctypes.addressof(self._variables),
            stacks=ctypes.addressof(_stacks()),
            stack_bytes=_STACK_BYTES,
        )
        if result := self._library.explorer_launch(ctypes.byref(request)):
            raise TrialFailure(_FAILURES[result], f"{launch.kernel}: {request.message.decode(errors='replace')}")

    def _resident_blocks(self, launch: Launch) -> int:
        # Where a unit has several kernels, there is no telling whose the static variables are.
        shared = launch.shared + (self._binary.static_shared_bytes if len(self._binary.kernels) == 1 else 0)
        if not (0 < launch.threads <= MAX_THREADS and launch.cluster_size > 0 and launch.shared >= 0):
            raise TrialFailure(Status.LAUNCH_ERROR, f"{launch.kernel}: no GPU takes this block or cluster")
        if shared > EMULATED.shared_per_block:
            reason = f"needs {shared} bytes of shared memory, and a block can have {EMULATED.shared_per_block}"
            raise TrialFailure(Status.LAUNCH_ERROR, f"{launch.kernel} {reason}")
        by_threads = EMULATED.threads_per_sm // (ceil_div(launch.threads, 32) * 32)
        return EMULATED.sm_count * min(_MAX_BLOCKS_PER_SM, by_threads, EMULATED.shared_per_sm // max(shared, 1))

    def _address(self, symbol: str) -> int:
        return ctypes.cast(getattr(self._library, symbol), ctypes.c_void_p).value or 0


def _open(image: bytes, resources: ExitStack) -> ctypes.CDLL:
    file: IO[bytes]
    with ExitStack() as loading:
        if hasattr(_PROCESS, "__asan_init"):
            # AddressSanitizer reads line numbers from it and then ends the process, so a name would be left behind.
            file = resources.enter_context(tempfile.TemporaryFile())
            path = f"/proc/self/fd/{file.fileno()}"
        else:
            file = loading.enter_context(tempfile.NamedTemporaryFile(prefix="explorer-", suffix=".so"))
            path = file.name
        file.write(image)
        file.flush()
        try:
            library = ctypes.CDLL(path)
        except OSError as error:
            raise TrialFailure(Status.NOT_EMULATED, f"the emulator cannot load this code: {error}") from None
    resources.callback(_PROCESS.dlclose, ctypes.c_void_p(library._handle))
    return library


@cache
def _stacks() -> ctypes.c_char:
    """The first byte of every fiber's stack. Only the pages that they touch take up memory."""
    threads = max(EMULATED.sm_count * EMULATED.threads_per_sm, MAX_CLUSTER * MAX_THREADS)
    memory = mmap.mmap(-1, threads * _STACK_BYTES, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    with suppress(OSError):  # a kernel without huge pages refuses the advice
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return ctypes.c_char.from_buffer(memory)
