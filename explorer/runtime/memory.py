"""Device memory for a call: its results and its workspaces."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from explorer.backends.cuda import driver
from explorer.backends.cuda.driver import checked
from explorer.model.layouts import dense_strides
from explorer.model.plan import Workspace, ceil_div
from explorer.torch_internals import current_device_index, empty_on_current_device

_ALIGNMENT = 256
_SMALLEST_KEPT = 1 << 16
_LARGEST_KEPT_SCRATCH = 1 << 20
_RESERVE_FOR_GRAPHS = 8 << 20

# None of this is ever freed, because a queued launch or a captured graph may still use it. It comes from the driver:
# under torch.compile's CUDA graphs, torch's allocator would take it from a graph's pool.
_kept: dict[tuple[int, int, bool], tuple[int, int]] = {}  # (device, stream, zeroed) maps to (address, bytes).
_dirty: set[tuple[int, int]] = set()  # On each (device, stream) here, a call was cut short between its launches.
_reserves: dict[int, range] = {}  # Each device has zeroed addresses that no CUDA graph has taken yet.


def allocator(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Callable[[], torch.Tensor]:
    """Makes a new, contiguous result at each call."""
    sizes = tuple(shape)
    on_any_device = partial(torch.empty, sizes, dtype=dtype, device=device)
    if device.type != "cuda":
        return on_any_device
    strides = dense_strides([max(size, 1) for size in sizes])
    index = device.index
    return lambda: (
        empty_on_current_device(sizes, strides, dtype) if current_device_index() == index else on_any_device()
    )


class Workspaces:
    """A program's workspaces. Calls on one stream run in turn, so they share memory. A captured call has its own,
    since a graph may be replayed beside anything else."""

    def __init__(self, workspaces: Sequence[Workspace], device: torch.device) -> None:
        self._index = device.index
        self._is_capturing: Any = driver.api().cuStreamIsCapturing if device.type == "cuda" else None
        self._groups = []
        for zeroed in {each.zeroed for each in workspaces}:
            offsets, end = [], 0
            for workspace in workspaces:
                if workspace.zeroed == zeroed:
                    offsets.append((workspace.name, end))
                    end += ceil_div(workspace.nbytes, _ALIGNMENT) * _ALIGNMENT
            is_kept = device.type == "cuda" and (zeroed or end <= _LARGEST_KEPT_SCRATCH)
            self._groups.append((zeroed, is_kept, offsets, end, allocator([end], torch.uint8, device)))

    def lend(self, enqueue: Callable[..., Any], arguments: dict[str, Any], stream: int) -> Any:
        """Queues a call with each workspace's address among its arguments. The caller holds the device's lock."""
        is_captured = stream and checked(self._is_capturing(stream))
        tensors, in_use = [], None
        for zeroed, is_kept, offsets, nbytes, allocate in self._groups:
            if is_captured:
                start = zeroed and _from_reserve(self._index, nbytes)
            elif start := is_kept and _of_stream(self._index, stream, zeroed, nbytes):
                in_use = (self._index, stream) if zeroed else in_use
            if not start:
                tensors.append(allocate().zero_() if zeroed else allocate())
                start = tensors[-1].data_ptr()
            for name, offset in offsets:
                arguments[name] = start + offset
        if in_use is None:
            return enqueue(arguments, stream)
        # The mark stays unless every launch is queued, so no moment of an interrupt can lose it.
        _dirty.add(in_use)
        returned = enqueue(arguments, stream)
        _dirty.discard(in_use)
        return returned


def _of_stream(index: int, stream: int, zeroed: bool, nbytes: int) -> int:
    address, size = _kept.get((index, stream, zeroed), (0, -1))
    if size < nbytes:
        size = max(2 * nbytes, _SMALLEST_KEPT)
        address = _zeros(size, stream)
        _kept[index, stream, zeroed] = address, size
    elif _dirty and zeroed and (index, stream) in _dirty:
        checked(driver.api().cuMemsetD8Async(address, 0, size, stream))
    return address


def _from_reserve(index: int, nbytes: int) -> int:
    """Returns zeroed memory, which spares a CUDA graph a memset, or 0 if too little is left."""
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
