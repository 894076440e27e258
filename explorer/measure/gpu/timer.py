"""Times calls on a GPU, inside the worker."""

import ctypes
import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar
from weakref import WeakSet

import torch

from explorer.backends.cuda import driver
from explorer.backends.cuda.driver import checked
from explorer.backends.cuda.program import CudaProgram
from explorer.backends.cuda.toolkit import torch_remedy
from explorer.build.cache import compiled
from explorer.errors import Unavailable
from explorer.locks import Turns
from explorer.measure.gpu.monitor import Monitor
from explorer.measure.gpu.timing_kernels import FLOOR_SHAPES, FloorShape, timing_build
from explorer.measure.sampling import Timed, interleaved, nothing
from explorer.measure.worker.timer import Timer
from explorer.model.plan import Launch, Number, Plan, Workspace, ceil_div
from explorer.model.trial import Outcome

GATE_PATIENCE_NS = 10_000_000
L2_EVICTION_FACTOR = 4
_DATA, _OUT = Workspace("data", 0), Workspace("out", 0)
_CONTEXT_EVENTS_SINCE = 12050  # Older drivers cannot record an event for a whole context.
_HIDDEN_SHARE, _HIDDEN_US = 0.03, 3.0  # A smaller difference between the two ways of timing is noise.


