"""`torch.ops.explorer.linear`, for tracing, vmap and gradients."""

from typing import Any

import torch
from torch import Tensor

from explorer.ops.products.routes import activate, by_torch, route
from explorer.runtime.dispatch import differentiable, is_differentiated, is_plain, record_again, register
from explorer.torch_internals import SingleLevelFunction, below_autograd


def _real(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
    run = route(x, weight, bias, activation).run
    return run(x, weight, bias) if run else by_torch(x, weight, bias, activation).contiguous()


def _fake(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[0] // 2 if activation == "swiglu" else weight.shape[0]))


def _batched(info: Any, dims: tuple[int | None, ...], x: Any, weight: Any, bias: Any, activation: Any) -> Any:
    if dims[0] is not None and dims[1] is None and dims[2] is None:
        return registered(x.movedim(dims[0], 0), weight, bias, activation), 0
    x, weight, bias = (
        None if each is None else each.expand(info.batch_size, *each.shape) if dim is None else each.movedim(dim, 0)
        for each, dim in zip((x, weight, bias), dims, strict=False)
    )
    rows = x[:, None].flatten(1, -2)
    sums = rows @ weight.mT if bias is None else torch.baddbmm(bias[:, None], rows, weight.mT)
    return activate(sums.view(*x.shape[:-1], weight.shape[1]), activation), 0


def _autograd(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
    if not is_differentiated(x, weight, bias):
        with below_autograd():
            return registered(x, weight, bias, activation)
    with torch.no_grad():
        # The backward products have the same row lengths, so where torch takes this one it takes those too.
        is_torchs = (
            all(each is None or is_plain(each) for each in (x, weight, bias)) and not route(x, weight, bias, None).run
        )
    if is_torchs:
        return by_torch(x, weight, bias, activation)
    # The activation's derivative needs the sums, so here it is not fused.
    return activate(differentiable(Linear, x, weight, bias), activation)


class Linear(SingleLevelFunction):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # Each is needed only for the other's gradient.
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight if ctx.needs_input_grad[0] else None)
        ctx.save_for_forward(x, weight)
        return record_again(registered, x, weight, bias, None)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (x, weight), (of_x, of_weight, of_bias) = ctx.saved_tensors, ctx.needs_input_grad
        rows = _as_rows(gradient)
        return (
            registered(gradient, weight.T, None, None) if of_x else None,
            registered(rows.T, _as_rows(x).T, None, None) if of_weight else None,
            rows.sum(0) if of_bias else None,
        )

    @staticmethod
    def jvp(ctx: Any, of_x: Tensor, of_weight: Tensor, of_bias: Tensor | None) -> Tensor:
        x, weight = ctx.saved_tensors
        return registered(of_x, weight, of_bias, None) + registered(x, of_weight, None, None)


def _as_rows(tensor: Tensor) -> Tensor:
    return tensor[None].flatten(0, -2)


registered = register(
    "linear(Tensor x, Tensor weight, Tensor? bias, str? activation) -> Tensor",
    _real,
    _fake,
    vmap=_batched,
    autograd=_autograd,
)
