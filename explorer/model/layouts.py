"""The ways that a strided input lies in memory when it is tuned and checked. Strides count elements."""

import math
from collections.abc import Callable, Sequence

from explorer.model.case import Shape

CONTIGUOUS = "contiguous"


def dense_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from the first to the last, gaps included."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def _reversed_up_to(shape: Shape, end: int) -> Shape:
    strides = dense_strides((*reversed(shape[:end]), *shape[end:]))
    return (*reversed(strides[:end]), *strides[end:])


LAYOUTS: dict[str, Callable[[Shape], Shape]] = {
    CONTIGUOUS: dense_strides,
    "sliced": lambda shape: dense_strides((*shape[:-1], *(3 * size for size in shape[-1:]))),  # A third of each row.
    "padded": lambda shape: dense_strides([size + 1 for size in shape]),
    "permuted": lambda shape: _reversed_up_to(shape, len(shape) - 1),
    "transposed": lambda shape: _reversed_up_to(shape, len(shape)),
    "stepped": lambda shape: tuple(2 * stride for stride in dense_strides(shape)),
}


def nearest_layout(shape: Shape, strides: Shape) -> str:
    """The layout whose tuned configs suit a caller's tensor best."""
    if strides == dense_strides(shape):
        return CONTIGUOUS
    if strides[-1] != 1:
        return "transposed" if 1 in strides else "stepped"
    if list(strides) != sorted(strides, reverse=True):
        return "permuted"
    return "sliced" if strides[-2] % 2 == shape[-1] % 2 else "padded"
