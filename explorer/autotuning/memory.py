"""The memory that a call's tensors span. Tensors that overlap share a buffer, so their copies overlap too."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from explorer.backends.triton.steps import View, is_descriptor, mapped
from explorer.model.dtypes import DTYPES
from explorer.model.plan import MAX_ALIGNMENT
from explorer.model.problem import TAKEN_BY_CASE

_WHOLE_NUMBERS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}


@dataclass
class Buffer:
    tensors: list[tuple[str, torch.Tensor]]  # Each has the name of its parameter.
    start: int
    end: int

    @property
    def origin(self) -> int:
        """Triton compiles for each tensor's alignment, so a copy must keep that."""
        return self.start - self.start % MAX_ALIGNMENT

    @property
    def largest(self) -> torch.Tensor:
        return max((tensor for _, tensor in self.tensors), key=_span)

    @property
    def dtype(self) -> str:
        name = dtype_text(self.largest)
        return name if name in DTYPES else _WHOLE_NUMBERS[min(self.largest.itemsize, 8)]

    @property
    def shape(self) -> tuple[int, ...]:
        """It is the tensor's own where it can be, so that a wrong element has the index that the caller knows."""
        tensor, nbytes, itemsize = self.largest, self.end - self.origin, DTYPES[self.dtype].size
        is_whole = tensor.is_contiguous() and (tensor.nbytes, tensor.itemsize) == (nbytes, itemsize)
        return tuple(tensor.shape) if is_whole else (-(-nbytes // itemsize),)

    def copy(self, device: torch.device | str) -> torch.Tensor:
        copied = torch.zeros(self.shape, dtype=getattr(torch, self.dtype), device=device)
        for _, tensor in self.tensors:
            span = torch.empty(0, dtype=torch.uint8, device=tensor.device)
            span.set_(tensor.untyped_storage(), tensor.storage_offset() * tensor.itemsize, [_span(tensor)], [1])
            copied.view(-1).view(torch.uint8)[tensor.data_ptr() - self.origin :][: len(span)].copy_(span)
        return copied


class Memory:
    def __init__(self, args: Mapping[str, Any]) -> None:
        tensors, found = list(tensors_in(args)), list[Buffer]()
        for name, tensor in sorted(tensors, key=lambda each: each[1].data_ptr()):
            start, end = tensor.data_ptr(), tensor.data_ptr() + _span(tensor)
            if not found or start >= found[-1].end:
                found.append(Buffer([], start, end))
            found[-1].tensors.append((name, tensor))
            found[-1].end = max(found[-1].end, end)
        self.buffers: dict[str, Buffer] = {}  # They come in the order of the parameters, and take their names.
        self._names: dict[int, str] = {}
        for name, tensor in tensors:
            if id(tensor) not in self._names:
                buffer = next(each for each in found if any(held is tensor for _, held in each.tensors))
                while name in TAKEN_BY_CASE or name in self.buffers:
                    name += "_"
                self.buffers[name] = buffer
                self._names |= {id(held): name for _, held in buffer.tensors}

    def copy(self, device: torch.device | str) -> dict[str, torch.Tensor]:
        return {name: buffer.copy(device) for name, buffer in self.buffers.items()}

    def stand_in(self, value: Any) -> Any:
        """A tensor's place in the buffers. Any other value stays as it is."""
        if (tensor := _tensor(value)) is None:
            return value
        name = self._names.get(id(tensor)) or self._holder(tensor)
        offset, reinterpreted = tensor.data_ptr() - self.buffers[name].origin, "" if tensor is value else value.dtype
        layout = tuple(tensor.shape), tensor.stride()
        return View(name, dtype_text(tensor), offset, MAX_ALIGNMENT, *layout, str(reinterpreted))

    def stand_ins(self, args: Mapping[str, Any]) -> dict[str, Any]:
        return {name: mapped(arg, self.stand_in) for name, arg in args.items()}

    def _holder(self, tensor: torch.Tensor) -> str:
        """A hook or a heuristic may pass on a part of an argument."""
        for name, buffer in self.buffers.items():
            if buffer.start <= tensor.data_ptr() <= buffer.end - _span(tensor):
                return name
        raise ValueError("a hook or a heuristic gives the kernel a tensor that the call does not pass")


def tensors_in(args: Mapping[str, Any]) -> Iterator[tuple[str, torch.Tensor]]:
    for name, arg in args.items():
        if isinstance(arg, tuple):
            yield from (found for each in arg for found in tensors_in({name: each}))
        elif (tensor := _tensor(arg.base if is_descriptor(arg) else arg)) is not None:
            yield name, tensor


def dtype_text(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _tensor(value: Any) -> torch.Tensor | None:
    """`triton.reinterpret` wraps a tensor as its `base`."""
    held = value if isinstance(value, torch.Tensor) else getattr(value, "base", None)
    return held if isinstance(held, torch.Tensor) else None


def _span(tensor: torch.Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.itemsize if tensor.numel() else 0
