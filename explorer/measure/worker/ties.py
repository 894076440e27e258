"""Where values tie, an arg-max or a top-k has several right answers."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch


def tie_breaks(operands: Mapping[str, Any], actual: torch.Tensor, expected: torch.Tensor) -> Iterator[dict[str, Any]]:
    """Operands that differ by less than one rounding step, in favour of the elements that `actual` picks.
    There are some only where it and `expected` could both be indices into an input, and pick equal values."""
    if actual.is_floating_point() or actual.dtype == torch.bool:
        return
    for name, tensor in operands.items():
        for values, axis in _axes(tensor, actual.shape) if torch.is_tensor(tensor) else ():
            shape = (*values.shape[:axis], -1, *values.shape[axis + 1 :])
            picked, wanted = actual.long().view(shape), expected.long().view(shape)
            if not all(0 <= each.min() <= each.max() < values.shape[axis] for each in (picked, wanted)):
                continue
            bits = values.view(torch.uint8) if values.itemsize == 1 else values  # torch gathers no 8-bit floats.
            if torch.equal(bits.gather(axis, picked), bits.gather(axis, wanted)):
                for sign in (1, -1):
                    yield {**operands, name: _favouring(values, axis, picked, sign).view(tensor.shape)}


def _axes(tensor: torch.Tensor, indices: torch.Size) -> Iterator[tuple[torch.Tensor, int]]:
    """The axes along which indices of that shape could point. A flat index points into the flattened tensor."""
    shape = tensor.shape
    for axis in range(len(shape)) if tensor.numel() and tensor.dtype != torch.bool else ():
        others = shape[:axis] + shape[axis + 1 :]
        if indices == others or (len(indices) == len(shape) and indices[:axis] + indices[axis + 1 :] == others):
            yield tensor, axis
    if len(shape) > 1 >= len(indices) and tensor.numel():
        yield tensor.view(-1), 0


def _favouring(values: torch.Tensor, axis: int, picked: torch.Tensor, sign: int) -> torch.Tensor:
    """The first pick moves most, so that the order of the picks decides every tie among them."""
    wide = values.double().nan_to_num(torch.nan, 2.0**1000, -(2.0**1000))
    step: Any = 0.25
    if values.is_floating_point():
        limits = torch.finfo(values.dtype)
        step = wide.gather(axis, picked).abs().clamp_(min=limits.smallest_normal) * max(limits.eps / 8, 2.0**-40)
    count = picked.shape[axis]
    ranks = torch.arange(count, 0, -1, device=wide.device).view(-1, *[1] * (wide.dim() - axis - 1))
    return wide.scatter_add_(axis, picked, (sign * step * ranks.double() / count).expand(picked.shape))
