"""Changes to a case's inputs that expose what random data hides.

None of them leaves the problem's domain, as far as the inputs show it. Floats that the problem made keep their range,
unless they are standard normal. Whole numbers take only values that they had, so indices stay valid."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy
import torch

from explorer.model.case import Case, Shape
from explorer.model.config import plain
from explorer.model.problem import Problem

# A change takes the operands and the names of those that the problem made, and gives the ones that it replaces.
Change = Callable[[Mapping[str, Any], Collection[str]], dict[str, Any]]

NUDGE = 1 / 64
FIRST_EXTREME = "largest last"
_PLANTED_SIZE = 8.0
_PLANTED_ROWS = 4  # Rows start at different alignments, so a kernel may treat their edges differently.
_SAMPLE = 1 << 16
_SAMPLED_ROWS = 16  # This many show whether a tensor is normalised.
_OVERFLOWS_EXP = {torch.float64: 1024, torch.float16: 32}  # The other floats take 128.
_MILD_FACTOR = 8
_SCALAR_ATTEMPTS = 4
_LONG_LINE = 32
_STRIDE = 2_654_435_761
# torch has few operations for these types, so they are changed in a wider one.
_WIDER = {torch.bool: torch.uint8, torch.uint16: torch.int32, torch.uint32: torch.int64, torch.uint64: torch.int64}


class Role(NamedTuple):
    """What a tensor seems to be among the inputs."""

    is_own: bool  # The problem made it.
    is_continuous: bool
    is_selector: bool  # It holds whole numbers, one for each float of another input, as a mask or an index does.
    is_second: bool  # Every second changed input gets the other extreme in an opposed set.


def tensor_changes(problem: Problem) -> dict[str, Sequence[Change]]:
    # The same extreme in two inputs cancels in their difference, so with several inputs it is also opposed.
    pairings = [False, True] if sum(each.reads for each in problem.tensors.values()) > 1 else [False]
    changes: dict[str, list[Any]] = {
        f"{extreme} {place}{', opposed' * is_opposed}": [
            partial(
                _with_extreme,
                places=partial(_edge_positions, index=index),
                index=index,
                sign=sign,
                is_opposed=is_opposed,
            )
        ]
        for is_opposed in pairings
        for place, index in (("last", -1), ("first", 0))
        for extreme, sign in (("largest", 1), ("smallest", -1))
    }
    changes["all negative"], changes["all positive"] = [partial(_with_sign, sign=-1)], [partial(_with_sign, sign=1)]
    for name, is_negative in (("large", False), ("large and negative", True)):
        changes[name] = [partial(_enlarged, is_mild=each, is_negative=is_negative) for each in (False, True)]
    return {name: [partial(_each_tensor, change) for change in each] for name, each in changes.items()}


def walking_changes(problem: Problem, case: Case) -> Iterator[Change]:
    """A long maximum shows only its largest element. So these move an extreme through the positions of each line that
    is reduced, until it has been at all of them. There are none unless the problem has the shapes of a reduction."""
    shape = max((each.shape(case) for each in problem.tensors.values() if each.reads), key=math.prod, default=())
    lines = max(math.prod(problem.tensors[name].shape(case)) for name in problem.results)
    is_reduction = lines == 1 or any(size * lines == math.prod(shape) for size in shape)
    length = math.prod(shape) // lines if lines and is_reduction else 0
    for step in range(math.ceil(length / lines) if length >= _LONG_LINE else 0):
        for sign in (1, -1):
            places = partial(_inner_positions, lines=lines, step=step)
            yield partial(_each_tensor, partial(_with_extreme, places=places, index=-1, sign=sign, is_opposed=False))


def scalar_changes(name: str) -> Sequence[Change]:
    return [partial(_with_scalar, name, attempt) for attempt in range(_SCALAR_ATTEMPTS)]


def without(name: str, operands: Mapping[str, Any], own: Collection[str]) -> dict[str, Any]:
    return {} if operands[name] is None else {name: None}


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


def _with_scalar(name: str, attempt: int, operands: Mapping[str, Any], own: Collection[str]) -> dict[str, Any]:
    """Smaller values come first, since a larger count or probability is more often out of range."""
    value = plain(operands[name])
    if isinstance(value, bool):
        others: list[Any] = [not value]
    elif not isinstance(value, int):
        others = [0.75 * value, value / 4, 0.375, value + 1]
    elif value < 2:
        others = [value + 1, 0, 1]
    else:  # A power of two stays one, and an odd window stays odd.
        others = [value // 2 if value.bit_count() == 1 else value - 2, value // 2, value // 8 + 1]
    return {name: others[attempt]} if others[attempt:] and others[attempt] != value else {}


def _each_tensor(change: Callable[..., Any], operands: Mapping[str, Any], own: Collection[str]) -> dict[str, Any]:
    tensors = {name: each for name, each in operands.items() if isinstance(each, torch.Tensor) and each.numel()}
    continuous = {
        name: each.is_floating_point() and not (name in own and _is_whole(each)) for name, each in tensors.items()
    }
    largest = max(((each.numel(), continuous[name]) for name, each in tensors.items()), default=(0, False))
    changed: dict[str, Any] = {}
    for name, tensor in tensors.items():
        if not continuous[name] and tensor.numel() < largest[0]:  # These are mostly lengths, labels or offsets.
            continue
        is_float8, is_own = tensor.is_floating_point() and tensor.itemsize == 1, name in own
        # A maker may hand out the same saved tensor every time, so its tensors are copied.
        wide = tensor.to(torch.float16 if is_float8 else _WIDER.get(tensor.dtype, tensor.dtype), copy=is_own)
        if is_own and _has_structure(wide):
            continue
        zeros = wide == 0 if is_own and continuous[name] else None
        role = Role(is_own, continuous[name], not continuous[name] and largest[1], len(changed) % 2 == 1)
        if change(wide, role):
            if zeros is not None and zeros.sum() > len(zeros.view(-1)) // 64:  # They may be a triangle, or padding.
                wide.masked_fill_(zeros, 0)
            limit = torch.finfo(tensor.dtype).max if is_float8 else None
            changed[name] = (wide.clamp_(-limit, limit) if limit else wide).to(tensor.dtype)
    return changed


def _with_extreme(
    tensor: torch.Tensor, role: Role, places: Callable[[Shape], list[Any]], index: int, sign: int, is_opposed: bool
) -> bool:
    """Puts an extreme at those places, and quietens the rest, so that not even a long sum hides its loss.
    `index` is the end that a permutation's extreme goes to, and that an index points at."""
    low, high = _range(tensor) if role.is_own or not role.is_continuous else (-_PLANTED_SIZE, _PLANTED_SIZE)
    if low == high:
        return False
    if role.is_selector:  # A mask may keep or drop where it is set, and an index must point at the extreme.
        extreme = low if is_opposed or (index == 0 and high > 1) else high
    else:
        extreme = high if (sign > 0) != (is_opposed and role.is_second) else low
    if role.is_continuous:
        centre = _quieten(tensor, low, high, extreme)
        for rank, position in enumerate(places(tensor.shape)):
            tensor[position] = extreme + (centre - extreme) * rank / (rank + 32)  # A tie would have two right answers.
    elif role.is_own and _is_distinct(tensor):  # It may be a permutation, which only a swap keeps valid.
        row = tensor.view(-1, tensor.shape[-1])[index]
        found = int(row.argmax() if extreme == high else row.argmin())
        row[[index, found]] = row[[found, index]]
    else:
        if not role.is_selector:
            tensor.fill_(low if sign > 0 else high)
        elif high > 1:  # No other index may stand in for the one at the edge.
            tensor.masked_fill_(tensor == extreme, low + high - extreme)
        for position in places(tensor.shape):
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


