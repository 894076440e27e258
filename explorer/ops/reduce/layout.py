"""Sees a strided tensor as the kernels do: contiguous [outer, length, inner] blocks, reduced along the middle."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from math import prod

Block = tuple[int, int, int]


@dataclass(frozen=True)
class Layout:
    passes: list[Block]  # The first reads the tensor's memory, and each later one the result before it.
    repeats: int  # Each stored element counts this often, because a reduced dim is expanded.
    result_strides: list[int]  # The last pass leaves the result with these strides, by the input's dims.
    is_in_order: bool  # It is True if those strides are contiguous.


def lay_out(shape: Sequence[int], strides: Sequence[int], axes: Sequence[int]) -> Layout | None:
    """The tensor must not be empty. Returns None if its elements leave gaps, or overlap other than by `expand`."""
    long = [dim for dim, size in enumerate(shape) if size > 1]
    stored = sorted((dim for dim in long if strides[dim]), key=lambda dim: -strides[dim])
    if any(strides[dim] != stride for dim, stride in _dense_strides(shape, stored).items()):
        return None
    kept = [dim for dim in stored if dim not in axes]
    result_strides = _dense_strides(shape, kept)
    return Layout(
        passes=_passes([(shape[dim], dim in axes) for dim in stored]),
        repeats=prod(shape[dim] for dim in axes if not strides[dim]),
        result_strides=[result_strides.get(dim, 0) for dim in range(len(shape))],
        is_in_order=kept == [dim for dim in long if dim not in axes],
    )


def _dense_strides(shape: Sequence[int], order: list[int]) -> dict[int, int]:
    return {dim: prod(shape[later] for later in order[at + 1 :]) for at, dim in enumerate(order)}


def _passes(dims: list[tuple[int, bool]]) -> list[Block]:
    """A pass for each run of neighbouring reduced dims. The longest goes first, since it leaves the least behind."""
    runs = [(prod(size for size, _ in run), reduced) for reduced, run in groupby(dims, key=lambda dim: dim[1])]
    sizes = [size for size, _ in runs]
    passes = []
    for at in sorted((at for at, (_, reduced) in enumerate(runs) if reduced), key=lambda at: -sizes[at]):
        passes.append((prod(sizes[:at]), sizes[at], prod(sizes[at + 1 :])))
        sizes[at] = 1
    return passes or [(1, 1, prod(sizes))]
