"""The 256-bin histogram of bytes."""

import math
from typing import Any

import torch
from torch import Tensor

from explorer.errors import InputError
from explorer.ops.dispatch import is_plain, register
from explorer.runtime.choice import new_cache
from explorer.runtime.kernel import kernel
from explorer.runtime.launcher import allocator

BINS = 256

_prepared = new_cache()


def histogram(x: Tensor, out: Tensor | None = None) -> Tensor:
    """How often each value occurs in a uint8 tensor of any shape, as 256 int64 counts. They overwrite `out`."""
    if not isinstance(x, Tensor) or x.dtype != torch.uint8 or x.layout != torch.strided:
        raise InputError(f"histogram takes a dense uint8 tensor, not {_describe(x)}")
    if out is None:
        return _run(x) if is_plain(x) else _registered(x)
    if not isinstance(out, Tensor) or out.dtype != torch.int64 or out.shape != (BINS,) or out.layout != torch.strided:
        raise InputError(f"out must be a dense int64 tensor of shape [{BINS}], not {_describe(out)}")
    if out.device != x.device:
        raise InputError(f"out is on {out.device}, and x is on {x.device}")
    if out.stride(0) == 0:
        raise InputError("out is expanded, so its bins share one address")
    if not (is_plain(x) and is_plain(out)):
        return out.copy_(_registered(x))
    return _run(x, out)


def _run(x: Tensor, out: Tensor | None = None) -> Tensor:
    repeats = 1
    if not x.is_contiguous():
        x, repeats = _packed(x)
    length = x.numel()
    key = (length, x.device)  # without the address, since every variant takes any
    prepared = _prepared.get(key)
    if prepared is None:
        launcher = kernel("histogram").specialise(x.view(-1))
        prepared = _prepared[key] = launcher.run, allocator([BINS], torch.int64, x.device)
    launch, allocate = prepared
    if out is not None and out.is_contiguous() and not -out.nbytes < out.data_ptr() - x.data_ptr() < length:
        counts = out
        torch.autograd.graph.increment_version(out)  # so that autograd notices, if it saved the old values
    else:
        counts = allocate()
    launch(x, counts)
    if repeats != 1:
        counts *= repeats
    return counts if out is None or out is counts else out.copy_(counts)


def _packed(x: Tensor) -> tuple[Tensor, int]:
    """x's elements in memory order, and how often expanding repeats each. Only gaps or overlaps cost a copy."""
    axes = sorted(zip(x.stride(), x.shape, strict=True), reverse=True)
    stored = x.as_strided([size for stride, size in axes if stride], [stride for stride, _ in axes if stride])
    return stored.contiguous(), math.prod(size for stride, size in axes if not stride)


def _describe(given: Any) -> str:
    if not isinstance(given, Tensor):
        return type(given).__name__
    layout = "" if given.layout == torch.strided else f" ({given.layout})"
    return f"{given.dtype} of shape {list(given.shape)}{layout}"


def _fake(x: Tensor) -> Tensor:
    return x.new_empty(BINS, dtype=torch.int64)


def _vmap(info: Any, in_dims: tuple[int], x: Tensor) -> tuple[Tensor, int]:
    rows = [_registered(sample) for sample in x.unbind(in_dims[0])]
    return torch.stack(rows) if rows else x.new_empty((0, BINS), dtype=torch.int64), 0


_registered = register("histogram(Tensor x) -> Tensor", _run, _fake, vmap=_vmap)
