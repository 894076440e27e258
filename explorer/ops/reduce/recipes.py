"""Runs a reduction on real tensors. How to do so is worked out at the first call of its kind, and kept."""

from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from explorer.errors import InputError
from explorer.model.dtypes import DTYPES
from explorer.model.plan import MAX_ALIGNMENT
from explorer.ops.reduce.layout import lay_out
from explorer.ops.reduce.passes import Step, count_steps, in_passes
from explorer.ops.reduce.reduction import ARITHMETIC, FLOAT8, HALVES, INDEX_ONLY, LOGICAL, WITH_INDICES, Dim, Reduction
from explorer.runtime.choice import ChoiceCache
from explorer.runtime.kernel import is_emulating, kernel

# An input must be this large for each step after the first, or the launches cost more than the kernels gain.
# torch is no quicker on narrow elements, so each counts as 4 bytes at least, or as 8 where there are indices.
BYTES_PER_EXTRA_STEP = 16 << 20
_SHORTEST_ROW = 16  # Below this, a value and an index for each row are no smaller than a copy.
_FEW_TO_REDUCE = 3  # With so few, putting the result in order takes longer than torch's whole reduction.
_KERNEL_DTYPES = {getattr(torch, name) for name in DTYPES}

_recipes = ChoiceCache()


def run(
    name: str,
    x: Tensor,
    dim: Dim = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
    accumulate: str = "auto",
) -> Any:
    """`dim` must be hashable. The results are contiguous, and no view of anything."""
    try:
        key = (
            name,
            dim,
            keepdim,
            dtype,
            accumulate,
            x.shape,
            x.stride(),
            x.dtype,
            x.device,
            x.data_ptr() % MAX_ALIGNMENT,
        )
    except RuntimeError:  # The tensor is sparse or nested.
        return Reduction(name, dim, keepdim, dtype).by_torch(x)
    recipe = _recipes.get(key)
    if recipe is None:
        recipe = _recipes[key] = _recipe(Reduction(name, dim, keepdim, dtype, accumulate), x)
    return recipe(x)


def _recipe(asked: Reduction, x: Tensor) -> Step:
    result_dtype = _dry_run(asked, x)
    if asked.accumulate != "auto":
        wanted = kernel("sum_dim1").problem.options["accumulate"].parse("accumulate", asked.accumulate)
        asked = asked._replace(accumulate=str(wanted))
    has_kernels = x.is_cuda or (x.is_cpu and is_emulating())
    if not (has_kernels and {x.dtype, result_dtype} <= _KERNEL_DTYPES):
        if asked.accumulate != "auto":
            raise InputError(f"accumulate= is for the CUDA kernels, and torch reduces {x.dtype} on {x.device} itself")
        return _by_torch(asked, x)
    if not x.numel():
        return _by_torch(asked, x)

    reduction = asked._replace(dtype=result_dtype) if asked.name in ARITHMETIC else asked
    if asked.dtype is not None and result_dtype != x.dtype:
        if not _converts_exactly(x.dtype, result_dtype):
            return lambda x: run(asked.name, x.to(result_dtype), *reduction[1:])
        is_double = result_dtype == torch.float64 or asked.accumulate == "fp64"
        reduction = reduction._replace(accumulate="fp64" if is_double else "auto")
    return _for_layout(asked, reduction, x)


def _dry_run(reduction: Reduction, x: Tensor) -> torch.dtype:
    """Asks torch, with one element at most. That raises its errors and shows the result's dtype."""
    stand_in = torch.zeros([min(size, 1) for size in x.shape], dtype=x.dtype, device="cpu")
    with torch.autocast("cpu", enabled=False):
        result = reduction.by_torch(stand_in)
    return (result[0] if isinstance(result, tuple) else result).dtype


def _converts_exactly(source: torch.dtype, target: torch.dtype) -> bool:
    """Whether converting the result gives what converting each element first would."""
    if source.is_floating_point:
        return target in (torch.float32, torch.float64) and target.itemsize > source.itemsize
    return not target.is_floating_point and target != torch.bool  # Integers wrap alike before and after.


def _for_layout(asked: Reduction, reduction: Reduction, x: Tensor) -> Step:
    """`reduction` is what was asked, with the result's dtype and the accumulator settled."""
    name, axes = reduction.name, reduction.axes(x.dim())
    if name in INDEX_ONLY and all(x.shape[axis] == 1 or x.stride(axis) == 0 for axis in axes):
        shape = reduction.result_shape(x.shape)
        # There is one candidate, so nothing to read. A fill is what torch does; `new_zeros` took 0.5 µs longer.
        return lambda x: x.new_full(shape, 0, dtype=torch.int64)
    layout = lay_out(x.shape, x.stride(), axes)
    weight = max(x.itemsize, 8 if name in INDEX_ONLY + WITH_INDICES else 4)
    spare_steps = x.numel() * weight // BYTES_PER_EXTRA_STEP
    if layout is None:
        # torch reads across gaps in place, where a copy for the kernels would triple the traffic.
        if _torch_reads_in_place(reduction, x):
            return _by_torch(asked, x)
        return lambda x: run(name, x.clone(), *asked[1:])
    if name in INDEX_ONLY and not x.is_contiguous() and sum(x.shape[axis] > 1 for axis in axes) > 1:
        # The index counts in the order of the dims, and memory has another.
        if spare_steps and x.shape[-1] >= _SHORTEST_ROW:
            return partial(_flat_index_by_rows, name, reduction.keepdim)
        return lambda x: run(name, x.contiguous(), *asked[1:])
    mostly_reorders = not layout.is_in_order and prod(x.shape[axis] for axis in axes) <= _FEW_TO_REDUCE
    if (mostly_reorders or count_steps(reduction, layout) - 1 > spare_steps) and _torch_reads_in_place(reduction, x):
        return _by_torch(asked, x)
    return in_passes(reduction, x, layout)


def _torch_reads_in_place(reduction: Reduction, x: Tensor) -> bool:
    """Whether torch can do this reduction as asked, and without a copy of its own."""
    if x.dtype in FLOAT8 or reduction.accumulate != "auto":
        return False
    if reduction.name == "prod" and 1 < len(reduction.axes(x.dim())) < x.dim():
        return False
    return reduction.dtype in (None, x.dtype) or (x.dtype in HALVES and reduction.dtype == torch.float32)


def _by_torch(reduction: Reduction, like: Tensor) -> Step:
    function = reduction.torch_function(like)
    if reduction.name in LOGICAL and not reduction.axes(like.dim()):  # Only then does torch keep strides.
        return lambda x: function(x).contiguous()
    return function


def _flat_index_by_rows(name: str, keepdim: bool, x: Tensor) -> Tensor:
    values, columns = run(f"{name.removeprefix('arg')}.dim", x, -1, True)
    row = run(name, values, None, keepdim)
    return columns.take(row).add_(row, alpha=x.shape[-1])
