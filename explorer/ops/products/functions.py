"""`ops.linear` and `ops.matmul`."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from explorer.errors import InputError
from explorer.ops.products.registered import registered
from explorer.ops.products.routes import by_torch, is_left_to_torch, is_served, route
from explorer.runtime.dispatch import is_plain

_ACTIVATIONS = None, "relu", "gelu", "swiglu"


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None) -> Tensor:
    """`activation(x @ weight.T + bias)`. With "swiglu", the weight holds the gate's rows and then as many up rows."""
    if activation is not None:
        _check_activation(weight, activation)
    if not _are_ordinary(x, weight, bias) or (not is_dynamo_compiling() and is_left_to_torch(x, weight, activation)):
        return by_torch(x, weight, bias, activation)
    x, weight, bias = _autocast(x, weight, bias)
    if is_plain(x) and is_plain(weight) and (bias is None or is_plain(bias)):
        if run := route(x, weight, bias, activation).run:
            return run(x, weight, bias)
    elif is_served(x, weight, bias):
        return registered(x, weight, bias, activation)
    return by_torch(x, weight, bias, activation)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`torch.matmul`. The kernels serve a 2-D `b`, with any batch dimensions in `a`."""
    return linear(a, b.T) if _are_ordinary(a, b) and _is_linear(a, b) else torch.matmul(a, b)


def _explain_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None) -> str:
    """The config that such a call gets, or that it goes to torch, and why."""
    if activation is not None:
        _check_activation(weight, activation)
    if not _are_ordinary(x, weight, bias):
        return "torch: a tensor is sparse, nested or of a subclass"
    x, weight, bias = _autocast(x, weight, bias)
    return route(x, weight, bias, activation).reason


def _explain_matmul(a: Tensor, b: Tensor) -> str:
    return _explain_linear(a, b.T) if _is_linear(a, b) else "torch: the kernels take a 2-D b that fits a"


vars(linear)["explain"], vars(matmul)["explain"] = _explain_linear, _explain_matmul


def _is_linear(a: Tensor, b: Tensor) -> bool:
    return b.dim() == 2 and a.shape[-1:] == b.shape[:1]


def _check_activation(weight: Tensor, activation: str) -> None:
    if activation not in _ACTIVATIONS:
        raise InputError(f"activation must be None, 'relu', 'gelu' or 'swiglu', not {activation!r}")
    if activation == "swiglu" and (weight.dim() != 2 or weight.shape[0] % 2):
        raise InputError(f"swiglu needs as many up rows as gate rows, and the weight's shape is {list(weight.shape)}")


def _are_ordinary(*tensors: Any) -> bool:
    """A subclass, such as a sharded or quantised weight, knows torch's ops and not ours."""
    for each in tensors:
        if each is not None and (
            (type(each) is not Tensor and type(each) is not Parameter) or each.layout != torch.strided or each.is_nested
        ):
            return False
    return tensors[0] is not None and tensors[1] is not None


def _autocast(x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    if not (x.is_cuda and torch.is_autocast_enabled("cuda")):
        return x, weight, bias
    dtype = torch.get_autocast_dtype("cuda")
    return [
        each.to(dtype) if each is not None and each.is_floating_point() and each.dtype != torch.float64 else each
        for each in (x, weight, bias)
    ]
