"""Whether a result is the expected one, in chunks, so that a huge output needs no huge temporaries.

A float passes within `absolute + relative * (|expected| + scale)`. The scale allows for sums that cancel, whose error
goes with their terms. Each element has its own, taken from how far it moves when the inputs are nudged, so a mask or
a huge column loosens no other element. It starts at zero and is widened only when a result needs it."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy
import torch

from explorer.measure.worker.changes import NUDGE
from explorer.model.problem import Tolerance

_CHUNK = 1 << 25
_SAMPLE = 1 << 16
_DEFAULT_RELATIVE = {torch.float64: 1e-10, torch.float32: 1e-4}
_ROUNDING_STEPS = 2  # The narrower types may be off by this many.
_SCALE_PER_MOVEMENT = 3 / NUDGE
_LINE = 8  # A row or column of this many elements shows its own size, to within this factor.
_LENIENCY = 2
_LOOSE = 0.1  # A relative tolerance of this size would catch nothing if it were doubled.


class Expected:
    def __init__(
        self,
        name: str,
        values: torch.Tensor,
        tolerance: Tolerance | float | None,
        lenient: bool = False,
        least_scale: float | None = None,
    ) -> None:
        """A `lenient` check looks only for gross faults, on inputs that the tolerance was not chosen for.
        Derived inputs also have a `least_scale`, and are never judged exactly."""
        self.name, self.values = name, values
        self._relative = self._absolute = 0.0
        self._lenient, self._least_scale = lenient, least_scale or 0.0
        self._scales: torch.Tensor | None = None
        self.has_scales = self.is_derived = least_scale is not None
        self.is_exact = tolerance in (0, Tolerance(0), Tolerance(0, 0)) and not self.is_derived  # Then ties count too.
        if values.is_floating_point():
            self._settle(tolerance)

    def mismatched(self, actual: torch.Tensor) -> torch.Tensor:
        """A boolean on the device, so that one synchronisation can fetch every verdict of a check."""
        flags = [bad.any() for _, bad in self._bad_by_chunk(actual, self._scales)]
        return flags[0] if len(flags) == 1 else torch.stack(flags).any()

    def may_pass(self, actual: torch.Tensor) -> bool:
        """Whether wider scales could make it pass."""
        return self.has_scales and not any(bad.any() for _, bad in self._bad_by_chunk(actual, self._widest_scale))

    def widen(self, up: torch.Tensor, down: torch.Tensor) -> None:
        """Takes the reference's results on inputs that were nudged one way, and then the other way."""
        kind = torch.float64 if self.values.itemsize == 8 else torch.float32
        movement = torch.empty(self.values.numel(), dtype=kind, device=self.values.device)
        for target, *chunks in zip(*(_chunks(each) for each in (movement, self.values, up, down)), strict=True):
            wanted, *others = (each.to(kind) for each in chunks)
            sides = [(each - wanted).abs_().nan_to_num_(0, 0, 0) for each in others]
            # A jump, as at the edge of a mask, shows on one side only.
            (torch.maximum if self._lenient else torch.minimum)(*sides, out=target)
        if self.values.is_floating_point():
            least = usual_size(movement.mul_(_SCALE_PER_MOVEMENT)) or usual_size(self.values)
            if self._lenient:
                movement.clamp_(min=max(least, self._least_scale))
            else:
                _raise_by_line(movement.view(self.values.shape), least)
            movement.clamp_(max=self._widest_scale)
        self._scales = movement if self._scales is None else torch.maximum(self._scales, movement, out=movement)

    def describe_mismatch(self, actual: torch.Tensor) -> str:
        # Scales are never measured for a result that fails even the widest, so that one is described under the widest.
        hopeless = self.has_scales and not self.may_pass(actual)
        scales = self._widest_scale if hopeless else self._scales
        found = [
            (start + int(bad.byte().argmax()), int(bad.sum())) for start, bad in self._bad_by_chunk(actual, scales)
        ]
        first = next(index for index, count in found if count)
        position = [int(each) for each in numpy.unravel_index(first, actual.shape)]
        got, wanted = (_shown(tensor.reshape(-1)[first]) for tensor in (actual, self.values))
        count = sum(count for _, count in found)
        return f"{self.name}{position or ''} is {got}, expected {wanted} ({count:,} of {actual.numel():,} differ)"

    def _settle(self, tolerance: Tolerance | float | None) -> None:
        limits = torch.finfo(self.values.dtype)
        default = _DEFAULT_RELATIVE.get(self.values.dtype, _ROUNDING_STEPS * limits.eps)
        if not isinstance(tolerance, Tolerance):
            tolerance = Tolerance(default if tolerance is None else tolerance)
        relative = max(tolerance.relative, default * self.has_scales)
        self.has_scales |= tolerance.absolute is None and relative > 0
        absolute = (tolerance.absolute or 0) + limits.smallest_normal * limits.eps * self.has_scales
        leniency = _LENIENCY if self._lenient and relative < _LOOSE else 1
        self._relative, self._absolute = relative * leniency, absolute * leniency

    @cached_property
    def _widest_scale(self) -> float:
        """In a strict check, this is the root mean square of the finite values."""
        if self._lenient:
            return torch.finfo(torch.float64 if self.values.itemsize == 8 else torch.float32).max / 4
        finite = (chunk.double().nan_to_num(0, 0, 0) for chunk in _chunks(self.values))
        norm = math.hypot(*(torch.linalg.vector_norm(chunk).item() for chunk in finite))
        return norm / math.sqrt(max(self.values.numel(), 1)) if math.isfinite(norm) else 0.0

    def _bad_by_chunk(
        self, actual: torch.Tensor, scales: torch.Tensor | float | None
    ) -> Iterator[tuple[int, torch.Tensor]]:
        for index, pair in enumerate(zip(_chunks(actual), _chunks(self.values), strict=True)):
            got, wanted = map(_comparable, pair)
            if self._relative or self._absolute:
                bad = ~torch.isclose(got, wanted, self._relative, self._absolute, equal_nan=True)
            elif got.is_floating_point():
                bad = (got != wanted) & ~(got.isnan() & wanted.isnan())
            else:
                bad = got != wanted
            if scales is not None:
                scale = scales if isinstance(scales, float) else _chunks(scales)[index]
                if got.is_floating_point():
                    allowed = self._absolute + self._relative * (wanted.abs() + scale)
                    bad &= ~(((got - wanted).abs() <= allowed) & wanted.isfinite() & got.isfinite())
                else:  # A whole number may be off by as much as a nudge moves it, as where two values nearly tie.
                    bad &= (got.double() - wanted.double()).abs().clamp_(min=1) > scale
            yield index * _CHUNK, bad


