"""Whether a result is the expected one, in chunks, so that a huge output needs no huge temporaries."""

import math
from collections.abc import Iterator

import numpy
import torch

from explorer.model.problem import Tolerance

_CHUNK = 1 << 25
_DEFAULT_RELATIVE = {torch.float64: 1e-10, torch.float32: 1e-4}
_ROUNDING_STEPS = 2  # what the narrower types may be off by


class Expected:
    def __init__(self, name: str, values: torch.Tensor, tolerance: Tolerance | float | None) -> None:
        self.name = name
        self.values = values
        self.relative = self.absolute = 0.0
        if values.is_floating_point():
            self._settle(tolerance)

    def mismatched(self, actual: torch.Tensor) -> torch.Tensor:
        """A boolean on the device, so that one synchronisation can fetch every verdict of a check."""
        flags = [bad.any() for _, bad in self._bad_by_chunk(actual)]
        return flags[0] if len(flags) == 1 else torch.stack(flags).any()

    def describe_mismatch(self, actual: torch.Tensor) -> str:
        found = [(start + int(bad.byte().argmax()), int(bad.sum())) for start, bad in self._bad_by_chunk(actual)]
        first = next(index for index, count in found if count)
        position = [int(each) for each in numpy.unravel_index(first, actual.shape)]
        got, wanted = (self._shown(tensor.reshape(-1)[first]) for tensor in (actual, self.values))
        count = sum(count for _, count in found)
        return f"{self.name}{position or ''} is {got}, expected {wanted} ({count:,} of {actual.numel():,} differ)"

    def _settle(self, tolerance: Tolerance | float | None) -> None:
        limits = torch.finfo(self.values.dtype)
        if tolerance is None:
            tolerance = _DEFAULT_RELATIVE.get(self.values.dtype, _ROUNDING_STEPS * limits.eps)
        if not isinstance(tolerance, Tolerance):
            tolerance = Tolerance(tolerance)
        self.relative = tolerance.relative
        if tolerance.absolute is not None:
            self.absolute = tolerance.absolute
        elif self.relative:
            # Scaled to the data: a fixed figure would pass anything where the values are tiny.
            self.absolute = self.relative * self._typical_size() + limits.smallest_normal * limits.eps

    def _typical_size(self) -> float:
        """The root mean square of the finite values."""
        finite = (chunk.double().nan_to_num(0, 0, 0) for chunk in self.values.reshape(-1).split(_CHUNK))
        norm = math.hypot(*(torch.linalg.vector_norm(chunk).item() for chunk in finite))
        return norm / math.sqrt(max(self.values.numel(), 1)) if math.isfinite(norm) else 0.0

    def _bad_by_chunk(self, actual: torch.Tensor) -> Iterator[tuple[int, torch.Tensor]]:
        chunks = zip(actual.reshape(-1).split(_CHUNK), self.values.reshape(-1).split(_CHUNK), strict=True)
        for index, pair in enumerate(chunks):
            got, wanted = map(self._comparable, pair)
            if self.relative or self.absolute:
                bad = ~torch.isclose(got, wanted, self.relative, self.absolute, equal_nan=True)
            elif got.is_floating_point():
                bad = (got != wanted) & ~(got.isnan() & wanted.isnan())
            else:
                bad = got != wanted
            yield index * _CHUNK, bad

    def _shown(self, element: torch.Tensor) -> str:
        value = self._comparable(element).item()
        return str(value) if element.dtype == torch.float64 or isinstance(value, int) else f"{value:.9g}"

    @staticmethod
    def _comparable(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dtype == torch.bool:
            return tensor.view(torch.uint8)  # or an unwritten, poisoned byte would read as True
        return tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor
