"""Runs a plan on the CPU, from a library that gxx.py built."""

import ctypes
import mmap
import struct
import tempfile
import threading
import weakref
from contextlib import ExitStack, suppress
from functools import cache
from typing import IO

from explorer.backends.cuda.emulator.dialect import shared_variables
from explorer.backends.cuda.emulator.elf import read_symbols
from explorer.backends.cuda.emulator.gxx import MAX_FRAME_BYTES
from explorer.backends.cuda.packing import PackedArguments
from explorer.backends.cuda.tensor_maps import Encoder
from explorer.backends.cuda.unit import Binary
from explorer.build.interface import Arguments, Program
from explorer.model.hardware import EMULATED
from explorer.model.plan import MAX_CLUSTER, MAX_THREADS, Launch, Plan, Pointer, Zero, ceil_div
from explorer.model.trial import Status, TrialFailure

_STACK_BYTES = 2 * MAX_FRAME_BYTES + 320  # The 320 bytes spread the tops of the stacks over the CPU's cache sets.
_MAX_BLOCKS_PER_SM = 32
_MAP_NORESERVE = 0x4000  # The mmap module names it only from Python 3.13.
_FAILURES = {1: Status.CRASHED, 2: Status.LAUNCH_ERROR, 3: Status.TIMEOUT}  # The keys are scheduler/state.h's Result.
_ONE_LAUNCH = threading.Lock()  # Launches share the stacks and the signal handlers.
_PROCESS = ctypes.CDLL(None)


class _Span(ctypes.Structure):
    _fields_ = (("start", ctypes.c_void_p), ("size", ctypes.c_uint64))


class _LaunchRecord(ctypes.Structure):
    """This mirrors the struct Launch in scheduler/state.h."""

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


class _PlainEncoder(Encoder):
    """With no driver, a descriptor is the struct emulator::TensorMap of include/emulator/language.h."""

    def encode(self, start: int) -> None:
        given = self.tensor_map
        lists = given.sizes, (*given.byte_strides, given.itemsize), given.box
        sizes, strides, box = ([*reversed(each), 1, 1, 1, 1][:5] for each in lists)
        fields = struct.pack("=Q5Q5Q5I3I", start, *sizes, *strides, *box, len(given.box), given.itemsize, given.swizzle)
        ctypes.memmove(self.address, fields, len(fields))


class EmulatedProgram(Program):
    """Every second run takes blocks, warps and lanes in reverse order."""

    runs_per_check = 2

    def __init__(self, binary: Binary, plan: Plan) -> None:
        self._binary, self.workspaces = binary, plan.workspaces
        self._steps = [
            (
                step,
                PackedArguments(step, binary.kernels[step.kernel], _PlainEncoder) if isinstance(step, Launch) else None,
            )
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

    def run(self, arguments: Arguments, stream: int = 0) -> None:
        with _ONE_LAUNCH:
            if not self._release.alive:
                raise TrialFailure(Status.LAUNCH_ERROR, "the program is closed")
            self._reversed = not self._reversed
            for step, packed in self._steps:
                if isinstance(step, Zero):
                    given = arguments[step.target.name]
                    ctypes.memset(
                        given.data_ptr() if isinstance(step.target, Pointer) else given, 0, step.target.nbytes
                    )
                elif packed and all(step.grid):
                    packed.fill(arguments)
                    self._launch(step, packed)

    def close(self) -> None:
        with _ONE_LAUNCH:
            self._release()

    def _launch(self, launch: Launch, arguments: PackedArguments) -> None:
        request = _LaunchRecord(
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
    with suppress(OSError):  # A Linux kernel without huge pages refuses the advice.
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return ctypes.c_char.from_buffer(memory)