def _inner_positions(shape: Shape, lines: int, step: int) -> list[tuple[torch.Tensor, ...]]:
    """One position in each line, as a single index. A tensor of another size is taken as one line."""
    count = math.prod(shape)
    axis = next((axis for axis in reversed(range(len(shape))) if shape[axis] * lines == count), None)
    lines, length, inner = (1, count, 1) if axis is None else (lines, shape[axis], math.prod(shape[axis + 1 :]))
    line, order = numpy.arange(lines), _walking_order(length)
    flat = (line // inner * length + order[(step * lines + line) % len(order)]) * inner + line % inner
    return [tuple(map(torch.from_numpy, numpy.unravel_index(flat, shape)))] if shape else [()]


@cache
def _walking_order(length: int) -> numpy.ndarray:
    """The middle and the edges of likely tiles come first. A prime stride then meets every thread of a tile soon."""
    edges = [length // 2, *(1 << power for power in reversed(range(3, (length - 1).bit_length()))), length // 3]
    strided = ((length // 4 + _STRIDE * each) % length for each in range(min(length, _SAMPLE)))
    return numpy.array(list(dict.fromkeys([*(max(edge - less, 0) for edge in edges for less in (0, 1)), *strided])))


def _with_sign(tensor: torch.Tensor, role: Role, sign: int) -> bool:
    """Whole numbers that never have that sign all take the value nearest to it."""
    low, high = _range(tensor)
    if not role.is_continuous:
        if low == high or role.is_selector or (role.is_own and _is_distinct(tensor)):
            return False
        tensor.masked_fill_(tensor <= 0 if sign > 0 else tensor >= 0, high if sign > 0 else low)
    elif not role.is_own:
        tensor.abs_().mul_(sign)
    elif low < 0 < high:
        tensor.abs_().mul_(sign).clamp_(low, high)
    else:
        return False
    return True


def _enlarged(tensor: torch.Tensor, role: Role, is_mild: bool, is_negative: bool) -> bool:
    if not role.is_continuous or (role.is_own and not _is_standard_normal(tensor)):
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


def _is_standard_normal(tensor: torch.Tensor) -> bool:
    """Such values have no bounds. Uniform ones of the same spread have lighter tails."""
    sample = tensor.view(-1)[:_SAMPLE].double()
    return bool(abs(sample.mean()) < 0.2 and 0.8 < sample.square().mean() < 1.25 and 2.3 < sample.pow(4).mean() < 4.5)


def _has_structure(tensor: torch.Tensor) -> bool:
    """Whether it is sorted, symmetric or normalised. A kernel may rely on that where the reference does not."""
    if tensor.dim() == 0 or tensor.shape[-1] < 3:
        return False
    if (tensor[..., 1:] >= tensor[..., :-1]).all() or (tensor[..., 1:] <= tensor[..., :-1]).all():
        return True
    if tensor.dim() > 1 and tensor.shape[-2] == tensor.shape[-1] and torch.equal(tensor, tensor.mT):
        return True
    rows = tensor.view(-1, tensor.shape[-1])[:_SAMPLED_ROWS].double()
    return any(bool(((each - 1).abs() < 0.02).all()) for each in (rows.sum(1), rows.norm(dim=1)))


def _is_distinct(tensor: torch.Tensor) -> bool:
    """Whether no value repeats in the last row, or in as much of it as is quick to sort."""
    row = tensor.view(-1)[-min(tensor.shape[-1], _SAMPLE) :] if tensor.dim() else tensor
    return row.dim() > 0 and len(row.unique()) == len(row)
