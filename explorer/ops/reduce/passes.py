"""Turns a layout into kernel launches."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from explorer.model.dtypes import dtype_name
from explorer.ops.reduce.layout import Block, Layout
from explorer.ops.reduce.reduction import ARITHMETIC, Reduction
from explorer.runtime.kernel import kernel
from explorer.runtime.memory import allocator

Step = Callable[[Any], Any]

_OPERATIONS = {"amin": "min", "amax": "max", "min.dim": "minidx", "max.dim": "maxidx"}


def problem_name(reduction: str) -> str:
    return f"{_OPERATIONS.get(reduction, reduction)}_dim1"


def count_steps(reduction: Reduction, layout: Layout) -> int:
    return len(layout.passes) + _counts_repeats(reduction, layout) + (not layout.is_in_order)


def in_passes(reduction: Reduction, x: Tensor, layout: Layout) -> Step:
    """For a sum, mean or product, `reduction.dtype` is the result's, and the kernel can convert to it."""
    name, shape = reduction.name, reduction.result_shape(x.shape)
    steps: list[Step] = []
    source, accumulate = x, reduction.accumulate
    for left, block in zip(reversed(range(len(layout.passes))), layout.passes, strict=True):
        options = {}
        if name in ARITHMETIC:
            is_final = not left and not _counts_repeats(reduction, layout)
            options = {"accumulate": accumulate, "result": dtype_name(reduction.dtype) if is_final else "accumulator"}
        written = shape if layout.is_in_order and not left else [block[0] * block[2]]
        step, allocate = _launch(problem_name(name), source, block, options, written)
        steps.append(step)
        if left:
            source, accumulate = allocate(), "native"
    if _counts_repeats(reduction, layout):
        steps.append(partial(_repeated, name, layout.repeats, reduction.dtype))
    if not layout.is_in_order:
        axes = reduction.axes(x.dim())
        strides = [stride for dim, stride in enumerate(layout.result_strides) if reduction.keepdim or dim not in axes]
        steps.append(partial(each_tensor, lambda result: result.as_strided(shape, strides).contiguous()))
    return steps[0] if len(steps) == 1 else partial(_in_turn, steps)


def each_tensor(change: Callable[[Tensor], Tensor], result: Any) -> Any:
    return (change(result[0]), change(result[1])) if isinstance(result, tuple) else change(result)


def _launch(
    problem: str, source: Tensor, block: Block, options: dict[str, str], shape: list[int]
) -> tuple[Step, Callable[[], Tensor]]:
    """The step, and what allocates its first result."""
    reduce = kernel(problem)
    launcher = reduce.specialise(source.as_strided([prod(block)], [1]).view(block), **options)
    dtypes = [reduce.problem.tensors[name].dtype(launcher.case) for name in reduce.problem.results]
    allocators = [allocator(shape, getattr(torch, dtype), source.device) for dtype in dtypes]
    run, allocate, allocate_indices = launcher.run, allocators[0], allocators[-1]

    def one_result(x: Tensor) -> Tensor:
        result = allocate()
        run(x, result)
        return result

    def with_indices(x: Tensor) -> tuple[Tensor, Tensor]:
        values, indices = allocate(), allocate_indices()
        run(x, values, indices)
        return values, indices

    return one_result if len(dtypes) == 1 else with_indices, allocate


def _counts_repeats(reduction: Reduction, layout: Layout) -> bool:
    return layout.repeats > 1 and reduction.name in ("sum", "prod")


def _repeated(name: str, repeats: int, dtype: Any, once: Tensor) -> Tensor:
    wide = once.double() if once.is_floating_point() else once.long()
    total = wide * repeats if name == "sum" else wide**repeats
    return total.to(once.dtype).to(dtype)  # A narrow accumulator would have wrapped.


def _in_turn(steps: list[Step], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value
