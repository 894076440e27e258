"""What a problem takes and gives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from explorer.model.case import Case, Shape, as_list
from explorer.model.config import plain
from explorer.model.dtypes import DTYPES, dtype_name

Dimension = str | int | Callable[[Case], int | Sequence[int]]


class Tensor:
    """A dimension is an axis or option name, a number, or a function of the case that gives one size or several.
    The dtype is the case's unless it is given, also as a function of the case."""

    reads = True
    writes = True

    def __init__(
        self,
        *dimensions: Dimension | Sequence[Dimension],
        dtype: object = None,
        optional: bool = False,
        checked: bool = True,
        strided: bool = False,
    ) -> None:
        self.dimensions: Sequence[Dimension] = [each for group in dimensions for each in as_list(group)]
        self.declared_dtype = dtype
        self.optional = optional  # An optional tensor may be None, which the kernel sees as a null pointer.
        self.checked = checked  # Some results rightly depend on the config, as partial sums do.
        self.strided = strided  # The plan then reads the strides, and other tensors are contiguous.

    def shape(self, case: Case) -> Shape:
        sizes: list[int] = []
        for dimension in self.dimensions:
            if isinstance(dimension, str):
                sizes.append(getattr(case, dimension))
            else:
                size = dimension(case) if callable(dimension) else dimension
                sizes += size if isinstance(size, Sequence) else [size]
        return tuple(map(plain, sizes))

    def dtype(self, case: Case) -> str:
        declared = self.declared_dtype(case) if callable(self.declared_dtype) else self.declared_dtype
        return case.dtype if declared is None else dtype_name(declared)

    def nbytes(self, case: Case) -> int:
        return math.prod(self.shape(case)) * DTYPES[self.dtype(case)].size


class Input(Tensor):
    """A tensor that is read, and never written."""

    writes = False


class Output(Tensor):
    """A tensor that is written whole. It starts uninitialised: a plan that adds into it begins with `Zero`."""

    reads = False


class InPlace(Tensor):
    """A tensor that is read and written. Every check and every timed sample starts from a fresh copy."""


@dataclass(frozen=True)
class Scalar:
    """A number that the caller passes. Sweeps, and calls that leave it out, use the default."""

    default: int | float | bool

    def __post_init__(self) -> None:
        vars(self)["default"] = plain(self.default)
