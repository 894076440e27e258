"""The reductions as `torch.ops.explorer.*`, for tracing, vmap and gradients."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy

from explorer.ops.reduce.gradients import differentiate
from explorer.ops.reduce.passes import each_tensor
from explorer.ops.reduce.recipes import run
from explorer.ops.reduce.reduction import (
    ARITHMETIC,
    INDEX_ONLY,
    LOGICAL,
    SEVERAL_DIMS,
    WITH_INDICES,
    Dim,
    Reduction,
    as_rows,
)
from explorer.runtime.dispatch import is_plain, register

_DIMS = "int[1]? dim=None, bool keepdim=False"
_SIGNATURES = {
    **dict.fromkeys(ARITHMETIC, f'(Tensor x, {_DIMS}, ScalarType? dtype=None, str accumulate="auto") -> Tensor'),
    **dict.fromkeys((*LOGICAL, "amin", "amax"), f"(Tensor x, {_DIMS}) -> Tensor"),
    **dict.fromkeys(INDEX_ONLY, "(Tensor x, int? dim=None, bool keepdim=False) -> Tensor"),
    **dict.fromkeys(WITH_INDICES, "(Tensor x, int dim, bool keepdim=False) -> (Tensor, Tensor)"),
    **dict.fromkeys(("min", "max"), "(Tensor x) -> Tensor"),
}


def through_dispatcher(
    name: str, x: Tensor, dim: Dim, keepdim: bool, dtype: torch.dtype | None = None, accumulate: str = "auto"
) -> Any:
    if not isinstance(x, (Tensor, Proxy)):
        raise TypeError(f"{name.removesuffix('.dim')}(): argument 'input' must be Tensor, not {type(x).__name__}")
    is_exotic = isinstance(x, Tensor) and (x.layout != torch.strided or x.is_nested or x.is_complex())
    if is_exotic or getattr(dtype, "is_complex", False):
        return Reduction(name, dim, keepdim, dtype).by_torch(x)  # No kernel takes these, and torch has their gradients.
    if name in ("min", "max"):
        return _OPS[name](x)
    if name in SEVERAL_DIMS and isinstance(dim, int):
        dim = (dim,)
    return _OPS[name](x, dim, keepdim, dtype, accumulate) if name in ARITHMETIC else _OPS[name](x, dim, keepdim)


def _real(name: str, x: Tensor, dim: Dim = None, *arguments: Any) -> Any:
    return run(name, x, tuple(dim) if isinstance(dim, list) else dim, *arguments)


def _fake(name: str, x: Tensor, *arguments: Any) -> Any:
    return each_tensor(lambda result: result.new_empty(result.shape), Reduction(name, *arguments).by_torch(x))


def _batched(name: str, _: Any, batch_dims: tuple[int, ...], x: Tensor, *arguments: Any) -> Any:
    reduction, x = Reduction(name, *arguments), x.movedim(batch_dims[0], 0)
    shape = [x.shape[0], *reduction.result_shape(x.shape[1:])]
    axes = tuple(axis + 1 for axis in reduction.axes(x.dim() - 1))
    if name in SEVERAL_DIMS and axes:
        return through_dispatcher(name, x, axes, *reduction[2:]), 0
    if len(axes) != 1:
        x, axes = as_rows(x, axes), (-1,)
    if name in ("min", "max"):
        name = f"a{name}"
    result = through_dispatcher(name, x, axes[0], *reduction[2:])
    return each_tensor(lambda each: each.reshape(shape), result), 0


def _autograd(name: str, x: Tensor, *arguments: Any) -> Any:
    if is_plain(x):  # In compiled code, this spares a second trip through the dispatcher.
        return _real(name, x, *arguments)
    return differentiate(_OPS[name], name, x, *arguments)


_OPS = {
    name: register(
        name + signature,
        partial(_real, name),
        partial(_fake, name),
        vmap=partial(_batched, name),
        autograd=None if name in LOGICAL + INDEX_ONLY else partial(_autograd, name),
    )
    for name, signature in _SIGNATURES.items()
}
