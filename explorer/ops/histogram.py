"""The 256-bin histogram of bytes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from explorer.errors import InputError
from explorer.model import layouts
from explorer.runtime.choice import ChoiceCache
from explorer.runtime.dispatch import is_plain, register
from explorer.runtime.kernel import kernel
from explorer.runtime.memory import allocator

BINS = 256
MOST_ROWS = 65_535
LONGEST_PERIOD = 1 << 30
SPARSEST = 16  # A view with under one byte in this many is copied, since walking its gaps would take longer.

_prepared = ChoiceCache()


class _Prepared(NamedTuple):
    launch: Callable[[Tensor, Tensor], None]
    allocate: Callable[[], Tensor]
    span: int  # This counts the bytes from x's first element to its last.
    repeats: int  # Expanding repeats each element this many times.


def histogram(x: Tensor, out: Tensor | None = None) -> Tensor:
    """How often each value occurs in a uint8 tensor of any shape, as 256 int64 counts. They overwrite `out`."""
    if not isinstance(x, Tensor) or x.dtype != torch.uint8 or x.layout != torch.strided:
        raise InputError(f"histogram takes a dense uint8 tensor, not {_describe(x)}{_advice(x)}")
    if out is None:
        return _run(x) if is_plain(x) else _registered(x, 0)
    if not isinstance(out, Tensor) or out.dtype != torch.int64 or out.shape != (BINS,) or out.layout != torch.strided:
        raise InputError(f"out must be a dense int64 tensor of shape [{BINS}], not {_describe(out)}")
    if out.device != x.device:
        raise InputError(f"out is on {out.device}, and x is on {x.device}")
    if out.stride(0) == 0:
        raise InputError("out is expanded, so its bins share one address")
    if not (is_plain(x) and is_plain(out)):
        return out.copy_(_registered(x, 0))
    return _run(x, out)


def _run(x: Tensor, out: Tensor | None = None) -> Tensor:
    # Addresses are left out of the key, since every variant takes any.
    key = (x.numel(), x.device) if x.is_contiguous() else (x.shape, x.stride(), x.device)
    prepared = _prepared.get(key)
    if prepared is None:
        prepared = _prepared[key] = _prepare(x)
    launch, allocate, span, repeats = prepared
    if out is not None and out.is_contiguous() and not -out.nbytes < out.data_ptr() - x.data_ptr() < span:
        counts = out
        torch.autograd.graph.increment_version(out)  # Autograd must notice, if it saved the old values.
    else:
        counts = allocate()
    launch(x, counts)
    if repeats != 1:
        counts *= repeats
    return counts if out is None or out is counts else out.copy_(counts)


def _prepare(x: Tensor) -> _Prepared:
    sizes, strides = _stored_axes(x)
    stored = math.prod(sizes)
    span = layouts.span(sizes, strides)
    launch: Callable[[Tensor, Tensor], None]
    match sizes, strides:
        case [_], [1]:
            launch = kernel("histogram").specialise(x.as_strided(sizes, strides)).run
        case [_, run], [period, 1] if run < period <= min(run * SPARSEST, LONGEST_PERIOD):
            launch = kernel("histogram_rows").specialise(x.as_strided([1, span], [span, 1]), period=period, run=run).run
        case _:
            count = kernel("histogram").specialise(x.new_empty(stored)).run
            launch = lambda x, counts: count(x.as_strided(sizes, strides).contiguous(), counts)  # noqa: E731
    return _Prepared(launch, allocator([BINS], torch.int64, x.device), span, x.numel() // stored if stored else 1)


def _stored_axes(x: Tensor) -> tuple[list[int], list[int]]:
    """The fewest sizes and strides that reach x's elements in memory order, unexpanded. The last stride is 1."""
    sizes, strides = [min(x.numel(), 1)], [1]
    for stride, size in sorted(zip(x.stride(), x.shape, strict=True)) if x.numel() else []:
        if stride == sizes[0] * strides[0]:
            sizes[0] *= size
        elif stride and size > 1:
            sizes, strides = [size, *sizes], [stride, *strides]
    return sizes, strides


def _run_batch(x: Tensor, batch_dims: int) -> Tensor:
    """A histogram for each index into the first `batch_dims` axes."""
    if not batch_dims:
        return _run(x)
    counts = _fake(x, batch_dims)
    if counts.numel():
        rows = x.contiguous().view(counts.numel() // BINS, -1)
        for some, their_counts in zip(rows.split(MOST_ROWS), counts.view(-1, BINS).split(MOST_ROWS), strict=True):
            kernel("histogram_rows")(some, counts=their_counts)
    return counts


def _describe(given: Any) -> str:
    if not isinstance(given, Tensor):
        return type(given).__name__
    layout = "" if given.layout == torch.strided else f" ({given.layout})"
    return f"{given.dtype} of shape {list(given.shape)}{layout}"


def _advice(given: Any) -> str:
    if not isinstance(given, Tensor) or given.dtype == torch.uint8:
        return ""
    if given.itemsize == 1:
        return ": x.view(torch.uint8) counts its bytes, with no copy"
    return ": convert values from 0 to 255 with x.to(torch.uint8), and count others with torch.bincount or torch.histc"


def _fake(x: Tensor, batch_dims: int) -> Tensor:
    return x.new_empty((*x.shape[:batch_dims], BINS), dtype=torch.int64)


def _vmap(info: Any, in_dims: tuple[int, None], x: Tensor, batch_dims: int) -> tuple[Tensor, int]:
    return _registered(x.movedim(in_dims[0], 0), batch_dims + 1), 0


_registered = register("histogram(Tensor x, int batch_dims) -> Tensor", _run_batch, _fake, vmap=_vmap)
