"""Makes a case's inputs: random ones, the problem's own, and sets derived from those."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from explorer.errors import InputError
from explorer.measure.input_sets import TIMED
from explorer.measure.worker.changes import Change, scalar_changes, tensor_changes
from explorer.model.arguments import Scalar, Tensor
from explorer.model.case import Case
from explorer.model.problem import Inputs, Maker, Problem, Tolerance
from explorer.model.user_code import blaming_user_code

_CHUNK = 1 << 28


@dataclass(frozen=True)
class InputRecipe:
    """How one set of inputs is made."""

    maker: Maker | None
    changes: Sequence[Change] = ()  # A derived set takes the first of these that the reference accepts.

    def tolerance(self, problem: Problem, case: Case) -> Tolerance | float | None:
        if isinstance(self.maker, Inputs) and self.maker.tolerance is not None:
            return self.maker.tolerance
        with blaming_user_code(f"the tolerance of {problem.name}"):
            return problem.tolerance(case) if callable(problem.tolerance) else problem.tolerance

    def make(
        self, problem: Problem, case: Case, device: str, seed: int, change: Change | None = None
    ) -> dict[str, Any]:
        """It gives no operands at all if the change finds nothing to change."""
        torch.manual_seed(seed)
        made = self._made_by_problem(problem, case, device)
        own, operands = set(made), {}
        for name in problem.operands:
            argument = problem.arguments[name]
            if isinstance(argument, Scalar):
                operands[name] = made.get(name, argument.default)
            elif name in own:
                operands[name] = _conform(name, made.pop(name), argument, case, device)
            else:
                operands[name] = _random(argument, case, device)
        if change is None:
            return operands
        return operands | changed if (changed := change(operands, own)) else {}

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


def recipes(problem: Problem, case: Case, with_awkward: bool = True) -> dict[str, InputRecipe]:
    """The timed inputs come first. A problem's own awkward sets stand in for those that are derived from tensors."""
    with blaming_user_code(f"`awkward` of {problem.name}"):
        makers = problem.awkward(case) if callable(problem.awkward) else problem.awkward
    declared = {name: InputRecipe(maker) for name, maker in (makers or {}).items() if with_awkward}
    changes = (tensor_changes() if makers is None else {}) | scalar_changes(problem)
    return (
        {TIMED: InputRecipe(problem.inputs)}
        | declared
        | {name: InputRecipe(problem.inputs, each) for name, each in changes.items()}
    )


def _random(argument: Tensor, case: Case, device: str) -> torch.Tensor:
    tensor = torch.empty(argument.shape(case), dtype=getattr(torch, argument.dtype(case)), device=device)
    if not tensor.is_floating_point():
        return tensor.random_(0, 2 if tensor.dtype == torch.bool else 100)
    if tensor.itemsize > 1:
        return tensor.normal_()
    for chunk in tensor.view(-1).split(_CHUNK):  # torch draws no 8-bit floats.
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
