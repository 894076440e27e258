"""Whether a product goes to explorer's kernels or to torch, which calls cuBLAS."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from explorer.errors import InputError
from explorer.model.case import Case
from explorer.runtime.choice import Choice, ChoiceCache
from explorer.runtime.kernel import is_emulating, kernel
from explorer.runtime.memory import allocator

HALVES = torch.bfloat16, torch.float16
_routes = ChoiceCache()


class Route(NamedTuple):
    run: Callable[[Tensor, Tensor, Tensor | None], Tensor] | None  # It is None for torch.
    reason: str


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
    (n, k), is_flipped = (
        weight.shape,
        [each.dim() == 2 and not each.is_contiguous() and each.T.is_contiguous() for each in (x, weight)],
    )
    m, layout = x.numel() // k, "nt"[is_flipped[0]] + "tn"[is_flipped[1]]
    is_dense = [flipped or each.is_contiguous() for flipped, each in zip(is_flipped, (x, weight), strict=True)]
    options = {"layout": layout, "biased": bias is not None, "activation": activation or "none"}
    # A launcher reads only shapes and addresses from these, so a copy's stand-in needs no values.
    a, b = (
        (each.T if flipped else each.view(-1, k)) if dense else each.new_empty(each.numel() // k, k)
        for each, flipped, dense in zip((x, weight), is_flipped, is_dense, strict=True)
    )
    operands, product = (a, b, None if bias is None else bias.contiguous()), kernel("matmul")
    try:
        case, choice = product.choose(*operands, m=m, n=n, k=k, **options)
    except InputError as error:
        return Route(None, f"torch: {error}")
    if doubt := _why_torch(case, choice, all(is_dense)):
        return Route(None, f"torch: {doubt}")
    launch = product.specialise(*operands, m=m, n=n, k=k, **options).run
    allocate = allocator((*x.shape[:-1], n // 2 if activation == "swiglu" else n), x.dtype, x.device)
    copies_x, copies_weight = (not dense for dense in is_dense)

    def run(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        result = allocate()
        x, weight = x.contiguous() if copies_x else x, weight.contiguous() if copies_weight else weight
        launch(x, weight, None if bias is None else bias.contiguous(), result)
        return result

    return Route(run, str(choice))


def _why_torch(case: Case, choice: Choice, is_dense: bool) -> str | None:
    if is_dense and (best := choice.best) and best.time_us and (theirs := best.rivals_us.get("torch")):
        return (
            f"it was measured at {theirs:.1f} µs, and the best config at {best.time_us:.1f}"
            if theirs < best.time_us
            else None
        )
    return None if is_expected_to_win(case, is_dense) else "cuBLAS is expected to be as fast"


def is_expected_to_win(case: Case, is_dense: bool) -> bool:
    if case.device.arch != 90:
        return False
    rows = case.m if case.layout[0] == "t" else case.k, case.k if case.layout[1] == "t" else case.n, case.n
    is_misaligned = any(size % 8 for size in rows) or min(case.a.alignment, case.b.alignment) < 16
    return is_misaligned and 2 * case.m * case.n * case.k >= 1e8
