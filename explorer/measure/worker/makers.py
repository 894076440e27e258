"""Makes a case's inputs: the problem's own, random ones, and ones with extremes planted at the edges."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from explorer.errors import InputError
from explorer.model.arguments import Scalar, Tensor
from explorer.model.case import Case
from explorer.model.problem import Inputs, Maker, Problem, Tolerance
from explorer.model.user_code import blaming_user_code

TIMED = "timed"
_PLANTED_SIZE = 8.0
_CHUNK = 1 << 28
# name -> (index along each axis, sign)
PLANTED = {"largest last": (-1, 1), "smallest last": (-1, -1), "largest first": (0, 1), "smallest first": (0, -1)}


@dataclass(frozen=True)
class Recipe:
    maker: Maker | None
    planted: tuple[int, int] | None = None

    def tolerance(self, problem: Problem, case: Case) -> Tolerance | float | None:
        if isinstance(self.maker, Inputs) and self.maker.tolerance is not None:
            return self.maker.tolerance
        with blaming_user_code(f"the tolerance of {problem.name}"):
            return problem.tolerance(case) if callable(problem.tolerance) else problem.tolerance

    def make(self, problem: Problem, case: Case, device: str, seed: int) -> dict[str, Any]:
        torch.manual_seed(seed)
        made = self._made_by_problem(problem, case, device)
        operands = {}
        for name in problem.operands:
            argument = problem.arguments[name]
            if isinstance(argument, Scalar):
                operands[name] = made.get(name, argument.default)
                continue
            is_random = name not in made
            tensor = (
                _random(argument, case, device) if is_random else _conform(name, made.pop(name), argument, case, device)
            )
            if (
                self.planted
                and tensor is not None
                and tensor.is_floating_point()
                and tensor.itemsize > 1
                and tensor.numel()
            ):
                tensor = (_plant if is_random else _move_extreme)(tensor, *self.planted)
            operands[name] = tensor
        return operands

    def _made_by_problem(self, problem: Problem, case: Case, device: str) -> dict[str, Any]:
        if self.maker is None:
            return {}
        with blaming_user_code(f"making the inputs of {case}"), torch.device(device):
            made = (self.maker.make if isinstance(self.maker, Inputs) else self.maker)(case)
        if not isinstance(made, Mapping):
            in_order = made if isinstance(made, tuple | list) else [made]
            made = dict(zip([*problem.operands, *["more"] * len(in_order)], in_order, strict=False))
        if unknown := made.keys() - set(problem.operands):
            raise InputError(
                f"{problem.name} takes {', '.join(problem.operands)}, and its input maker gives {min(unknown)}"
            )
        return dict(made)


def recipes(problem: Problem, case: Case) -> dict[str, Recipe]:
    """The timed inputs first, then the awkward ones."""
    if problem.awkward is None:
        awkward = {name: Recipe(problem.inputs, planted) for name, planted in PLANTED.items()}
    else:
        with blaming_user_code(f"`awkward` of {problem.name}"):
            makers = problem.awkward(case) if callable(problem.awkward) else problem.awkward
        awkward = {name: Recipe(maker) for name, maker in makers.items()}
    return {TIMED: Recipe(problem.inputs)} | awkward


def with_arguments(
    function: Callable[..., Any], operands: Mapping[str, Any], others: Mapping[str, Any]
) -> Callable[[], Any]:
    """A reference or a rival takes what it names. One with other names, like `torch.matmul`, gets the operands
    in order, and by name whatever it lists after them."""
    available = {**operands, **others}
    try:
        parameters: Sequence[inspect.Parameter] = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    needed = [each for each in parameters if each.default is each.empty]
    if needed and all(each.name in available and each.kind != each.POSITIONAL_ONLY for each in needed):
        named = {each.name: available[each.name] for each in parameters if each.name in available}
        return lambda: function(**named)
    after = {each.name: others[each.name] for each in parameters[len(operands) :] if each.name in others}
    return lambda: function(*operands.values(), **after)


def _random(argument: Tensor, case: Case, device: str) -> torch.Tensor:
    tensor = torch.empty(argument.shape(case), dtype=getattr(torch, argument.dtype(case)), device=device)
    if not tensor.is_floating_point():
        return tensor.random_(0, 2 if tensor.dtype == torch.bool else 100)
    if tensor.itemsize > 1:
        return tensor.normal_()
    for chunk in tensor.view(-1).split(_CHUNK):  # torch draws no 8-bit floats
        chunk.copy_(torch.randn(len(chunk), device=device))
    return tensor


def _conform(name: str, made: Any, argument: Tensor, case: Case, device: str) -> torch.Tensor | None:
    if made is None and argument.optional:
        return None
    with blaming_user_code(f"turning the input {name} into a tensor"):
        tensor = torch.as_tensor(made).detach().to(device, getattr(torch, argument.dtype(case))).contiguous()
    if tuple(tensor.shape) != argument.shape(case):
        raise InputError(
            f"{case}: the input maker gives {name} the shape {tuple(tensor.shape)}, not {argument.shape(case)}"
        )
    return tensor


def _plant(tensor: torch.Tensor, index: int, sign: int) -> torch.Tensor:
    """Shrinks the noise so that even a long sum of it cannot hide the loss of one edge element."""
    tensor *= 1 / math.sqrt(max(tensor.shape, default=1))
    tensor.view(-1)[index] = sign * _PLANTED_SIZE  # a corner is at the edge of every axis
    return tensor


def _move_extreme(tensor: torch.Tensor, index: int, sign: int) -> torch.Tensor:
    """Only swaps two values, since the problem's own inputs may have to stay within a range."""
    flat = tensor.view(-1)
    if tensor.numel() <= _CHUNK:
        flat = flat.clone()  # the maker may hand out the same saved tensor every time
    extreme = int(flat.argmax() if sign > 0 else flat.argmin())
    flat[[index, extreme]] = flat[[extreme, index]]
    return flat.view(tensor.shape)
