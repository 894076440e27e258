"""A problem at one shape, dtype and set of options."""

import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from explorer.errors import InputError
from explorer.model.config import Value
from explorer.model.dtypes import DTYPES

Shape = tuple[int, ...]
MAX_SIZE = 1 << 62


@dataclass(frozen=True)
class Case:
    """Axes and options read as attributes. Inside a plan, so do the problem's arguments and `device`."""

    problem: str
    shape: Shape
    dtype: str
    axes: Mapping[str, int]
    options: Mapping[str, Value]
    bound: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        vars(self).update(**self.axes, **self.options, **self.bound)

    def __getattr__(self, name: str) -> Any:
        known = [each for group in ("axes", "options", "bound") for each in vars(self).get(group, ())]
        raise AttributeError(f"the case has no {name!r}; it has {', '.join(known)}")

    @property
    def identity(self) -> tuple[Shape, str]:
        return self.shape, str(self)

    @property
    def itemsize(self) -> int:
        return DTYPES[self.dtype].size

    @property
    def torch_dtype(self) -> Any:
        import torch

        return getattr(torch, self.dtype)

    def __str__(self) -> str:
        sizes = " ".join(f"{axis}={size}" for axis, size in self.axes.items())
        options = "".join(f" {name}={value}" for name, value in self.options.items())
        return f"{self.problem} {sizes} {self.dtype}{options}"


def as_list(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def shape_text(shape: Iterable[int]) -> str:
    return ",".join(map(str, shape))


def parse_shape(shape: object) -> Shape:
    """Sizes from `128,4096`, `128x4096`, `(128, 2^12)`, one integer or a sequence of them."""
    if isinstance(shape, str):
        parts: list[Any] = re.split(r"\s*[,xX×]\s*|\s+", shape.strip().strip("()[]").strip().removesuffix(","))
    else:
        parts = list(shape) if isinstance(shape, Iterable) else [shape]
    try:
        sizes = tuple(_size(part) if isinstance(part, str) else operator.index(part) for part in parts)
    except (TypeError, ValueError):
        raise InputError(f"{shape!r} is not a shape: write whole numbers, as in 128,4096,4095") from None
    if not all(0 <= size < MAX_SIZE for size in sizes):
        raise InputError(f"{shape!r} is not a shape: a size must be at least 0 and under 2^62")
    return sizes


def _size(text: str) -> int:
    power = re.fullmatch(r"(\d{1,9})(?:\^|\*\*)(\d\d?)", text)
    return int(power[1]) ** int(power[2]) if power else int(text)
