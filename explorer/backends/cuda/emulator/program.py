"""Runs a plan on the CPU, from a library that gxx.py built."""

import ctypes
import mmap
import struct
import threading
import weakref
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

from explorer.backends.cuda.emulator.dialect import shared_variables
from explorer.backends.cuda.emulator.elf import read_symbols
from explorer.backends.cuda.emulator.gxx import MAX_FRAME_BYTES
from explorer.backends.cuda.host_calls import HostCall, run_entry
from explorer.backends.cuda.libraries import open_library
from explorer.backends.cuda.packing import PackedArguments, address_of
from explorer.backends.cuda.symbols import SymbolSource
from explorer.backends.cuda.tensor_maps import Encoder
from explorer.backends.cuda.unit import Binary
from explorer.build.interface import Arguments, Program
from explorer.model.hardware import EMULATED
from explorer.model.plan import (
    MAX_CLUSTER,
    MAX_THREADS,
    Call,
    Illegal,
    Launch,
    Plan,
    Step,
    Stream,
    Symbol,
    Zero,
    ceil_div,
    require,
)
from explorer.model.trial import Status, TrialFailure

_STACK_BYTES = 2 * MAX_FRAME_BYTES + 320  # The 320 bytes spread the tops of the stacks over the CPU's cache sets.
_MAX_BLOCKS_PER_SM = 32
_MAP_NORESERVE = 0x4000  # The mmap module names it only from Python 3.13, and the GPU tests run under 3.12.
_FAILURES = {1: Status.CRASHED, 2: Status.LAUNCH_ERROR, 3: Status.TIMEOUT}  # The keys are scheduler/state.h's Result.
_ONE_LAUNCH = threading.Lock()  # Launches share the stacks and the signal handlers.
# These two mirror `explorer_launcher` and `Property` in include/emulator/runtime.h.
_Launcher = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.POINTER(ctypes.c_uint), ctypes.c_size_t)
_PROPERTIES = ("arch", "sm_count", "threads_per_sm", "shared_per_block", "shared_per_sm", "l2_bytes")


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
        self._reversed = True
        resources = ExitStack()
        self._release = weakref.finalize(self, resources.close)
        try:
            self._library = open_library(binary.image, resources)
        except OSError as error:
            raise TrialFailure(Status.NOT_EMULATED, f"the emulator cannot load this code: {error}") from None
        symbols = read_symbols(binary.image)
        base = self._address("explorer_launch") - symbols["explorer_launch"].offset
        spans = [_Span(base + offset, size) for offset, size in shared_variables(symbols)]
        self._variables = (_Span * len(spans))(*spans)
        self._steps = [(step, self._prepared(step)) for step in plan.steps]

    def run(self, arguments: Arguments, stream: int = 0) -> None:
        with _ONE_LAUNCH:
            if not self._release.alive:
                raise TrialFailure(Status.LAUNCH_ERROR, "the program is closed")
            self._reversed = not self._reversed
            for step, prepared in self._steps:
                if isinstance(step, Zero):
                    ctypes.memset(address_of(step.target, arguments), 0, step.target.nbytes)
                elif isinstance(step, Symbol):
                    target, source = prepared
                    ctypes.memmove(target, source.address(arguments) or bytes(source.nbytes), source.nbytes)
                elif isinstance(step, Call):
                    prepared.fill({**arguments, Stream.name: 0})
                    self._call(step, prepared)
                elif all(step.grid):
                    prepared.fill(arguments)
                    self._launch(step, self._address(self._binary.kernels[step.kernel].symbol), prepared.pointers)

    def close(self) -> None:
        with _ONE_LAUNCH:
            self._release()

    def _prepared(self, step: Step) -> Any:
        if isinstance(step, Symbol):
            variable, capacity = self._binary.variables[step.name], ctypes.c_size_t()
            entry = self._library[variable.symbol]
            entry.restype = ctypes.c_void_p
            return entry(ctypes.byref(capacity)), SymbolSource(step, variable, capacity.value)
        if isinstance(step, Call):
            return PackedArguments(step, self._binary.calls[HostCall.of(step)], _PlainEncoder)
        return (
            None if isinstance(step, Zero) else PackedArguments(step, self._binary.kernels[step.kernel], _PlainEncoder)
        )

    def _call(self, call: Call, arguments: PackedArguments) -> None:
        """An exception cannot pass through the host function, so a launch's failure waits until that returns."""
        failures: list[BaseException] = []

        @_Launcher
        def launch(kernel: int, closure: int, sizes: Any, shared: int) -> None:
            launched = Launch(f"a kernel of {call.name}", grid=sizes[:3], block=sizes[3:6], args=(), shared=shared)
            try:
                require(all(launched.grid), "the grid is empty")
                launched.require_fits(EMULATED)
                if not failures:
                    self._launch(launched, kernel, closure)
            except Illegal as reason:
                failures.append(TrialFailure(Status.LAUNCH_ERROR, f"{launched.kernel}: {reason}"))
            except BaseException as failure:
                failures.append(failure)

        ctypes.c_void_p.in_dll(self._library, "explorer_launcher").value = ctypes.cast(launch, ctypes.c_void_p).value
        hardware = (ctypes.c_int * len(_PROPERTIES)).in_dll(self._library, "explorer_hardware")
        hardware[:] = [getattr(EMULATED, name) for name in _PROPERTIES]
        entry = self._library[self._binary.calls[HostCall.of(call)].symbol]
        run_entry(entry, call.name, ctypes.c_void_p(arguments.pointers))
        if failures:
            raise failures[0]

    def _launch(self, launch: Launch, kernel: int, arguments: int) -> None:
        request = _LaunchRecord(
            kernel=kernel,
            arguments=arguments,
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
        is_alone = len(self._binary.kernels) == 1 and not self._binary.calls
        shared = launch.shared + self._binary.static_shared_bytes * is_alone
        if not (0 < launch.threads <= MAX_THREADS and launch.cluster_size > 0 and launch.shared >= 0):
            raise TrialFailure(Status.LAUNCH_ERROR, f"{launch.kernel}: no GPU takes this block or cluster")
        if shared > EMULATED.shared_per_block:
            reason = f"needs {shared} bytes of shared memory, and a block can have {EMULATED.shared_per_block}"
            raise TrialFailure(Status.LAUNCH_ERROR, f"{launch.kernel} {reason}")
        by_threads = EMULATED.threads_per_sm // (ceil_div(launch.threads, 32) * 32)
        return EMULATED.sm_count * min(_MAX_BLOCKS_PER_SM, by_threads, EMULATED.shared_per_sm // max(shared, 1))

    def _address(self, symbol: str) -> int:
        return ctypes.cast(getattr(self._library, symbol), ctypes.c_void_p).value or 0


@cache
def _stacks() -> ctypes.c_char:
    """The first byte of every fiber's stack. Only the pages that they touch take up memory."""
    threads = max(EMULATED.sm_count * EMULATED.threads_per_sm, MAX_CLUSTER * MAX_THREADS)
    memory = mmap.mmap(-1, threads * _STACK_BYTES, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    with suppress(OSError):  # A Linux kernel without huge pages refuses the advice.
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return ctypes.c_char.from_buffer(memory)