def _raise_by_line(scales: torch.Tensor, least: float) -> None:
    """Raises each scale to the least, but not in a row or column that is small throughout."""
    floor = scales.new_tensor(least)
    for axis, size in enumerate(scales.shape):
        if scales.numel() >= _LINE * size > 0:
            largest = scales.amax([other for other in range(scales.dim()) if other != axis], keepdim=True)
            floor = torch.minimum(floor, torch.where(largest > 0, _LINE * largest, least))
    scales.clamp_(min=floor)


def usual_size(values: torch.Tensor) -> float:
    """The size of the ordinary ones among the finite values that are not zero. Far larger ones do not count."""
    stride = values.numel() // (16 * _SAMPLE) + 1 | 1
    sizes = (_comparable(chunk[::stride]).abs() for chunk in _chunks(values))
    sample = torch.cat([each[(each > 0) & (each < math.inf)] for each in sizes])
    if not len(sample):
        return 0.0
    found = sample[:: len(sample) // _SAMPLE + 1].double().cpu().numpy()
    small, large = numpy.quantile(found, [1 / 64, 3 / 4], method="lower")
    ordinary = found[found <= 1024 * small] / small
    # Where most results are tiny, a formula such as 1 + erf(x) still errs by a share of the large ones.
    return float(max(small * math.sqrt(numpy.mean(ordinary**2)), min(large, 16) / 32))


def count_not_finite(values: torch.Tensor) -> int:
    return sum(int((~_comparable(chunk).isfinite()).sum()) for chunk in _chunks(values) if chunk.is_floating_point())


def _chunks(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return tensor.reshape(-1).split(_CHUNK)


def _shown(element: torch.Tensor) -> str:
    value = _comparable(element).item()
    return str(value) if element.dtype == torch.float64 or isinstance(value, int) else f"{value:.9g}"


def _comparable(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype == torch.bool:
        return tensor.view(torch.uint8)  # Otherwise a poisoned byte that was never written would read as True.
    return tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor
