"""Device memory that shows whether a kernel wrote where it should not."""

import math

import torch

from explorer.model.case import Shape
from explorer.model.layouts import span

GUARD_BYTES = 16_384
_CHECKSUM_WORDS = 1023  # It is odd, so that the same change to every word cannot cancel out.


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.reshape(-1).view(torch.uint8)


class GuardedTensor:
    """A tensor between two guard bands. `offset` moves its start off the allocator's alignment."""

    def __init__(
        self, shape: Shape, dtype: torch.dtype, device: str, guard: int, offset: int = 0, strides: Shape | None = None
    ) -> None:
        nbytes = (span(shape, strides) if strides else math.prod(shape)) * dtype.itemsize
        self.raw = torch.empty(2 * guard + offset + nbytes, dtype=torch.uint8, device=device)
        self.bytes = self.raw[guard + offset : guard + offset + nbytes]
        elements = self.bytes.view(dtype)
        self.tensor = elements.as_strided(shape, strides) if strides else elements.view(shape)
        self.address = self.raw.data_ptr() + guard + offset
        self._bands = self.raw.as_strided((2, guard), (guard + nbytes, 1), offset)
        self._poison = 0

    def poison(self, byte: int) -> None:
        """Fills the tensor and its guard bands."""
        self._poison = byte
        self.raw.fill_(byte)

    def bands_damaged(self) -> torch.Tensor:
        return (self._bands != self._poison).any()


class Checksum:
    """Stands in for a copy of memory that must not change, at a thousandth of its size."""

    def __init__(self, tensor: torch.Tensor) -> None:
        data = as_bytes(tensor)
        whole = 0 if data.storage_offset() % 8 else len(data) - len(data) % (8 * _CHECKSUM_WORDS)
        self._rows = data[:whole].view(torch.int64).view(-1, _CHECKSUM_WORDS) if whole else None
        self._rest = data[whole:].view(torch.uint8)
        self._taken = self._take()

    def changed(self) -> torch.Tensor:
        return (self._take() != self._taken).any()

    def matches(self, other: torch.Tensor) -> bool:
        return torch.equal(Checksum(other)._taken, self._taken)

    def _take(self) -> torch.Tensor:
        return self._rest.clone() if self._rows is None else torch.cat([as_bytes(self._rows.sum(1)), self._rest])
