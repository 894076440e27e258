"""Makes a case's inputs: random ones, the problem's own, and sets derived from those."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from explorer.errors import InputError
from explorer.measure.input_sets import TIMED
from explorer.measure.worker.changes import Change, scalar_changes, tensor_changes, without
from explorer.model.arguments import Scalar, Tensor
from explorer.model.case import Case
from explorer.model.problem import Inputs, Maker, Problem, Tolerances
from explorer.model.user_code import blaming_user_code

_CHUNK = 1 << 28
_WHOLE_NUMBERS = 100


@dataclass(frozen=True)
class InputRecipe:
    """How one set of inputs is made."""

    maker: Maker | None
    changes: Sequence[Change] = ()  # A derived set takes the first of these that the reference accepts.
    scalar: str = ""  # The changes move this scalar, until the results show it.

    def tolerance(self, problem: Problem, case: Case) -> Tolerances:
        if isinstance(self.maker, Inputs) and self.maker.tolerance is not None:
            return self.maker.tolerance
        with blaming_user_code(f"the tolerance of {problem.name}"):
            return problem.tolerance(case) if callable(problem.tolerance) else problem.tolerance

    def make(
        self,
        problem: Problem,
        case: Case,
        device: str,
        seed: int,
        change: Change | None = None,
        swept: Case | None = None,
    ) -> dict[str, Any]:
        """It gives no operands at all if the change finds nothing to change. A probe also names the `swept` case."""
        torch.manual_seed(seed)
        made = self._made_by_problem(problem, case, device)
        own, operands = set(made), {}
        for name in problem.operands:
            argument = problem.arguments[name]
            if isinstance(argument, Scalar):
                operands[name] = made.get(name, argument.default)
            elif name in own:
                operands[name] = _conform(name, made.pop(name), argument, case, device, resizes=bool(swept))
            else:
                operands[name] = _random(argument, case, device, _whole_number_limit(case, swept or case))
        if change is None:
            return operands
        weights = getattr(problem.harness, "weights", ())  # A contest's file makes these itself, from a seed.
        changed = change({name: None if name in weights else each for name, each in operands.items()}, own)
        return operands | changed if changed else {}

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
    found = {TIMED: InputRecipe(problem.inputs)}
    found |= {name: InputRecipe(maker) for name, maker in (makers or {}).items() if with_awkward}
    if makers is None:
        found |= {name: InputRecipe(problem.inputs, each) for name, each in tensor_changes(problem).items()}
    for name, argument in problem.arguments.items() if problem.awkward != {} else ():
        if isinstance(argument, Scalar):
            found[f"another {name}"] = InputRecipe(problem.inputs, scalar_changes(name), scalar=name)
        elif argument.optional and not argument.writes:
            found[f"without {name}"] = InputRecipe(problem.inputs, [partial(without, name)])
    return found


def _whole_number_limit(case: Case, swept: Case) -> int:
    """Where the default whole numbers were valid indices or lengths for an axis, they stay so in a probe."""
    shrunk = (size for name, size in case.axes.items() if swept.axes[name] >= _WHOLE_NUMBERS)
    return min([_WHOLE_NUMBERS, *shrunk])


def _random(argument: Tensor, case: Case, device: str, limit: int) -> torch.Tensor:
    tensor = torch.empty(argument.shape(case), dtype=getattr(torch, argument.dtype(case)), device=device)
    if not tensor.is_floating_point():
        return tensor.random_(0, 2 if tensor.dtype == torch.bool else limit)
    if tensor.itemsize > 1:
        return tensor.normal_()
    for chunk in tensor.view(-1).split(_CHUNK):  # torch draws no 8-bit floats.
        chunk.copy_(torch.randn(len(chunk), device=device))
    return tensor


def _conform(name: str, made: Any, argument: Tensor, case: Case, device: str, resizes: bool) -> torch.Tensor | None:
    if made is None and argument.optional:
        return None
    with blaming_user_code(f"turning the input {name} into a tensor"):
        tensor = torch.as_tensor(made).detach().to(device, getattr(torch, argument.dtype(case))).contiguous()
    if resizes and tensor.numel() and tensor.dim() == len(argument.shape(case)):  # Saved tensors have one shape.
        for axis, size in enumerate(argument.shape(case)):
            if size != tensor.shape[axis]:
                tensor = tensor.index_select(axis, torch.arange(size, device=device) % tensor.shape[axis])
    if tuple(tensor.shape) != argument.shape(case):
        raise InputError(
            f"{case}: the input maker gives {name} the shape {tuple(tensor.shape)}, not {argument.shape(case)}"
        )
    return tensor
