"""Device memory for a call: its results and its workspaces."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch

from explorer.backends.cuda import driver
from explorer.backends.cuda.driver import checked
from explorer.model.plan import Plan, ceil_div

_ALIGNMENT = 256
_SMALLEST_KEPT = 1 << 16
_LARGEST_KEPT_SCRATCH = 1 << 20
_RESERVE_FOR_GRAPHS = 8 << 20

# None of this is ever freed, because a queued launch or a captured graph may still use it. It comes from the driver:
# under torch.compile's CUDA graphs, torch's allocator would take it from a graph's pool.
_kept: dict[tuple[int, int, bool], tuple[int, int]] = {}  # (device, stream, zeroed) -> (address, bytes)
_reserves: dict[int, range] = {}  # device -> the zeroed addresses that no graph has yet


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


class _Group(NamedTuple):
    zeroed: bool
    offsets: list[tuple[str, int]]
    nbytes: int
    allocate: Callable[[], torch.Tensor]


class Workspaces:
    """A plan's workspaces. Calls on one stream run in turn, so they share memory. A captured call has its own, since
    a graph may be replayed beside anything else."""

    def __init__(self, plan: Plan, device: torch.device) -> None:
        self._index, self._is_capturing = device.index, driver.api().cuStreamIsCapturing
        self._groups = []
        for zeroed in {each.zeroed for each in plan.workspaces}:
            offsets, end = [], 0
            for workspace in plan.workspaces:
                if workspace.zeroed == zeroed:
                    offsets.append((workspace.name, end))
                    end += ceil_div(workspace.nbytes, _ALIGNMENT) * _ALIGNMENT
            self._groups.append(_Group(zeroed, offsets, end, allocator([end], torch.uint8, device)))

    def place(self, addresses: dict[str, int | float], stream: int) -> list[torch.Tensor]:
        """Adds each one's address. Hold the device's lock, and the tensors returned, until the launches are queued."""
        is_captured = stream and checked(self._is_capturing(stream))
        tensors = []
        for zeroed, offsets, nbytes, allocate in self._groups:
            if is_captured:
                start = zeroed and _from_reserve(self._index, nbytes)
            else:
                start = (zeroed or nbytes <= _LARGEST_KEPT_SCRATCH) and _of_stream(self._index, stream, zeroed, nbytes)
            if not start:
                tensors.append(allocate().zero_() if zeroed else allocate())
                start = tensors[-1].data_ptr()
            for name, offset in offsets:
                addresses[name] = start + offset
        return tensors


def _of_stream(index: int, stream: int, zeroed: bool, nbytes: int) -> int:
    address, size = _kept.get((index, stream, zeroed), (0, -1))
    if size < nbytes:
        size = max(2 * nbytes, _SMALLEST_KEPT)
        address = _zeros(size, stream)
        _kept[index, stream, zeroed] = address, size
    return address


def _from_reserve(index: int, nbytes: int) -> int:
    """Zeros that spare a graph the launch that would clear its own, or 0 if too few are left."""
    if index not in _reserves:
        cu = driver.api()
        # In this mode, and on a stream of its own, the work happens now and leaves the capture alone.
        mode = checked(cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            stream = checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
            start = _zeros(_RESERVE_FOR_GRAPHS, stream)
            checked(cu.cuStreamSynchronize(stream))
            checked(cu.cuStreamDestroy(stream))
        finally:
            cu.cuThreadExchangeStreamCaptureMode(mode)
        _reserves[index] = range(start, start + _RESERVE_FOR_GRAPHS)
    free = _reserves[index]
    if nbytes > min(len(free), _SMALLEST_KEPT):
        return 0
    _reserves[index] = free[nbytes:]
    return free.start


def _zeros(nbytes: int, stream: int) -> int:
    cu = driver.api()
    address = int(checked(cu.cuMemAlloc(nbytes)))
    checked(cu.cuMemsetD8Async(address, 0, nbytes, stream))
    return address