class GpuTimer(Timer):
    latest: ClassVar["GpuTimer"]  # A process has one, and the floor runs its kernels.

    def __init__(self, index: int, cold: bool = True) -> None:
        self.hardware = driver.describe(index)
        if not torch.cuda.is_available():
            raise Unavailable(f"torch {torch.__version__} cannot use the {self.hardware.name}: {torch_remedy()}")
        self.torch_device = f"cuda:{index}"
        self._cu = driver.api()
        self._turns = Turns(driver.uuid(index))
        self._context = driver.primary_context(index)  # It goes first, since it says why a GPU is refused.
        torch.cuda.set_device(index)
        checked(self._cu.cuCtxSetCurrent(self._context))
        self._monitor = Monitor(index, self._turns.takers)
        self._events: list[Any] = []
        self._every_stream = checked(self._cu.cuEventCreate(self._cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        self._spanning_streams: WeakSet[Callable[[], object]] = WeakSet()
        self._floors: dict[object, CudaProgram] = {}
        self._peak_bytes_per_us = driver.peak_bytes_per_us(index)
        GpuTimer.latest = self

        self._kernels = compiled(timing_build(self.hardware))
        self._queued = ctypes.c_int64.from_address(checked(self._cu.cuMemAllocHost(8)))
        self._queued.value = 0
        self._gate = self._program(Launch("gate", grid=1, block=1, args=[_DATA, Number("ticket"), GATE_PATIENCE_NS]))
        self._evictor = torch.ones(self.hardware.l2_bytes * L2_EVICTION_FACTOR * cold, dtype=torch.uint8, device=index)
        data, vectors = _whole_vectors(self._evictor)
        evict = self._move(vectors, None, FloorShape(4, False), 512, 4)
        self._evict = partial(evict.run, {"data": data, "out": 0}) if cold else nothing

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._turns.take():
            try:
                yield
            except RuntimeError:
                self.synchronize()  # If torch failed on a sticky CUDA error, this reports the crash.
                raise
            self.synchronize()

    def time(self, calls: Sequence[Timed]) -> list[float]:
        cu = self._cu
        self._events += [checked(cu.cuEventCreate(0)) for _ in range(2 * len(calls) - len(self._events))]
        pairs = list(zip(self._events[: 2 * len(calls) : 2], self._events[1 : 2 * len(calls) : 2], strict=True))
        waits_for_gpu: set[Callable[[], object]] = set()
        for (prepare, call), (start, end) in zip(calls, pairs, strict=True):
            prepare()
            if call not in waits_for_gpu:
                self._gate.run({"data": ctypes.addressof(self._queued), "ticket": self._queued.value + 1})
            try:
                self._evict()
                checked(cu.cuEventRecord(start, 0))
                if spans_streams := call in self._spanning_streams:
                    checked(cu.cuCtxWaitEvent(self._context, start))
                began = time.perf_counter_ns()
                call()
                if time.perf_counter_ns() - began > GATE_PATIENCE_NS // 2 and not cu.cuEventQuery(start)[0]:
                    waits_for_gpu.add(call)
                if spans_streams:
                    checked(cu.cuCtxRecordEvent(self._context, self._every_stream))
                    checked(cu.cuStreamWaitEvent(0, self._every_stream, 0))
                checked(cu.cuEventRecord(end, 0))
            finally:
                self._queued.value += 1
        self.synchronize()
        return [checked(cu.cuEventElapsedTime(start, end)) * 1e3 for start, end in pairs]

    def watch_streams(self, timed: Timed) -> None:
        """Joining every stream takes time too, so it is kept only for a call in which it finds more work."""
        if checked(self._cu.cuDriverGetVersion()) < _CONTEXT_EVENTS_SINCE:
            return
        prepare, call = timed

        def gain_us(run: Callable[[], object]) -> float:
            spanning = partial(run)
            self._spanning_streams.add(spanning)
            plain_us, spanning_us = (min(self.time([(prepare, each)] * 3)) for each in (run, spanning))
            return spanning_us - plain_us * (1 + _HIDDEN_SHARE)

        if gain_us(call) > max(gain_us(self.idle), 0) + _HIDDEN_US:
            self._spanning_streams.add(call)

    def least_us(self, nbytes: int) -> float:
        """L2 may hold some of the inputs before the call, and some of the outputs after it."""
        return max(nbytes - 2 * self.hardware.l2_bytes, 0) / self._peak_bytes_per_us

    def idle(self) -> None:
        self._gate.run({"data": ctypes.addressof(self._queued), "ticket": 0})

    def synchronize(self) -> None:
        driver.synchronize()

    def floor(self, source: torch.Tensor, target: torch.Tensor | None) -> Callable[..., None]:
        """The fastest way found to read one tensor, fill the other, and do nothing else. It may be given a stream."""
        (data, read), (out, written) = _whole_vectors(source), (0, None) if target is None else _whole_vectors(target)
        addresses = {"data": data, "out": out}
        if (read, written) not in self._floors:
            is_huge = read + (written or 0) > 1 << 26
            shapes = itertools.product(FLOOR_SHAPES, (256, 1024), (self.hardware.threads_per_sm // 1024, None))
            moves = [
                self._move(read, written, shape, block, fill and fill * 1024 // block) for shape, block, fill in shapes
            ]
            for rounds, kept in ((1 if is_huge else 5, 4), (3 if is_huge else 15, 1)):
                samples = interleaved(
                    self.time, self.idle, [(nothing, partial(each.run, addresses)) for each in moves], rounds
                )
                medians = dict(zip(moves, map(statistics.median, samples), strict=True))
                moves = sorted(moves, key=medians.__getitem__)[:kept]
            self._floors = {(read, written): moves[0]}
        return partial(self._floors[read, written].run, addresses)

    def note_conditions(self, outcome: Outcome) -> None:
        self._monitor.note(outcome)

    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()

    def _move(self, read: int, written: int | None, shape: FloorShape, block: int, per_sm: int | None) -> CudaProgram:
        """The counts are of 16-byte vectors. If `per_sm` is None, each tile gets a block."""
        tiles = ceil_div(max(read, written or 0), block * shape.unroll)
        grid = max(min(tiles, self.hardware.sm_count * per_sm) if per_sm else tiles, 1)
        kernel = shape.kernel(written is not None)
        return self._program(Launch(kernel, grid=grid, block=block, args=[_DATA, read, _OUT, written or 0]))

    def _program(self, launch: Launch) -> CudaProgram:
        return CudaProgram(self._kernels, Plan([launch]), self.hardware)


def _whole_vectors(tensor: torch.Tensor) -> tuple[int, int]:
    """The address and the count of the aligned 16-byte vectors inside it."""
    skipped = -tensor.data_ptr() % 16
    return tensor.data_ptr() + skipped, max(tensor.nbytes - skipped, 0) // 16
