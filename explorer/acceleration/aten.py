"""The calls of torch's own ops that a built-in problem can serve."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from explorer.errors import InputError
from explorer.model.case import Case
from explorer.model.plan import MAX_ALIGNMENT
from explorer.model.problem import Problem
from explorer.ops.histogram import BINS
from explorer.ops.products.routes import is_served, keywords_of, order, stored
from explorer.ops.reduce.layout import lay_out
from explorer.ops.reduce.passes import problem_name
from explorer.ops.reduce.reduction import FLOAT8, Reduction
from explorer.runtime.call import read_call
from explorer.runtime.kernel import kernel


class ServedCall(NamedTuple):
    problem: str
    operands: tuple[Any, ...]  # These are views of the op's tensors, in the shapes that the problem has.
    keywords: dict[str, Any]
    result_shape: Sequence[int]
    pick: Callable[[tuple[Any, ...]], Any] = itemgetter(slice(1))  # It finds the operands in a later call's arguments.


def read(op: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[ServedCall, Case] | None:
    """Returns None for a call that only torch can serve, or that torch has an error for."""
    tensors = [each for each in (*arguments, *keywords.values()) if isinstance(each, Tensor)]
    if any(not each.numel() or each.is_neg() or each.data_ptr() % MAX_ALIGNMENT for each in tensors):
        return None
    try:
        served = OPS[op][1](*arguments, **keywords)
        return served and (served, read_call(kernel(served.problem).problem, served.operands, served.keywords).case)
    except (InputError, IndexError, RuntimeError):
        return None


def may_serve(op: str, problem: Problem, case: Case) -> bool:
    is_biased = case.options.get("biased", False)
    return (
        OPS[op][0] == problem.name
        and is_biased == op.startswith("addmm")
        and case.options.get("activation", "none") == "none"
    )


def may_split_k(x: Tensor) -> bool:
    """Whether torch's settings let a product split K. The kernels meet all its others: they sum in float32, and
    give the same bits every time."""
    kind = "bf16" if x.dtype == torch.bfloat16 else "fp16"
    return bool(getattr(torch.backends.cuda.matmul, f"allow_{kind}_reduced_precision_reduction_split_k"))


def _product(a: Tensor, b: Tensor, bias: Tensor | None = None, out: Tensor | None = None) -> ServedCall | None:
    if not (a.dim() == b.dim() == 2 and is_served(a, b.T, bias) and order(a) and order(b.T)):
        return None
    shape = len(a), b.shape[1]
    if out is not None and (out.shape, out.dtype, out.device, out.is_contiguous()) != (shape, a.dtype, a.device, True):
        return None
    if bias is not None and not bias.is_contiguous():
        return None
    pick: Any = (lambda given: (*given, None)) if bias is None else itemgetter(1, 2, 0)
    return ServedCall("matmul", (stored(a), stored(b.T), bias), keywords_of(a, b.T, bias, None), shape, pick)


def _biased_product(
    bias: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1, out: Tensor | None = None
) -> ServedCall | None:
    return _product(a, b, bias, out) if beta == alpha == 1 else None


def _reduction(name: str, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> ServedCall | None:
    is_torchs_dtype = dtype is None or (dtype == x.dtype and x.is_floating_point())
    if not (is_torchs_dtype and x.is_contiguous()) or x.dtype in (*FLOAT8, torch.bool):
        return None
    reduction = Reduction(name, dim, keepdim)
    layout = lay_out(x.shape, x.stride(), reduction.axes(x.dim()))
    if not layout or layout.passes[1:]:
        return None
    return ServedCall(problem_name(name), (x.view(layout.passes[0]),), {}, reduction.result_shape(x.shape))


def _bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> ServedCall | None:
    """With a smaller `minlength`, the result's length depends on the values."""
    is_histogram = x.dtype == torch.uint8 and x.dim() == 1 and x.is_contiguous() and weights is None
    return ServedCall("histogram", (x,), {}, [BINS]) if is_histogram and minlength == BINS else None


# A sum or a mean of everything reaches the overload that takes dims.
_REDUCTIONS = {
    "sum": ["sum.dim_IntList"],
    "mean": ["mean.dim"],
    "prod": ["prod", "prod.dim_int"],
    **{name: [name] for name in ("amin", "amax", "argmin", "argmax", "min", "max", "min.dim", "max.dim")},
}

# Each op has its problem, and the function that reads a call. torch.compile's code calls the `out` overloads.
OPS: dict[str, tuple[str, Callable[..., ServedCall | None]]] = {
    **dict.fromkeys(["mm", "mm.out"], ("matmul", _product)),
    **dict.fromkeys(["addmm", "addmm.out"], ("matmul", _biased_product)),
    **{op: (problem_name(name), partial(_reduction, name)) for name, ops in _REDUCTIONS.items() for op in ops},
    "bincount": ("histogram", _bincount),
}
