"""Farthest point sampling."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from explorer.errors import InputError
from explorer.runtime.choice import ChoiceCache
from explorer.runtime.dispatch import is_plain, register
from explorer.runtime.kernel import is_emulating, kernel

DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)

_launchers = ChoiceCache()


def fps(
    points: Tensor,
    num_samples: int,
    lengths: Tensor | Sequence[int] | None = None,
    start_index: Tensor | Sequence[int] | int = 0,
) -> Tensor:
    """The int64 indices, [batch, num_samples], of the farthest points of each cloud in `points`, [batch, points, dims].

    Each pick is the point farthest from all earlier ones, the lowest index on a tie, and no index comes twice.
    Points with a non-finite coordinate come last. Only the first `lengths[i]` points of cloud i count, and its row
    ends in -1 if they run out. `start_index` is the first pick: one for all clouds, or one for each.
    """
    if not isinstance(points, Tensor) or points.dim() != 3 or points.shape[2] == 0:
        given = str(list(points.shape)) if isinstance(points, Tensor) else type(points).__name__
        advice = ": pass one cloud as points[None]" if isinstance(points, Tensor) and points.dim() == 2 else ""
        raise InputError(f"fps takes a tensor of shape [batch, points, dims], not {given}{advice}")
    if points.dtype not in DTYPES or points.layout != torch.strided:
        given = str(points.dtype if points.layout == torch.strided else points.layout)
        raise InputError(
            f"fps takes dense float32, float16, bfloat16 or float64 points, not {given}: convert them first"
        )
    if not isinstance(num_samples, int | torch.SymInt):
        try:
            num_samples = operator.index(num_samples)
        except TypeError:
            raise InputError(f"num_samples must be a whole number, not {num_samples!r}") from None
    if not 0 <= num_samples <= points.shape[1]:
        raise InputError(f"cannot take {num_samples} samples from {points.shape[1]} points")
    batch = points.shape[0]
    lengths = None if lengths is None else _per_cloud("lengths", lengths, batch)
    # A number stays a number, because torch.compile would build a CPU kernel to fill a tensor with it.
    is_number = isinstance(start_index, int | torch.SymInt) and not isinstance(start_index, bool)
    starts, start = (None, start_index) if is_number else (_per_cloud("start_index", start_index, batch), 0)
    plain = is_plain(points) and (lengths is None or is_plain(lengths)) and (starts is None or is_plain(starts))
    return (_run if plain else _registered)(points, num_samples, start, lengths, starts)


def _per_cloud(name: str, given: Any, batch: int) -> Tensor:
    """An integer tensor of `batch` values, or one value without axes."""
    try:
        values = given if isinstance(given, Tensor) else torch.tensor(given, device="cpu")
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{name} must be whole numbers, not {given!r:.80}") from None
    if values.numel() and (values.is_floating_point() or values.is_complex() or values.dtype == torch.bool):
        raise InputError(f"{name} must be whole numbers, not {values.dtype}")
    if values.dim() and values.shape != (batch,):
        raise InputError(f"{name} has shape {list(values.shape)}, and there are {batch} clouds")
    return values.long()


def _run(points: Tensor, num_samples: int, start: Any, lengths: Tensor | None, starts: Tensor | None) -> Tensor:
    batch, size, dims = points.shape
    if not (points.is_cuda or is_emulating()):
        raise InputError(f"fps takes CUDA tensors, and the points are on {points.device}")
    indices = points.new_empty((batch, num_samples), dtype=torch.int64)
    if not (batch and num_samples):
        return indices
    if start:
        starts = _per_cloud("start_index", start, batch)
    if lengths is not None or starts is not None:
        _check_ranges(size, lengths, starts)
        lengths, starts = _beside(points, lengths), _beside(points, starts)
    points = points.contiguous()
    # Addresses are left out of the key, since every variant takes any.
    key = (batch, size, dims, num_samples, points.dtype, points.device, lengths is None, starts is None)
    launcher = _launchers.get(key)
    if launcher is None:
        launcher = _launchers[key] = kernel("fps").specialise(
            points.detach(), lengths, starts, samples=num_samples, dims=dims
        )
    launcher.run(points, lengths, starts, indices)
    return indices


def _beside(points: Tensor, values: Tensor | None) -> Tensor | None:
    if values is None:
        return None
    batch = points.shape[0]
    if values.is_cpu and values.dim() == 0:  # A fill has no copy to wait for, and a CUDA graph can capture it.
        return points.new_full((batch,), int(values), dtype=torch.int64)
    if values.is_cpu and points.is_cuda:
        if torch.cuda.is_current_stream_capturing():
            raise InputError("in a CUDA graph, lengths and start_index must each be one number, or a tensor on the GPU")
        # The driver takes its own copy of pageable memory before it returns, so there is nothing to wait for.
        values = values.to(points.device, non_blocking=not values.is_pinned())
    return values.to(points.device, torch.int64).expand(batch).contiguous()


def _check_ranges(size: int, lengths: Tensor | None, starts: Tensor | None) -> None:
    """Waits for values that are on the GPU. A graph's capture cannot wait, so there the kernels clamp them instead."""
    on_gpu = any(values is not None and values.is_cuda for values in (lengths, starts))
    if on_gpu and torch.cuda.is_current_stream_capturing():
        return
    ends = np.array([size]) if lengths is None else lengths.numpy(force=True).reshape(-1)
    for cloud in np.flatnonzero((ends < 0) | (ends > size))[:1]:
        raise InputError(f"lengths[{cloud}] is {ends[cloud]}, and must be from 0 to {size}")
    if starts is not None:
        firsts = starts.numpy(force=True)
        for cloud in np.flatnonzero(((firsts < 0) | (firsts >= ends)) & (ends > 0))[:1]:
            firsts, ends = np.broadcast_arrays(firsts, ends)
            raise InputError(f"start_index is {firsts[cloud]}, and cloud {cloud} has {ends[cloud]} points")


def _fake(points: Tensor, num_samples: int, start: Any, lengths: Tensor | None, starts: Tensor | None) -> Tensor:
    return points.new_empty((points.shape[0], num_samples), dtype=torch.int64)


def _vmap(
    info: Any, in_dims: tuple[int | None, ...], points: Tensor, num_samples: int, start: int, *per_cloud: Tensor | None
) -> tuple[Tensor, int]:
    """The mapped axis joins the batch."""

    def mapped_first(tensor: Tensor, dim: int | None) -> Tensor:
        return tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)

    def for_every_cloud(values: Tensor | None, dim: int | None) -> Tensor | None:
        if values is None or (dim is None and values.dim() == 0):
            return values
        values = mapped_first(values, dim)
        return (values if values.dim() == 2 else values[:, None]).expand(points.shape[:2]).flatten()

    points = mapped_first(points, in_dims[0])
    indices = _registered(points.flatten(0, 1), num_samples, start, *map(for_every_cloud, per_cloud, in_dims[3:]))
    return indices.unflatten(0, points.shape[:2]), 0


_registered = register(
    "fps(Tensor points, SymInt num_samples, SymInt start, Tensor? lengths, Tensor? starts) -> Tensor",
    _run,
    _fake,
    vmap=_vmap,
)
