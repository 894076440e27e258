"""Whether a product goes to explorer's kernels or to torch, which calls cuBLAS."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from explorer.errors import InputError
from explorer.ops.products.expectations import is_expected_to_win
from explorer.runtime.choice import ChoiceCache, tuned_configs
from explorer.runtime.kernel import is_emulating, kernel
from explorer.runtime.memory import allocator

HALVES = torch.bfloat16, torch.float16
_routes, _left_to_torch = ChoiceCache(), ChoiceCache()


class Route(NamedTuple):
    run: Callable[[Tensor, Tensor, Tensor | None], Tensor] | None  # It is None for torch.
    reason: str


_BY_CUBLAS = Route(None, "torch: cuBLAS is expected to be as fast")


def activate(sums: Tensor, activation: str | None) -> Tensor:
    if activation == "swiglu":
        gate, up = sums.chunk(2, dim=-1)
        return functional.silu(gate) * up
    return getattr(functional, activation)(sums) if activation else sums


def by_torch(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
    return activate(functional.linear(x, weight, bias), activation)


def is_served(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Whether the kernels take such tensors. torch gets all others, and raises its own errors for those that misfit."""
    return (
        x.dtype in HALVES
        and (x.is_cuda or (x.is_cpu and is_emulating()))
        and all(each is None or (each.dtype == x.dtype and each.device == x.device) for each in (weight, bias))
        and weight.dim() == 2
        and x.shape[-1:] == weight.shape[1:]
        and (bias is None or bias.shape == weight.shape[:1])
    )


def is_left_to_torch(x: Tensor, weight: Tensor, activation: str | None) -> bool:
    """Whether an earlier call with these sizes went to cuBLAS. Most calls end here, so it must be quick."""
    return (x.shape, x.stride(), weight.shape, weight.stride(), activation) in _left_to_torch


def route(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Route:
    key = _traits(x), _traits(weight), bias is not None and _traits(bias), activation
    if (found := _routes.get(key)) is None:
        found = _routes[key] = _choose(x, weight, bias, activation)
    return found


def _traits(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device(), tensor.data_ptr() % 16


def _choose(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Route:
    if not is_served(x, weight, bias):
        return Route(None, "torch: the kernels take float16 or bfloat16 on a GPU, a 2-D weight and a 1-D bias")
    if not (x.numel() and weight.numel()):
        return Route(None, "torch: a tensor is empty")
    keywords, (order_x, order_weight) = keywords_of(x, weight, bias, activation), map(order, (x, weight))
    m, n, k, layout = map(keywords.__getitem__, ("m", "n", "k", "layout"))
    is_hopper = x.is_cpu or torch.cuda.get_device_capability(x.device) == (9, 0)
    is_dense, address = bool(order_x and order_weight), x.data_ptr() | weight.data_ptr()
    is_expected = is_hopper and is_expected_to_win(m, n, k, layout, activation, address, is_dense)
    # Choosing a config takes a millisecond, which a call that goes to torch anyway should not wait for.
    if not is_expected and not (is_dense and (m, n, k) in _swept_shapes()):
        if address % 16 == 0:
            _left_to_torch[x.shape, x.stride(), weight.shape, weight.stride(), activation] = True
        return _BY_CUBLAS

    product, operands = kernel("matmul"), (stored(x), stored(weight), None if bias is None else bias.contiguous())
    try:
        _, choice = product.choose(*operands, **keywords)
    except InputError as error:
        return Route(None, f"torch: {error}")
    if is_dense and (best := choice.best) and best.time_us and (theirs := best.rivals_us.get("torch")):
        if theirs < best.time_us:
            return Route(None, f"torch: it was measured at {theirs:.1f} µs, and the best config at {best.time_us:.1f}")
    elif not is_expected:
        return _BY_CUBLAS
    launch = product.specialise(*operands, **keywords).run
    allocate = allocator((*x.shape[:-1], n // 2 if activation == "swiglu" else n), x.dtype, x.device)

    def run(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        result = allocate()
        x, weight = x if order_x else x.contiguous(), weight if order_weight else weight.contiguous()
        launch(x, weight, None if bias is None else bias.contiguous(), result)
        return result

    return Route(run, str(choice))


def keywords_of(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> dict[str, Any]:
    """The axes and options of a product that is served, and not empty."""
    n, k = weight.shape
    layout = ("t" if order(x) == "columns" else "n") + ("n" if order(weight) == "columns" else "t")
    options = {"layout": layout, "biased": bias is not None, "activation": activation or "none"}
    return {"m": x.numel() // k, "n": n, "k": k, **options}


def order(tensor: Tensor) -> str | None:
    """Whether the tensor is stored by rows or by columns. It is None for one that must be copied."""
    return "rows" if tensor.is_contiguous() else "columns" if tensor.dim() == 2 and tensor.T.is_contiguous() else None


def stored(tensor: Tensor) -> Tensor:
    """The matrix that the kernel is given."""
    return tensor.T if order(tensor) == "columns" else tensor.contiguous().view(-1, tensor.shape[-1])


def _swept_shapes() -> set[tuple[int, ...]]:
    if (shapes := _routes.get("swept shapes")) is None:
        shapes = _routes["swept shapes"] = {tuple(best.shape) for best in tuned_configs() if best.problem == "matmul"}
    return shapes
