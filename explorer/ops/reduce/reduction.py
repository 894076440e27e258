"""One call's request, and what torch would answer to it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

ARITHMETIC = ("sum", "mean", "prod")
LOGICAL = ("any", "all")
SEVERAL_DIMS = (*ARITHMETIC, *LOGICAL, "amin", "amax")
INDEX_ONLY = ("argmin", "argmax")
WITH_INDICES = ("min.dim", "max.dim")
HALVES = (torch.float16, torch.bfloat16)
FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)

Dim = int | Sequence[int] | None


class Reduction(NamedTuple):
    """After `name`, the fields are the registered ops' arguments, in order."""

    name: str
    dim: Dim = None
    keepdim: bool = False
    dtype: torch.dtype | None = None
    accumulate: str = "auto"

    def axes(self, ndim: int) -> tuple[int, ...]:
        """The reduced dims, counted from the front. A 0-d tensor has none, though dim may be 0 or -1."""
        named = self.dim if self.dim is None or isinstance(self.dim, Sequence) else (self.dim,)
        if named is None or not (named or self.name in LOGICAL):
            return tuple(range(ndim))
        limit = max(ndim, 1)
        for dim in named:
            if not -limit <= dim < limit:
                raise IndexError(
                    f"Dimension out of range (expected to be in range of [{-limit}, {limit - 1}], but got {dim})"
                )
        axes = sorted(dim % limit for dim in named)
        for axis in axes:
            if axes.count(axis) > 1:
                raise RuntimeError(f"dim {axis} appears multiple times in the list of dims")
        return tuple(axes) if ndim else ()

    def result_shape(self, shape: Sequence[int]) -> list[int]:
        axes = self.axes(len(shape))
        return [1 if dim in axes else size for dim, size in enumerate(shape) if self.keepdim or dim not in axes]

    def by_torch(self, x: Tensor) -> Any:
        return self.torch_function(x)(x)

    def torch_function(self, like: Tensor) -> Callable[[Tensor], Any]:
        """Returns torch's function, extended to float8, to argmin and argmax of bool, and to prod over several dims."""
        name, dim, keepdim, dtype, _ = self
        function = getattr(torch, name.removesuffix(".dim"))
        if like.dtype in FLOAT8:
            return self._of_upcast
        if name in ("min", "max"):
            return function
        if name in INDEX_ONLY and like.dtype == torch.bool:
            return lambda x: function(x.view(torch.uint8), dim, keepdim)
        if name not in ARITHMETIC:
            return lambda x: function(x, dim, keepdim)
        if dtype is None and like.is_cuda and like.dtype in HALVES:
            dtype = like.dtype  # The caller has already applied autocast.
        if name == "prod" and not isinstance(dim, int):
            return lambda x: self._product_of_several(x, dtype)
        return lambda x: function(x, dim, keepdim, dtype=dtype)

    def _of_upcast(self, x: Tensor) -> Any:
        result = self.by_torch(x.float())
        if self.name in WITH_INDICES:
            return result[0].to(x.dtype), result[1]
        return result if self.name in ARITHMETIC + LOGICAL + INDEX_ONLY else result.to(x.dtype)

    def _product_of_several(self, x: Tensor, dtype: torch.dtype | None) -> Tensor:
        product = torch.prod(as_rows(x, self.axes(x.dim())), -1, dtype=dtype)
        return product.reshape(self.result_shape(x.shape)).clone() if self.keepdim else product


def as_rows(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Returns the tensor with these axes moved to the end and flattened into one."""
    first = x.dim() - len(axes)
    return x.movedim(axes, tuple(range(first, x.dim()))).flatten(first) if axes else x.unsqueeze(-1)
