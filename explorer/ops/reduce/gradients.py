"""torch's derivatives of the reductions, backward and forward. They are written in torch's own ops, so they can be
differentiated again, and torch.compile fuses them."""

from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch import Tensor

from explorer.ops.reduce.reduction import FLOAT8, HALVES, WITH_INDICES, Reduction, as_rows
from explorer.runtime.dispatch import differentiable, is_differentiated, record_again
from explorer.torch_internals import SingleLevelFunction, below_autograd


def differentiate(op: Callable[..., Any], name: str, x: Tensor, *arguments: Any) -> Any:
    """An op's Autograd kernel."""
    if is_differentiated(x):
        return differentiable(Reduce, x, op, name, *arguments)
    with below_autograd():
        return op(x, *arguments)


class Reduce(SingleLevelFunction):
    @staticmethod
    def forward(ctx: Any, x: Tensor, op: Callable[..., Any], name: str, *arguments: Any) -> Any:
        result = record_again(op, x, *arguments)
        ctx.reduction, ctx.shape, ctx.dtype = Reduction(name, *arguments), x.shape, x.dtype
        ctx.result_dtype = x.dtype if name in WITH_INDICES else result.dtype
        saved: tuple[Tensor, ...] = ()
        if name in WITH_INDICES:
            saved = (result[1],)
            ctx.mark_non_differentiable(result[1])
        elif name not in ("sum", "mean"):
            saved = (x,) if name == "prod" else (x, result)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, *_: Any) -> Any:
        name, axes = ctx.reduction.name, ctx.reduction.axes(len(ctx.shape))
        gradient = _with_axes_kept(ctx, _computable(gradient))
        if name in WITH_INDICES and axes:
            gradient = gradient.new_zeros(ctx.shape).scatter(
                axes[0], _with_axes_kept(ctx, *ctx.saved_tensors), gradient
            )
        elif name not in WITH_INDICES:
            gradient = _weighted(ctx, gradient)
        return gradient.to(ctx.dtype).expand(ctx.shape), *[None] * (len(ctx.needs_input_grad) - 1)

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Any:
        if not ctx.result_dtype.is_floating_point:
            return None
        axes, shape = ctx.reduction.axes(len(ctx.shape)), ctx.reduction.result_shape(ctx.shape)
        tangent = _computable(tangent.to(ctx.result_dtype))
        if ctx.reduction.name in WITH_INDICES:
            picked = tangent.gather(axes[0] if axes else 0, _with_axes_kept(ctx, *ctx.saved_tensors))
            return picked.reshape(shape).to(ctx.result_dtype), None
        wide = tangent.float() if tangent.dtype in HALVES else tangent
        return _weighted(ctx, wide).sum(axes).reshape(shape).to(ctx.result_dtype)


def _weighted(ctx: Any, change: Tensor) -> Tensor:
    """`change` times the derivative of its result by each element."""
    name, axes = ctx.reduction.name, ctx.reduction.axes(len(ctx.shape))
    if name == "sum":
        return change
    if name == "mean":
        return change / prod(ctx.shape[axis] for axis in axes)
    if name == "prod":
        return change * _product_of_the_others(ctx.saved_tensors[0].to(ctx.result_dtype), axes)
    x, result = map(_computable, ctx.saved_tensors)
    ties = x == _with_axes_kept(ctx, result)
    if name in ("min", "max"):  # Where the result is NaN, amin's gradient is NaN, and min's goes to the NaNs.
        ties = ties | x.isnan()
    return change / ties.sum(axes, keepdim=True) * ties


def _product_of_the_others(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Uses running products in both directions, since dividing the whole product would fail at a zero."""
    rows = as_rows(x.float() if x.dtype in HALVES else x, axes)
    ones = rows.new_ones([*rows.shape[:-1], 1])
    before = torch.cat([ones, rows], -1).cumprod(-1)[..., :-1]
    after = torch.cat([ones, rows.flip(-1)], -1).cumprod(-1)[..., :-1].flip(-1)
    order = [dim for dim in range(x.dim()) if dim not in axes] + list(axes)
    return (
        (before * after).reshape([x.shape[dim] for dim in order]).permute([order.index(dim) for dim in sorted(order)])
    )


def _with_axes_kept(ctx: Any, result: Tensor) -> Tensor:
    return result.reshape(ctx.reduction._replace(keepdim=True).result_shape(ctx.shape))


def _computable(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in FLOAT8 else tensor
