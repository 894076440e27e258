"""Inputs in which elements matter: a kernel that drops one, or counts one twice, gets another result."""

import math
from collections.abc import Callable
from typing import Any

from explorer import Case, Inputs, Tolerance

from .operations import FLOATS, HALVES, accumulator_dtype, is_float8, operation_of, value_dtype
from .reference import CHUNK_ELEMENTS

EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
EDGE = 16  # the most elements that a vector holds


def timed(case: Case) -> Any:
    operation = operation_of(case)
    if operation.name == "prod":
        return _exact_products(case) if case.dtype != "bool" else _lone_witnesses(case)
    if operation.kind == "arithmetic":
        return _exact_sums(case)
    return _lone_witnesses(case) if operation.kind == "logical" or case.dtype == "bool" else _planted_extremes(case)


def awkward(case: Case) -> dict[str, Any]:
    operation = operation_of(case)
    sets: dict[str, Any] = {}
    if operation.kind == "extreme":
        sets["ties and limits"] = _ties_and_limits
    if case.dtype in FLOATS:
        sets["NaN"] = _with_nan
    if operation.name in ("sum", "mean") and case.dtype in FLOATS and accumulator_dtype(case) not in HALVES:
        drift = 4 * EPSILON[accumulator_dtype(case)] * (case.length if operation.name == "sum" else 1)
        sets["fractions"] = Inputs(_fractions, Tolerance(2 * EPSILON[value_dtype(case)], drift))
    return sets


def tolerance(case: Case) -> Tolerance | float:
    """Sums and products are made to be exact. A mean may round its division either way."""
    if operation_of(case).name != "mean":
        return 0
    result, division = value_dtype(case), "float64" if accumulator_dtype(case) == "float64" else "float32"
    return Tolerance(2 * max(EPSILON[result], EPSILON[division]), 2.0**-24 if result == "float16" else 0.0)


def _filled(case: Case, draw: Callable[[int], Any]) -> Any:
    import torch

    x = torch.empty(case.shape, dtype=case.torch_dtype)
    for chunk in x.view(-1).split(CHUNK_ELEMENTS):
        chunk.copy_(draw(chunk.numel()))
    return x


def _pick(choices: list[Any], count: int, case: Case) -> Any:
    import torch

    table = torch.tensor(choices, dtype=torch.float32 if is_float8(case.dtype) else case.torch_dtype)
    return table[torch.randint(len(choices), (count,), dtype=torch.int32)]


def _slabs(x: Any, case: Case) -> Any:
    """As [outer, length, inner], and float8 as bytes, since torch can only convert it."""
    import torch

    return (x.view(torch.uint8) if is_float8(case.dtype) else x).view(case.outer, case.length, case.inner)


def _plant(x: Any, case: Case, values: Any, every: int = 1) -> Any:
    """Put a value into the axis of every `every`-th output: near its end, near its start or anywhere, in turn."""
    import torch

    if x.numel():
        outputs = torch.arange(0, case.outer * case.inner, every)
        turn = outputs // every
        near = turn // 4 % min(EDGE, case.length)
        anywhere = torch.randint(case.length, outputs.shape)
        rows = torch.where(turn % 4 == 0, case.length - 1 - near, torch.where(turn % 4 == 1, near, anywhere))
        slabs = _slabs(x, case)
        slabs[outputs // case.inner, rows, outputs % case.inner] = values(len(outputs)).to(x.dtype).view(slabs.dtype)
    return x


def _planted_extremes(case: Case) -> Any:
    import torch

    centre = 128 if case.dtype == "uint8" else 0
    sign = 1 if operation_of(case).largest else -1
    x = _filled(case, lambda count: torch.empty(count).uniform_(centre - 30, centre + 30))
    return _plant(x, case, lambda count: centre + sign * torch.empty(count).uniform_(40, 120))


def _lone_witnesses(case: Case) -> Any:
    """Two outputs in three hang on one element, and the rest have none."""
    import torch

    true, false = [1] if case.dtype == "bool" else [1, 2, 64], [0]
    witness, other = (true, false) if operation_of(case).largest else (false, true)
    x = _filled(case, lambda count: _pick(other, count, case))
    return _plant(
        x, case, lambda count: _pick(witness, count, case).where(torch.arange(count) % 3 < 2, _pick(other, count, case))
    )


def _exact_sums(case: Case) -> Any:
    """Whole numbers whose sum is exact in any order, and small enough that the result's type shows a change of one."""
    import torch

    if case.dtype not in FLOATS:
        lowest = {"bool": 0, "uint8": 1}.get(case.dtype, -100)
        return _filled(case, lambda count: torch.randint(lowest, 5 if case.dtype == "bool" else 128, (count,)))
    if accumulator_dtype(case) in HALVES:  # only a few terms add up exactly
        x = _filled(case, lambda count: torch.zeros(count))
        for _ in range(8):
            _plant(x, case, lambda count: _pick([1, 2, 3], count, case))
        return x
    x = _filled(case, lambda count: _pick([-2, -1, 1, 2], count, case))
    # The second half cancels the first. It is rotated, so that a kernel that skips rows regularly skips no pairs.
    slabs, half = _slabs(x, case), case.length // 2
    turn = min(half, half // 3 | 1)
    for source, target, rows in ((0, 2 * half - turn, turn), (turn, half, half - turn)):
        origin, mirror = slabs.narrow(1, source, rows), slabs.narrow(1, target, rows)
        if is_float8(case.dtype):
            torch.bitwise_xor(origin, 0x80, out=mirror)
        else:
            torch.neg(origin, out=mirror)
    return _plant(x, case, lambda count: _pick([-14, -10, -7, -5, 3, 4, 6, 8, 12], count, case))


def _exact_products(case: Case) -> Any:
    if case.dtype not in FLOATS:  # odd factors wrap around without reaching zero
        return _filled(case, lambda count: _pick([3, 5, 7], count, case))
    x = _filled(case, lambda count: _pick([-1, -1, -1, 1], count, case))
    return _plant(x, case, lambda count: _pick([0.5, 2, 3, 5, 7], count, case))


def _fractions(case: Case) -> Any:
    import torch

    return _filled(case, torch.randn)


def _ties_and_limits(case: Case) -> Any:
    """Axes full of the value that can never win, most of them with a few equal ones that barely do: denormals."""
    import torch

    largest = operation_of(case).largest
    worst: float
    winners: list[float]
    if case.dtype == "bool":
        worst, winners = not largest, [largest]
    elif case.dtype in FLOATS:
        limits = torch.finfo(case.torch_dtype)
        worst = (limits.max if case.dtype == "float8_e4m3fn" else math.inf) * (-1 if largest else 1)
        winners = [limits.smallest_normal / 4, limits.smallest_normal / 2]
    else:
        bounds = torch.iinfo(case.torch_dtype)
        worst, winners = (
            (bounds.min, [bounds.min + 1, bounds.max]) if largest else (bounds.max, [bounds.max - 1, bounds.min])
        )
    x = _filled(case, lambda count: _pick([worst], 1, case))
    for every in (2, 2, 3, 3, 6):
        _plant(x, case, lambda count: _pick(winners, count, case), every)
    return x


def _with_nan(case: Case) -> Any:
    import torch

    x = timed(case)
    for every in (2, 6):
        _plant(x, case, lambda count: torch.full((count,), math.nan), every)
    return x
