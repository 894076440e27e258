"""Changes to a case's inputs that expose what random data hides.

None of them leaves the problem's domain, as far as the inputs show it. Floats that the problem made stay within the
range that they had, and whole numbers take only values that they had, so indices stay valid."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from explorer.model.arguments import Scalar
from explorer.model.problem import Problem

# A change takes the operands and the names of those that the problem made, and gives the ones that it replaces.
Change = Callable[[Mapping[str, Any], Collection[str]], dict[str, Any]]

NUDGE = 1 / 64
_PLANTED_SIZE = 8.0
_PLANTED_ROWS = 4  # Rows start at different alignments, so a kernel may treat their edges differently.
_SAMPLE = 1 << 16
_OVERFLOWS_EXP = {torch.float64: 1024, torch.float16: 32}  # The other floats take 128.
_MILD_FACTOR = 8
# torch has few operations for these types, so they are changed in a wider one.
_WIDER = {torch.bool: torch.uint8, torch.uint16: torch.int32, torch.uint32: torch.int64, torch.uint64: torch.int64}


def tensor_changes() -> dict[str, Sequence[Change]]:
    changes: dict[str, list[Any]] = {
        f"{extreme} {place}": [partial(_with_edge, index=index, sign=sign)]
        for place, index in (("last", -1), ("first", 0))
        for extreme, sign in (("largest", 1), ("smallest", -1))
    }
    changes["all negative"], changes["all positive"] = [partial(_with_sign, sign=-1)], [partial(_with_sign, sign=1)]
    for name, is_negative in (("large", False), ("large and negative", True)):
        changes[name] = [partial(_enlarged, is_mild=each, is_negative=is_negative) for each in (False, True)]
    return {name: [partial(_each_tensor, change) for change in each] for name, each in changes.items()}


def scalar_changes(problem: Problem) -> dict[str, Sequence[Change]]:
    return {
        f"another {name}": [partial(_with_scalar, name, each.default, value) for value in _other_values(each.default)]
        for name, each in problem.arguments.items()
        if isinstance(each, Scalar)
    }


def nudged(operands: Mapping[str, Any], seed: int, direction: int) -> dict[str, Any]:
    """Copies, in which each float has moved by 1/64 up or down. The extremes stay, since they are often masks."""
    moved = dict(operands)
    for number, (name, tensor) in enumerate(operands.items()):
        if isinstance(tensor, torch.Tensor) and tensor.is_floating_point() and tensor.itemsize > 1 and tensor.numel():
            low, high = _range(tensor)
            generator = torch.Generator(tensor.device).manual_seed(seed * len(operands) + number)
            signs = torch.empty_like(tensor).random_(0, 2, generator=generator)
            values = signs.mul_(2 * NUDGE * direction).add_(1 - NUDGE * direction).mul_(tensor).clamp_(low, high)
            moved[name] = torch.where((tensor > low) & (tensor < high), values, tensor, out=values)
        elif isinstance(tensor, torch.Tensor):
            moved[name] = tensor.clone()
    return moved


def _other_values(default: int | float | bool) -> list[Any]:
    """Smaller values come first, since a larger count or probability is more often out of range."""
    if isinstance(default, bool):
        return [not default]
    if isinstance(default, int):
        return [default - 1, default // 2, default // 8 + 1] if default > 1 else [default + 1]
    return [value for value in (0.75 * default, default / 4, 0.375, default + 1) if value != default]


def _with_scalar(
    name: str, default: Any, value: Any, operands: Mapping[str, Any], own: Collection[str]
) -> dict[str, Any]:
    """A value that the problem chose is away from the default already, and may be tied to its tensors."""
    return {name: value} if operands[name] == default else {}


def _each_tensor(change: Callable[..., Any], operands: Mapping[str, Any], own: Collection[str]) -> dict[str, Any]:
    tensors = {name: each for name, each in operands.items() if isinstance(each, torch.Tensor) and each.numel()}
    continuous = {
        name: each.is_floating_point() and not (name in own and _is_whole(each)) for name, each in tensors.items()
    }
    largest = max(((each.numel(), continuous[name]) for name, each in tensors.items()), default=None)
    changed = {}
    for name, tensor in tensors.items():
        # Beside other data, whole numbers are mostly indices, lengths or masks.
        if continuous[name] or (tensor.numel(), False) == largest:
            is_float8 = tensor.is_floating_point() and tensor.itemsize == 1
            # A maker may hand out the same saved tensor every time, so its tensors are copied.
            wide = tensor.to(torch.float16 if is_float8 else _WIDER.get(tensor.dtype, tensor.dtype), copy=name in own)
            if not (name in own and _is_sorted(wide)) and change(wide, name in own, continuous[name]):
                limit = torch.finfo(tensor.dtype).max if is_float8 else None
                changed[name] = (wide.clamp_(-limit, limit) if limit else wide).to(tensor.dtype)
    return changed


def _with_edge(tensor: torch.Tensor, is_own: bool, is_continuous: bool, index: int, sign: int) -> bool:
    """Puts an extreme at one end of every axis, and quietens the rest, so that not even a long sum hides its loss."""
    low, high = _range(tensor) if is_own or not is_continuous else (-_PLANTED_SIZE, _PLANTED_SIZE)
    extreme, opposite = (high, low) if sign > 0 else (low, high)
    if low == high:
        return False
    if is_continuous:
        centre = _quieten(tensor, low, high, extreme)
        for rank, position in enumerate(_edge_positions(tensor.shape, index)):
            tensor[position] = extreme + (centre - extreme) * rank / (rank + 32)  # A tie would have two right answers.
    elif is_own and _is_distinct(tensor):  # It may be a permutation, which only a swap keeps valid.
        row = tensor.view(-1, tensor.shape[-1])[index]
        found = int(row.argmax() if sign > 0 else row.argmin())
        row[[index, found]] = row[[found, index]]
    else:
        tensor.fill_(opposite)
        for position in _edge_positions(tensor.shape, index):
            tensor[position] = extreme
    return True


def _quieten(tensor: torch.Tensor, low: float, high: float, extreme: float) -> float:
    """Shrinks the values towards a centre that is away from the extreme, and returns that centre."""
    centre, span = min(max(0, low), high), high - low
    if abs(centre) > span / 16 or abs(extreme - centre) < span / 16:
        centre, factor = low + span / 2, 0.5
    elif abs(low + span / 2) < span / 4:  # Values of both signs cancel in a sum.
        factor = 1 / math.sqrt(max(tensor.shape, default=1))
    else:
        # Much smaller values would vanish when a sound kernel adds them to the extreme.
        least = 2.0**-12 if tensor.dtype == torch.float16 else 2.0**-18
        factor = max((64 if tensor.itemsize > 2 else 4) / tensor.numel(), least)
    tensor.sub_(centre).mul_(min(factor, 0.5)).add_(centre)
    return centre


def _edge_positions(shape: Sequence[int], index: int) -> list[tuple[int, ...]]:
    """The corner comes first, and then its neighbours on the edge of each axis."""
    inwards = (
        [0 if axis == edge else min(step, size - 1) for axis, size in enumerate(shape)]
        for step in range(_PLANTED_ROWS)
        for edge in range(max(len(shape), 1))
    )
    return list(dict.fromkeys(tuple(-1 - each if index else each for each in position) for position in inwards))


def _with_sign(tensor: torch.Tensor, is_own: bool, is_continuous: bool, sign: int) -> bool:
    """Whole numbers that never have that sign all take the value nearest to it."""
    low, high = _range(tensor)
    if not is_continuous:
        if low == high or (is_own and _is_distinct(tensor)):
            return False
        tensor.masked_fill_(tensor <= 0 if sign > 0 else tensor >= 0, high if sign > 0 else low)
    elif not is_own:
        tensor.abs_().mul_(sign)
    elif low < 0 < high:
        tensor.abs_().mul_(sign).clamp_(low, high)
    else:
        return False
    return True


def _enlarged(tensor: torch.Tensor, is_own: bool, is_continuous: bool, is_mild: bool, is_negative: bool) -> bool:
    if is_own or not is_continuous:
        return False
    if is_negative:
        tensor.abs_().add_(1).neg_()
    tensor.mul_(_MILD_FACTOR if is_mild else _OVERFLOWS_EXP.get(tensor.dtype, 128))
    return True


def _range(tensor: torch.Tensor) -> tuple[Any, Any]:
    """The least and the greatest of the finite values."""
    low, high = (each.item() for each in tensor.aminmax())
    if math.isfinite(low) and math.isfinite(high):
        return low, high
    finite = tensor[tensor.isfinite()]
    return _range(finite) if finite.numel() else (0, 0)


def _is_whole(tensor: torch.Tensor) -> bool:
    sample = tensor.view(-1)[:: tensor.numel() // _SAMPLE + 1].double()
    return bool((sample == sample.round()).all())


def _is_sorted(tensor: torch.Tensor) -> bool:
    if tensor.dim() == 0 or tensor.shape[-1] < 3:
        return False
    return bool((tensor[..., 1:] >= tensor[..., :-1]).all() or (tensor[..., 1:] <= tensor[..., :-1]).all())


def _is_distinct(tensor: torch.Tensor) -> bool:
    """Whether no value repeats in the last row, or in as much of it as is quick to sort."""
    row = tensor.view(-1)[-min(tensor.shape[-1], _SAMPLE) :] if tensor.dim() else tensor
    return row.dim() > 0 and len(row.unique()) == len(row)
