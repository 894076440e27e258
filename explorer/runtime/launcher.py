"""One config on one case and device, ready to launch. This is the hot path: every call's host time is spent here."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from explorer.compiler.cache import build_here
from explorer.compiler.nvrtc import Nvrtc
from explorer.compiler.unit import Unit, make_unit
from explorer.devices.cuda import driver
from explorer.devices.cuda.driver import checked
from explorer.devices.cuda.program import CudaProgram, Module
from explorer.errors import ExplorerError
from explorer.model.case import Case
from explorer.model.plan import ceil_div
from explorer.model.problem import Problem
from explorer.model.trial import TrialFailure
from explorer.runtime.choice import Choice

_WORKSPACE_ALIGNMENT = 256
_SMALLEST_ZEROED = 1 << 16

# Argument buffers are shared, and a call's launches must not interleave with another thread's on one stream.
_locks: dict[int, threading.Lock] = defaultdict(threading.Lock)
# Neither is ever freed, because a queued launch or a captured graph may still use them.
_modules: dict[tuple[int, Unit], Module] = {}
_zeroed: dict[tuple[int, int], tuple[int, int]] = {}  # (device, stream) -> (address, bytes)


def allocator(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Callable[[], torch.Tensor]:
    """Makes a new, contiguous result at each call."""
    sizes = tuple(shape)
    on_any_device = partial(torch.empty, sizes, dtype=dtype, device=device)
    if device.type != "cuda":
        return on_any_device
    strides = tuple(math.prod(max(size, 1) for size in sizes[dim + 1 :]) for dim in range(len(sizes)))
    # What torch.compile's own code allocates with: it takes a third of the time, but only the current device.
    on_current_device = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
    index, current_index = device.index, torch._C._cuda_getDevice
    return lambda: on_current_device(sizes, strides, dtype) if current_index() == index else on_any_device()


class Launcher:
    def __init__(self, problem: Problem, case: Case, choice: Choice) -> None:
        self.case, self.choice = case, choice
        self.plan = problem.plan(case, choice.config)
        self._unit = make_unit(problem.variants[choice.config.variant], case, choice.config, self.plan)
        self._slots = [(name, at, name in problem.tensors) for at, name in enumerate(problem.arguments)]

    def run(self, *arguments: Any) -> None:
        """Takes every argument in declared order, and trusts each to be like those that this was specialised for."""
        raise NotImplementedError

    def _values(self, arguments: tuple[Any, ...]) -> dict[str, int | float]:
        values = {}
        for name, at, is_tensor in self._slots:
            argument = arguments[at]
            values[name] = 0 if argument is None else argument.data_ptr() if is_tensor else argument
        return values

    def _failure(self, failure: TrialFailure) -> ExplorerError:
        return ExplorerError(f"{self.case}, {self.choice.config}: {failure.message}")


class CudaLauncher(Launcher):
    def __init__(self, problem: Problem, case: Case, choice: Choice, index: int) -> None:
        super().__init__(problem, case, choice)
        self._index, self._device, self._lock = index, torch.device("cuda", index), _locks[index]
        self._context = int(driver.primary_context(index))
        self._current_context = driver.api().cuCtxGetCurrent
        # torch.cuda.current_stream() builds an object, which takes longer than the launch.
        self._current_stream = torch._C._cuda_getCurrentRawStream
        self._scratch, scratch_bytes = self._lay_out(zeroed=False)
        self._new_scratch = allocator([scratch_bytes], torch.uint8, self._device)
        self._zeros, self._zeros_bytes = self._lay_out(zeroed=True)
        key = (index, self._unit)
        binary = None if key in _modules else build_here(Nvrtc(), self._unit)
        with self._lock, self._in_context():
            if key not in _modules and binary:
                _modules[key] = Module(binary)
            self._enqueue = CudaProgram(_modules[key], self.plan, case.device).run

    def run(self, *arguments: Any) -> None:
        if int(self._current_context()[1]) != self._context:  # a new thread, or another GPU is current
            with self._in_context():
                return self.run(*arguments)
        values = self._values(arguments)
        stream = self._current_stream(self._index)
        if self._scratch:
            # torch's allocator keeps it private to this stream or capture until the launches are done.
            scratch = self._new_scratch()
            for name, offset in self._scratch:
                values[name] = scratch.data_ptr() + offset
        try:
            with self._lock:
                if self._zeros:
                    address, _keep_alive = self._zeroed_memory(stream)
                    for name, offset in self._zeros:
                        values[name] = address + offset
                self._enqueue(values, stream)
        except TrialFailure as failure:
            raise self._failure(failure) from None

    def _zeroed_memory(self, stream: int) -> tuple[int, torch.Tensor | None]:
        cu = driver.api()
        if stream and checked(cu.cuStreamIsCapturing(stream)):  # a graph may be replayed beside anything else
            own = torch.zeros(self._zeros_bytes, dtype=torch.uint8, device=self._device)
            return own.data_ptr(), own
        address, nbytes = _zeroed.get((self._index, stream), (0, 0))
        if nbytes < self._zeros_bytes or not address:
            # From the driver: under torch.compile's CUDA graphs, torch's allocator would take it from a graph's pool.
            nbytes = max(2 * self._zeros_bytes, _SMALLEST_ZEROED)
            address = int(checked(cu.cuMemAlloc(nbytes)))
            checked(cu.cuMemsetD8Async(address, 0, nbytes, stream))
            _zeroed[self._index, stream] = address, nbytes
        return address, None

    def _lay_out(self, zeroed: bool) -> tuple[list[tuple[str, int]], int]:
        offsets, end = [], 0
        for workspace in self.plan.workspaces:
            if workspace.zeroed == zeroed:
                offsets.append((workspace.name, end))
                end += ceil_div(workspace.nbytes, _WORKSPACE_ALIGNMENT) * _WORKSPACE_ALIGNMENT
        return offsets, end

    @contextmanager
    def _in_context(self) -> Iterator[None]:
        cu, context = driver.api(), driver.primary_context(self._index)
        with torch.cuda.device(self._index):
            checked(cu.cuCtxPushCurrent(context))
            try:
                yield
            finally:
                cu.cuCtxPopCurrent()


class EmulatedLauncher(Launcher):
    def __init__(self, problem: Problem, case: Case, choice: Choice) -> None:
        from explorer.devices.cpu.executor import Emulator
        from explorer.devices.cpu.toolchain import Gxx

        super().__init__(problem, case, choice)
        self._program = Emulator().load(build_here(Gxx(), self._unit), self.plan)
        self._workspaces = {
            each.name: torch.full([each.nbytes], 0 if each.zeroed else 0xFF, dtype=torch.uint8)
            for each in self.plan.workspaces
        }

    def run(self, *arguments: Any) -> None:
        try:
            with _locks[-1]:
                addresses = {name: memory.data_ptr() for name, memory in self._workspaces.items()}
                self._program.run(self._values(arguments) | addresses)
        except TrialFailure as failure:
            raise self._failure(failure) from None
