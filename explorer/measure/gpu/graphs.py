"""Captures calls as a CUDA graph, and runs them back to back."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import ExitStack
from functools import cache, partial

import torch

from explorer.backends.cuda.driver import api, checked
from explorer.measure.settling import Batch

_BATCH_US = 10_000
_QUEUED_BATCHES = 3  # The GPU never waits for the host while it has these.


def captured(queue: Callable[[int], object], resources: ExitStack) -> Callable[[], object]:
    """`queue` is given the stream to capture, which is also torch's current one. The result replays it.
    The driver captures, because a capture of torch's that fails leaves its random generator unusable."""
    cu, stream = api(), _stream()
    with torch.cuda.stream(stream):
        checked(cu.cuStreamBeginCapture(stream.cuda_stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            queue(stream.cuda_stream)
        finally:
            ended = cu.cuStreamEndCapture(stream.cuda_stream)
    resources.callback(cu.cuGraphDestroy, graph := checked(ended))
    resources.callback(cu.cuGraphExecDestroy, executable := checked(cu.cuGraphInstantiate(graph, 0)))
    checked(cu.cuGraphUpload(executable, 0))
    return lambda: checked(cu.cuGraphLaunch(executable, 0))


def warm_up(call: Callable[[int], object]) -> None:
    """A library such as cuBLAS sets itself up for each stream, which it cannot do in a capture."""
    with torch.cuda.stream(_stream()):
        call(_stream().cuda_stream)


def batches(
    replay: Callable[[], object], calls: int, call_us: float, joins_streams: bool
) -> Generator[Batch, None, None]:
    """Keeps the GPU busy with `replay`, which makes that many calls, until it is closed."""
    repeats = math.ceil(_BATCH_US / (calls * call_us))
    event = partial(torch.cuda.Event, enable_timing=True)
    events: deque[torch.cuda.Event] = deque()
    try:
        while True:
            events.append(event())
            events[-1].record()
            for _ in range(repeats):
                replay()
            if joins_streams:
                torch.cuda.synchronize()
            if len(events) >= _QUEUED_BATCHES:
                events[1].synchronize()
                yield time.perf_counter(), 1e3 * events.popleft().elapsed_time(events[0]) / (repeats * calls)
    finally:
        api().cuCtxSynchronize()


@cache
def _stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()
