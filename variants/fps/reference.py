"""Farthest point sampling in PyTorch, with every rounding written out so that each device gives the same indices."""

import os
from collections.abc import Callable
from typing import Any

NON_FINITE = -1.0  # below every distance
RETIRED = -2.0
STEPS_PER_GRAPH = 64


def farthest_points(points: Any, lengths: Any, starts: Any, samples: int) -> Any:
    import torch

    batch, size, dims = points.shape
    device = points.device
    points = points if points.dtype == torch.float64 else points.float()
    lengths = torch.full((batch,), size, device=device) if lengths is None else lengths
    distances = torch.where(points.isfinite().all(-1), torch.inf, NON_FINITE).to(points.dtype)
    distances.masked_fill_(torch.arange(size, device=device) >= lengths[:, None], RETIRED)
    axes = points.permute(2, 0, 1).contiguous()
    first, *others = (0, 2, 1) if dims == 3 else range(dims)

    # Row 0 holds the latest pick, and a run of steps fills the rows after it.
    picks = torch.zeros(STEPS_PER_GRAPH + 1, batch, 1, dtype=torch.int64, device=device)
    if starts is not None:
        picks[0, :, 0] = starts

    def take_steps(count: int = STEPS_PER_GRAPH) -> None:
        for step in range(count):
            offsets = axes - axes.gather(2, picks[step].expand(dims, batch, 1))
            squares = offsets.mul_(offsets)
            for axis in others:
                squares[first].add_(squares[axis])
            torch.fmin(distances, squares[first], out=distances)
            distances.scatter_(1, picks[step], RETIRED)
            torch.argmax(distances, 1, keepdim=True, out=picks[step + 1])
        picks[0].copy_(picks[count])

    indices = torch.empty(batch, samples, dtype=torch.int64, device=device)
    indices[:, :1] = picks[0]
    # A capture needs torch's caching allocator, which is off under compute-sanitizer.
    can_capture = points.is_cuda and "PYTORCH_NO_CUDA_MEMORY_CACHING" not in os.environ
    whole_run: Callable[[], None] = take_steps
    for done in range(1, samples, STEPS_PER_GRAPH):
        count = min(STEPS_PER_GRAPH, samples - done)
        if count == STEPS_PER_GRAPH:
            whole_run()
        else:
            take_steps(count)
        indices[:, done : done + count] = picks[1 : count + 1, :, 0].T
        if done == 1 and can_capture and samples > 4 * STEPS_PER_GRAPH:
            whole_run = _as_graph(take_steps, device)
    return indices.masked_fill_(torch.arange(samples, device=device) >= lengths[:, None], -1)


def _as_graph(work: Callable[[], None], device: Any) -> Callable[[], None]:
    """The steps are so short that launching them costs several times their work."""
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream(device)):
        graph.capture_begin(capture_error_mode="thread_local")
        work()
        graph.capture_end()
    return graph.replay
